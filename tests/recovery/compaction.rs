//! Flushing and merging.

use std::time::Duration;

use fulmar::{StoreOptions, UpkeepOptions};
use fulmar_catalog::{Change, ColumnId, Layout, Value};

use super::rig::*;

in_every_place!(
    a_scan_that_a_flush_overtakes_sees_each_row_once,
    a_checkpoint_flushes_and_leaves_no_log_to_replay,
    optimizing_leaves_large_files_that_do_not_overlap,
    optimizing_again_changes_nothing,
    optimizing_leaves_settled_files_alone,
    large_and_old_memtables_are_flushed,
    writers_outrunning_the_limit_wait_for_flushes,
    small_files_do_not_pile_up,
    short_sessions_are_looked_after_too,
    a_truncation_during_upkeep_stays_truncated,
);

fn eagerly() -> UpkeepOptions {
    UpkeepOptions { interval: Duration::from_millis(2), ..by_hand() }
}

/// Fills the table with 0..600, in six flushes that all overlap.
async fn interleave(rig: &Rig) {
    for first in 0..6 {
        rig.insert_and_flush((first..600).step_by(6)).await;
    }
}

async fn a_scan_that_a_flush_overtakes_sees_each_row_once(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    rig.insert_and_flush([1]).await;
    rig.insert([2]).await;
    let scan = rig.begin_scan().await;
    rig.insert_and_flush([3]).await;
    assert_eq!(scan.await, [1, 2]);
    assert_eq!(rig.numbers().await, [1, 2, 3]);
}

async fn a_checkpoint_flushes_and_leaves_no_log_to_replay(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    for number in 0..10 {
        rig.insert([number]).await;
    }
    rig.upkeep.checkpoint().await.unwrap();
    assert_eq!((rig.files().len(), rig.store.current().memtable_bytes()), (1, 0));
    assert_eq!(rig.stored("checkpoints").await.len(), 1);
    assert!(!rig.stored("log").await.contains("log/00000000000000000001.log"));
    assert_eq!(Rig::open(&place, by_hand()).await.numbers().await, Vec::from_iter(0..10));
    rig.keep_history().await;
    let version = rig.upkeep.checkpoint().await.unwrap();
    assert_eq!(rig.upkeep.checkpoint().await.unwrap(), version);
}

async fn optimizing_leaves_large_files_that_do_not_overlap(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(partitioned()).await;
    interleave(&rig).await;
    rig.insert(600..610).await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(rig.numbers().await, Vec::from_iter(0..610));
    for parity in [0, 1] {
        let mut files = rig.files();
        files.retain(|file| file.partition == [Some(Value::Ordinal(parity))]);
        assert!((4..=6).contains(&files.len()), "{} files", files.len());
        let mut zones: Vec<_> = files.iter().map(|file| file.zone(ColumnId(1))).collect();
        zones.sort_by_key(|zone| &zone.min);
        assert!(zones.windows(2).all(|pair| pair[0].max < pair[1].min), "{zones:?}");
    }
    assert_eq!(rig.stored("data").await, rig.paths());
}

async fn optimizing_again_changes_nothing(place: Place) {
    // Every file holds both parities, so zone maps cannot show that such files are in order.
    let mut by_parity = sorted();
    by_parity.sort_by.insert(0, fulmar_catalog::SortKey { column: ColumnId(2), descending: true });
    for layout in [Layout::default(), sorted(), partitioned(), by_parity] {
        let rig = Rig::open(&place, by_hand()).await.with_table(layout).await;
        rig.keep_history().await;
        interleave(&rig).await;
        rig.insert_and_flush([-1]).await;
        rig.insert([600]).await;
        rig.upkeep.optimize(TABLE).await.unwrap();
        rig.close().await;
        let rig = Rig::open(&place, by_hand()).await;
        let version = rig.store.current().version;
        rig.upkeep.optimize(TABLE).await.unwrap();
        assert_eq!(rig.store.current().version, version);
        assert_eq!(rig.numbers().await, Vec::from_iter(-1..=600));
        rig.change(Change::DropTable { table: TABLE }).await;
        rig.close().await;
    }
}

async fn optimizing_leaves_settled_files_alone(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    rig.insert_and_flush(0..100).await;
    let settled = rig.paths();
    rig.insert_and_flush([100, 102]).await;
    rig.insert([101]).await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert!(rig.paths().is_superset(&settled));
    assert_eq!(rig.paths().len(), 2);
}

async fn large_and_old_memtables_are_flushed(place: Place) {
    let rig = Rig::open(&place, UpkeepOptions { flush_bytes: 800, ..eagerly() }).await;
    let rig = rig.with_table(sorted()).await;
    rig.insert(0..60).await;
    eventually(async || rig.files().len() == 1).await;
    rig.insert([60]).await;
    rig.close().await;

    let flush_age = Duration::from_millis(1);
    let rig = Rig::open(&place, UpkeepOptions { flush_age, ..eagerly() }).await;
    assert_eq!(rig.files().len(), 1);
    rig.store.become_leader().await.unwrap();
    eventually(async || rig.files().len() == 2).await;
    assert_eq!(rig.numbers().await, Vec::from_iter(0..=60));
}

async fn writers_outrunning_the_limit_wait_for_flushes(place: Place) {
    let options = StoreOptions { memtable_bytes_max: 1000, ..StoreOptions::default() };
    let rig = Rig::open_with(&place, options, by_hand()).await.with_table(sorted()).await;
    for first in (0..600).step_by(50) {
        rig.insert(first..first + 50).await;
        assert!(rig.store.current().memtable_bytes() <= 1000 + 50 * 16);
    }
    assert_eq!(rig.numbers().await, Vec::from_iter(0..600));
}

async fn small_files_do_not_pile_up(place: Place) {
    let rig = Rig::open(&place, eagerly()).await.with_table(sorted()).await;
    for number in 0..24 {
        rig.insert_and_flush([number]).await;
        assert_eq!(rig.numbers().await, Vec::from_iter(0..=number));
    }
    eventually(async || rig.files().len() <= 10 && rig.stored("data").await == rig.paths()).await;
    assert_eq!(rig.numbers().await, Vec::from_iter(0..24));
}

async fn short_sessions_are_looked_after_too(place: Place) {
    Rig::open(&place, by_hand()).await.with_table(sorted()).await.close().await;
    for number in 0..8 {
        let rig = Rig::open(&place, UpkeepOptions { flush_bytes: 1, ..by_hand() }).await;
        rig.insert([number]).await;
        rig.close().await;
    }
    let rig = Rig::open(&place, by_hand()).await;
    assert_eq!((rig.files().len(), rig.numbers().await), (1, Vec::from_iter(0..8)));
}

async fn a_truncation_during_upkeep_stays_truncated(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    for with_memtable in [false, true] {
        rig.insert_and_flush([1, 3]).await;
        rig.insert_and_flush([2, 4]).await;
        if with_memtable {
            rig.insert([5]).await;
        }
        // The optimization takes its snapshot first, and commits last.
        let truncation = rig.change(Change::Truncate { table: TABLE });
        let (optimized, ()) = futures::join!(rig.upkeep.optimize(TABLE), truncation);
        optimized.unwrap();
        assert_eq!(rig.numbers().await, [0; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_flush_reaches_writers_and_then_recovers() {
    let folder = tempfile::tempdir().unwrap();
    let options = StoreOptions { memtable_bytes_max: 1, ..StoreOptions::default() };
    let rig = Rig::open_with(&Place::Folder(folder.path().into()), options, eagerly()).await;
    let rig = rig.with_table(sorted()).await;
    std::fs::write(folder.path().join("data"), "in the way").unwrap();
    rig.insert([1]).await;
    let error = rig.try_insert([2]).await.unwrap_err().to_string();
    assert!(error.contains("flushing them fails") && error.contains("data/"), "{error}");
    std::fs::remove_file(folder.path().join("data")).unwrap();
    eventually(async || rig.try_insert([3]).await.is_ok()).await;
    assert_eq!(rig.numbers().await, [1, 3]);
}
