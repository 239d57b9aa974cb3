//! What holds for every kind of log.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int32Array, RecordBatch};
use fulmar_catalog::{CatalogError, Change, TableId, Version};
use fulmar_realtime::{StoreError, StoreOptions, Transaction};
use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};
use object_store::ObjectStoreExt;

use crate::common::*;
use crate::fencing::*;

macro_rules! on_every_log {
    ($($test:ident),* $(,)?) => {
        mod in_a_folder {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() { super::$test(super::Place::folder()).await })*
        }
        mod in_a_clusters_folder {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() { super::$test(super::Place::folder().clustered()).await })*
        }
        mod in_postgres {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let Some(url) = crate::postgres::url() else { return };
                super::$test(super::Place::bucket().logged_in(&url)).await
            })*
        }
        mod in_a_bucket {
            $(#[tokio::test]
            async fn $test() { super::$test(super::Place::bucket()).await })*
        }
        mod in_s3 {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let Some(objects) = crate::s3::new_prefix() else { return };
                super::$test(super::Place::Bucket(objects)).await
            })*
        }
    };
}

on_every_log!(
    rows_survive_a_leader_that_never_closed,
    a_leader_that_is_dropped_makes_way,
    a_dead_leader_is_replaced,
    a_frozen_leader_is_replaced_and_fenced,
    a_frozen_leader_is_fenced_from_a_trimmed_log,
    an_idle_leader_keeps_its_lease,
    only_one_of_many_contenders_leads,
    a_follower_sees_each_acknowledged_write,
    a_follower_left_behind_by_trimming_catches_up,
    a_second_writer_is_told_who_leads,
    concurrent_commits_get_a_version_each,
    a_refused_record_leaves_its_group_whole,
    a_cancelled_commit_is_visible_if_it_is_logged,
    a_snapshot_keeps_its_rows_through_a_flush,
    trimming_keeps_rows_that_came_during_a_flush,
    versions_go_on_after_a_flush_and_a_restart,
    every_kept_version_can_be_read,
    a_truncation_overtakes_a_flush,
    full_memtables_make_writers_wait,
    full_memtables_report_a_failing_flush,
    a_damaged_checkpoint_is_an_error,
    a_missing_checkpoint_is_an_error,
    a_newer_format_is_refused,
    a_closed_store_refuses_work,
);

async fn rows_survive_a_leader_that_never_closed(place: Place) {
    let store = place.open_with(brief_lease()).await.unwrap();
    store.commit(create_table()).await.unwrap();
    insert(&store, 1).await.unwrap();
    drop(store);
    let store = take_over(&place).await;
    assert_eq!(insert(&store, 2).await.unwrap(), Version(3));
    assert_eq!(latest(&*place.open().await).await, [1, 2]);
}

async fn a_leader_that_is_dropped_makes_way(place: Place) {
    let for_ever = StoreOptions { lease: Duration::from_secs(3600), ..StoreOptions::default() };
    place.open_with(for_ever).await.unwrap().commit(create_table()).await.unwrap();
    assert_eq!(insert(&*take_over(&place).await, 1).await.unwrap(), Version(2));
}

async fn a_follower_sees_each_acknowledged_write(place: Place) {
    let follower = place.open().await;
    assert_eq!(follower.latest().await.unwrap().version, Version(0));
    let leader = place.create().await;
    for number in 0..40 {
        insert(&leader, number).await.unwrap();
        if number % 7 == 0 {
            checkpoint_and_trim(&leader).await;
        }
        assert_eq!(latest(&follower).await, Vec::from_iter(0..=number));
    }
    assert!(leader.is_leader() && !follower.is_leader());
}

async fn a_follower_left_behind_by_trimming_catches_up(place: Place) {
    let leader = place.create().await;
    let follower = place.open().await;
    for number in 0..5 {
        insert(&leader, number).await.unwrap();
        checkpoint_and_trim(&leader).await;
    }
    assert_eq!(latest(&follower).await, [0, 1, 2, 3, 4]);
}

async fn a_second_writer_is_told_who_leads(place: Place) {
    let first = place.create().await;
    let second = place.open().await;
    let error = insert(&second, 1).await.unwrap_err();
    assert!(matches!(error, StoreError::Locked { .. }), "{error}");
    assert!(error.to_string().starts_with(&format!("process {} on ", std::process::id())));
    insert(&first, 2).await.unwrap();
    first.close().await.unwrap();
    insert(&second, 3).await.unwrap();
    assert_eq!(latest(&second).await, [2, 3]);
}

async fn concurrent_commits_get_a_version_each(place: Place) {
    let store = place.create().await;
    let follower = place.open().await;
    let writers = (0..16).map(|writer| {
        let (store, follower) = (store.clone(), follower.clone());
        tokio::spawn(async move {
            let mut versions = Vec::new();
            for number in writer * 20..(writer + 1) * 20 {
                let version = insert(&store, number).await.unwrap();
                assert!(store.current().version >= version);
                assert!(follower.latest().await.unwrap().version >= version);
                versions.push(version.0);
            }
            versions
        })
    });
    let mut versions: Vec<_> =
        join_all(writers).await.into_iter().flat_map(Result::unwrap).collect();
    versions.sort();
    assert_eq!(versions, Vec::from_iter(2..322));
    for handle in [store, follower, place.open().await] {
        assert_eq!(latest(&handle).await, Vec::from_iter(0..320));
    }
}

async fn a_refused_record_leaves_its_group_whole(place: Place) {
    let store = place.create().await;
    let wrong_types = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1])) as _)]);
    let half_good = Transaction {
        changes: vec![Change::Truncate { table: TABLE }],
        rows: vec![(TABLE, batch([8])), (TableId(99), batch([9]))],
        ..Transaction::default()
    };
    let transactions = [
        Transaction::insert(TABLE, batch([1])),
        create_table(),
        Transaction::insert(TABLE, wrong_types.unwrap()),
        half_good,
        Transaction::insert(TABLE, batch([2])),
    ];
    let outcomes = join_all(transactions.map(|transaction| store.commit(transaction))).await;
    assert!(
        matches!(
            outcomes[..],
            [
                Ok(Version(2)),
                Err(StoreError::Catalog(CatalogError::NameTaken(_))),
                Err(StoreError::Invalid(_)),
                Err(StoreError::Catalog(CatalogError::TableDropped)),
                Ok(Version(3)),
            ]
        ),
        "{outcomes:?}"
    );
    assert_eq!(latest(&store).await, [1, 2]);
    assert_eq!(latest(&*place.open().await).await, [1, 2]);
}

async fn a_cancelled_commit_is_visible_if_it_is_logged(place: Place) {
    let store = place.create().await;
    insert(&store, 1).now_or_never();
    insert(&store, 2).await.unwrap();
    assert_eq!(latest(&store).await, [1, 2]);
    assert_eq!(latest(&*place.open().await).await, [1, 2]);
}

async fn a_snapshot_keeps_its_rows_through_a_flush(place: Place) {
    let store = place.create().await;
    insert(&store, 1).await.unwrap();
    let before = store.latest().await.unwrap();
    store.commit(flush(&before)).await.unwrap();
    let after = store.latest().await.unwrap();
    assert_eq!((rows_in_files(&before), numbers(&before)), (0, vec![1]));
    assert_eq!((rows_in_files(&after), numbers(&after)), (1, vec![]));
    assert_eq!(after.memtable_bytes(), 0);
}

async fn trimming_keeps_rows_that_came_during_a_flush(place: Place) {
    let store = place.create().await;
    insert(&store, 1).await.unwrap();
    insert(&store, 2).await.unwrap();
    let began = store.current();
    insert(&store, 3).await.unwrap();
    insert(&store, 4).await.unwrap();
    assert_eq!(runs(&store.current()), [[1, 2, 3, 4]], "one run lies across the flush's end");
    store.commit(flush(&began)).await.unwrap();
    checkpoint_and_trim(&store).await;
    drop(store);
    let reopened = place.open().await.current();
    assert_eq!((rows_in_files(&reopened), numbers(&reopened)), (2, vec![3, 4]));
}

async fn versions_go_on_after_a_flush_and_a_restart(place: Place) {
    place.create().await.close().await.unwrap();
    for round in 0..3 {
        let store = place.open().await;
        assert_eq!(insert(&store, 1).await.unwrap(), Version(2 + 2 * round));
        store.commit(flush(&store.current())).await.unwrap();
        checkpoint_and_trim(&store).await;
        store.close().await.unwrap();
    }
    let store = place.open().await;
    insert(&store, 2).await.unwrap();
    let reopened = place.open().await.current();
    assert_eq!((rows_in_files(&reopened), numbers(&reopened)), (3, vec![2]));
}

async fn every_kept_version_can_be_read(place: Place) {
    let store = place.create().await;
    let follower = place.open().await;
    let mut history = Vec::new();
    for number in 0..30 {
        match number % 10 {
            4 => drop(store.commit(flush(&store.current())).await.unwrap()),
            7 => drop(store.save_checkpoint().await.unwrap()),
            _ => drop(insert(&store, number).await.unwrap()),
        }
        history.push(store.current());
    }
    for (expected, handle) in history.iter().flat_map(|past| [(past, &follower), (past, &store)]) {
        let found = handle.snapshot_at(expected.version).await.unwrap();
        assert_eq!((found.version, &found.catalog), (expected.version, &expected.catalog));
        assert_eq!(numbers(&found), numbers(expected));
    }
    let error = store.snapshot_at(Version(1000)).await.unwrap_err();
    assert!(error.to_string().contains("there is no version 1000"), "{error}");
    store.expire_before(Version(12), false).await.unwrap();
    store.trim(Version(12)).await.unwrap();
    for handle in [follower, store, place.open().await] {
        handle.latest().await.unwrap();
        let error = handle.snapshot_at(Version(11)).await.unwrap_err().to_string();
        assert!(error.contains("11 is no longer kept; the oldest version is 12"), "{error}");
        handle.snapshot_at(Version(12)).await.unwrap();
    }
}

async fn a_truncation_overtakes_a_flush(place: Place) {
    let store = place.create().await;
    insert(&store, 1).await.unwrap();
    let began = store.current();
    let changes = vec![Change::Truncate { table: TABLE }];
    store
        .commit(Transaction { changes, rows: vec![(TABLE, batch([2]))], ..Transaction::default() })
        .await
        .unwrap();
    let error = store.commit(flush(&began)).await.unwrap_err();
    assert!(matches!(error, StoreError::Catalog(CatalogError::Conflict(_))), "{error}");
    let reopened = place.open().await.current();
    assert_eq!((rows_in_files(&reopened), numbers(&reopened)), (0, vec![2]));
}

async fn full_memtables_make_writers_wait(place: Place) {
    let options = StoreOptions { memtable_bytes_max: 1, ..StoreOptions::default() };
    let store = place.open_with(options).await.unwrap();
    store.commit(create_table()).await.unwrap();
    insert(&store, 1).await.unwrap();
    let mut waiting = Box::pin(insert(&store, 2));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut waiting).await.is_err());
    assert_eq!(latest(&store).await, [1]);
    store.commit(flush(&store.current())).await.unwrap();
    waiting.await.unwrap();
    assert_eq!(latest(&store).await, [2]);
}

async fn full_memtables_report_a_failing_flush(place: Place) {
    let flush_wait = Duration::from_millis(10);
    let options = StoreOptions { memtable_bytes_max: 1, flush_wait, ..StoreOptions::default() };
    let store = place.open_with(options).await.unwrap();
    store.commit(create_table()).await.unwrap();
    insert(&store, 1).await.unwrap();
    let error = insert(&store, 2).await.unwrap_err().to_string();
    assert!(error.contains("raise `memtable_bytes_max`"), "{error}");
    store.report_flush_failure(Some("the disk is full".into()));
    let error = insert(&store, 2).await.unwrap_err().to_string();
    assert!(error.contains("flushing them fails: the disk is full"), "{error}");
    store.resign().await.unwrap();
    let error = insert(&store, 2).await.unwrap_err().to_string();
    assert!(error.contains("flushing has not kept up"), "{error}");
    assert_eq!(latest(&store).await, [1]);
}

async fn a_damaged_checkpoint_is_an_error(place: Place) {
    let store = place.create().await;
    checkpoint_and_trim(&store).await;
    let found: Vec<_> =
        store.objects().list(Some(&"checkpoints".into())).try_collect().await.unwrap();
    let path = &found[0].location;
    let mut bytes = store.objects().get(path).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[40] ^= 1;
    store.objects().put(path, bytes.into()).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains(path.as_ref()) && error.contains("damaged"), "{error}");
}

async fn a_missing_checkpoint_is_an_error(place: Place) {
    let store = place.create().await;
    checkpoint_and_trim(&store).await;
    store.objects().delete(&"checkpoints/00000000000000000001.checkpoint".into()).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("the records after version 0 are missing"), "{error}");
}

async fn a_newer_format_is_refused(place: Place) {
    let store = place.create().await;
    store.objects().put(&"FULMAR".into(), "Fulmar database, format 99\n".into()).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("format 99") && error.contains("upgrade Fulmar"), "{error}");
}

async fn a_closed_store_refuses_work(place: Place) {
    let store = place.create().await;
    store.close().await.unwrap();
    store.close().await.unwrap();
    assert!(matches!(insert(&store, 1).await, Err(StoreError::Closed)));
    assert!(matches!(store.latest().await, Err(StoreError::Closed)));
    assert!(matches!(store.save_checkpoint().await, Err(StoreError::Closed)));
}
