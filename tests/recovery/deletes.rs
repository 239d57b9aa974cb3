//! Deletes that race flushes and compactions, in an order that the test decides.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_catalog::{CatalogError, Change, ColumnId, Definition, FileId, RoaringBitmap, RowSet};
use fulmar_realtime::{Keeping, Landing, StoreError, Trace, Transaction};
use futures::poll;

use super::rig::*;

in_every_place!(
    rows_deleted_during_a_compaction_stay_deleted,
    rows_deleted_during_a_flush_stay_deleted,
    keys_deleted_while_their_deltas_are_combined_stay_deleted,
    a_delete_follows_its_rows_through_a_flush_and_a_compaction,
    a_compaction_that_missed_a_delete_is_refused,
    a_scan_keeps_a_file_whose_rows_are_deleted_meanwhile,
);

#[derive(Debug)]
struct Nowhere;

impl Trace for Nowhere {
    fn find(&self, _: &dyn Fn(u64) -> bool) -> std::io::Result<BTreeMap<FileId, RoaringBitmap>> {
        Ok(BTreeMap::new())
    }
}

/// Three overlapping files, of which the first has 0, 3, 6, … and the second 1, 4, 7, …
async fn with_three_files(place: &Place) -> Rig {
    let rig = Rig::open(place, by_hand()).await.with_table(sorted()).await;
    for first in 0..3 {
        rig.insert_and_flush((first..150).step_by(3)).await;
    }
    rig
}

/// Deletes the rows at these positions of each segment.
fn delete(rig: &Rig, positions: &[&[u32]]) -> Transaction {
    let snapshot = rig.store.current();
    let positions = positions.iter().map(|rows| RoaringBitmap::from_iter(*rows)).collect();
    let rows = snapshot.name_rows(snapshot.catalog.table(TABLE).unwrap(), positions);
    Transaction::change(Change::Delete { table: TABLE, rows })
}

/// Deletes and moves queue behind this, and commit in that order once it is dropped.
async fn hold_commits(rig: &Rig) -> Landing {
    let inputs = Vec::from_iter(rig.files().into_iter().map(Arc::new));
    rig.store.land_compaction(TABLE, &inputs, Vec::new(), Arc::new(Nowhere)).await.unwrap().1
}

/// Has the delete commit after the move has read its rows, and before the move commits.
async fn during(rig: &Rig, delete: Transaction, moving: impl Future<Output = ()>) {
    let (hold, before) = (hold_commits(rig).await, rig.stored("data").await);
    let mut deleting = Box::pin(rig.store.commit(delete));
    assert!(poll!(&mut deleting).is_pending());
    let release = async {
        eventually(async || !rig.stored("data").await.is_subset(&before)).await;
        drop(hold);
        deleting.await.unwrap();
    };
    tokio::join!(moving, release);
}

async fn rows_deleted_during_a_compaction_stay_deleted(place: Place) {
    let rig = with_three_files(&place).await;
    rig.store.commit(delete(&rig, &[&[0]])).await.unwrap();
    let (before, whole) = (rig.paths(), Vec::from_iter(0..50));
    let optimize = async { rig.upkeep.optimize(TABLE).await.unwrap() };
    during(&rig, delete(&rig, &[&[1, 49], &whole]), optimize).await;
    assert!(rig.paths().is_disjoint(&before));
    let kept = Vec::from_iter((0..150).filter(|n| n % 3 != 1 && ![0, 3, 147].contains(n)));
    assert_eq!(rig.numbers().await, kept);
    assert_eq!(Rig::open(&place, by_hand()).await.numbers().await, kept);
}

async fn rows_deleted_during_a_flush_stay_deleted(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(partitioned()).await;
    rig.insert_and_flush([0]).await;
    rig.insert([5, 4, 3, 2, 1]).await;
    let flush = async { rig.upkeep.checkpoint().await.map(drop).unwrap() };
    during(&rig, delete(&rig, &[&[], &[0, 1, 3]]), flush).await;
    // The new file of even numbers has no rows left.
    assert_eq!((rig.files().len(), rig.store.current().memtable_bytes()), (2, 0));
    assert_eq!(rig.numbers().await, [0, 1, 3]);
    assert_eq!(Rig::open(&place, by_hand()).await.numbers().await, [0, 1, 3]);
}

async fn keys_deleted_while_their_deltas_are_combined_stay_deleted(place: Place) {
    let rig = Rig::open(&place, by_hand()).await;
    let key = vec![ColumnId(1)];
    let definition = Arc::new(Definition { key, ..Definition::clone(&definition(sorted())) });
    rig.change(Change::CreateTable { table: TABLE, name: "t".into(), definition }).await;
    rig.insert_and_flush([1, 2, 3, 4]).await;
    rig.insert([3, 2, 1, 2, 3, 4]).await;
    let flush = async { rig.upkeep.checkpoint().await.map(drop).unwrap() };
    during(&rig, delete(&rig, &[&[1], &[1, 3]]), flush).await;
    assert_eq!(rig.numbers().await, [1, 3, 4]);
    let optimize = async { rig.upkeep.optimize(TABLE).await.unwrap() };
    during(&rig, delete(&rig, &[&[2], &[2]]), optimize).await;
    assert_eq!(rig.numbers().await, [1, 4]);
    assert_eq!(rig.files().iter().map(|file| file.rows).collect::<Vec<_>>(), [2]);
    assert_eq!(Rig::open(&place, by_hand()).await.numbers().await, [1, 4]);
}

async fn a_delete_follows_its_rows_through_a_flush_and_a_compaction(place: Place) {
    let rig = with_three_files(&place).await;
    rig.insert([151, 150]).await;
    let _watch = rig.store.watch_moves(Keeping::All);
    let (late, twin) = (delete(&rig, &[&[1], &[], &[0], &[0]]), delete(&rig, &[&[1, 2]]));
    let before = rig.paths();
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert!(rig.paths().is_disjoint(&before));
    rig.store.commit(late).await.unwrap();
    let outcome = rig.store.commit(twin).await;
    assert!(matches!(outcome, Err(StoreError::Catalog(CatalogError::RowsGone(_)))));
    assert_eq!(rig.numbers().await, Vec::from_iter((0..151).filter(|n| ![2, 3].contains(n))));
}

async fn a_compaction_that_missed_a_delete_is_refused(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    rig.insert_and_flush([1, 2]).await;
    let (copy, inputs) = (rig.upload([1, 2]).await, vec![rig.files()[0].id]);
    rig.change(Change::Delete { table: TABLE, rows: RowSet::in_file(inputs[0], [0].into()) }).await;
    let compact = |outputs| vec![Change::Compact { table: TABLE, inputs, outputs, deleted: 0 }];
    let outcome = copy.commit(compact).await;
    assert!(matches!(outcome, Err(StoreError::Catalog(CatalogError::Conflict(_)))));
    assert_eq!(rig.numbers().await, [2]);
}

async fn a_scan_keeps_a_file_whose_rows_are_deleted_meanwhile(place: Place) {
    let rig = Rig::open(&place, by_hand()).await.with_table(sorted()).await;
    rig.insert_and_flush([1, 2]).await;
    let scan = rig.begin_scan().await;
    for row in 0..2 {
        rig.store.commit(delete(&rig, &[&[row]])).await.unwrap();
    }
    rig.upkeep.checkpoint().await.unwrap();
    assert_eq!((scan.await, rig.numbers().await), (vec![1, 2], Vec::new()));
}
