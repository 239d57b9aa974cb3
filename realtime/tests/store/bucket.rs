//! What can go wrong between a process and a bucket.

use std::sync::Arc;

use fulmar_catalog::Version;
use fulmar_realtime::{Store, StoreError, StoreOptions};
use futures::TryStreamExt;
use futures::future::join_all;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::common::*;
use crate::faults::{Fault, Faulty};

/// A leader with the table, on a connection of its own to the real server if there is one.
async fn faulty_leader(options: StoreOptions) -> (Place, Arc<Faulty>, Arc<Store>) {
    let objects = crate::s3::new_prefix().unwrap_or_else(|| Arc::new(InMemory::new()));
    let connection = Faulty::new(&objects);
    let store = Store::open_bucket("s3://test", connection.clone(), options).await.unwrap();
    store.commit(create_table()).await.unwrap();
    (Place::Bucket(objects), connection, store)
}

#[tokio::test]
async fn a_failed_put_is_retried_and_adds_its_rows_once() {
    use Fault::{FalseConflict, LostReply, LostRequest};
    let (place, connection, store) = faulty_leader(StoreOptions::default()).await;
    let cases: [&[Fault]; 4] =
        [&[LostReply], &[LostRequest], &[FalseConflict], &[FalseConflict, LostRequest, LostReply]];
    for (number, faults) in (0..).zip(cases) {
        connection.faults.lock().extend(faults);
        assert_eq!(insert(&store, number).await.unwrap(), Version(2 + number as u64));
        assert!(connection.faults.lock().is_empty());
    }
    assert_eq!(latest(&store).await, [0, 1, 2, 3]);
    assert_eq!(latest(&*place.open().await).await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_false_conflict_leaves_no_database_without_its_marker() {
    let objects: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
    let connection = Faulty::new(&objects);
    connection.faults.lock().push_back(Fault::FalseConflict);
    let store = Store::open_bucket("s3://test", connection, Default::default()).await.unwrap();
    assert!(matches!(store.commit(create_table()).await, Err(StoreError::Unavailable(_))));
    store.commit(create_table()).await.unwrap();
    assert_eq!(Place::Bucket(objects).open().await.current().version, Version(1));
}

#[tokio::test]
async fn an_outage_leaves_a_write_in_doubt_and_then_passes() {
    let (place, connection, store) = faulty_leader(StoreOptions::default()).await;
    // The last fault keeps the leader from releasing its lease.
    connection.faults.lock().extend([Fault::LostRequest; 4]);
    assert!(matches!(insert(&store, 1).await, Err(StoreError::InDoubt(_))));
    // The reply to taking the next lease is lost too.
    connection.faults.lock().push_back(Fault::LostReply);
    insert(&store, 2).await.unwrap();
    assert_eq!(latest(&*place.open().await).await, [2]);
}

#[tokio::test]
async fn a_stalled_leader_acknowledges_nothing_more() {
    for trims in [false, true] {
        let (place, connection, stalled) = faulty_leader(brief_lease()).await;
        insert(&stalled, 1).await.unwrap();
        let follower = place.open().await;
        let frozen = connection.freeze.write().await;
        let late = tokio::spawn({
            let stalled = stalled.clone();
            async move { insert(&stalled, 666).await }
        });

        let successor = place.open().await;
        eventually(async || insert(&successor, 2).await.is_ok()).await;
        if trims {
            // This frees the name that the stalled put is waiting to take.
            checkpoint_and_trim(&successor).await;
        }
        drop(frozen);

        let error = late.await.unwrap().unwrap_err();
        assert!(matches!(error, StoreError::InDoubt(_) | StoreError::Locked { .. }), "{error}");
        assert!(matches!(insert(&stalled, 667).await, Err(StoreError::Locked { .. })));
        insert(&successor, 3).await.unwrap();
        for handle in [stalled, follower, successor, place.open().await] {
            assert_eq!(latest(&handle).await, [1, 2, 3]);
        }
    }
}

#[tokio::test]
async fn a_leader_whose_lease_has_lapsed_reads_what_its_successor_wrote() {
    let (place, connection, stalled) = faulty_leader(brief_lease()).await;
    let _frozen = connection.freeze.write().await;
    insert(&*take_over(&place).await, 1).await.unwrap();
    assert_eq!(latest(&stalled).await, [1]);
}

#[tokio::test]
async fn writers_share_appends() {
    let store = Place::bucket().create().await;
    for outcome in join_all((0..50).map(|number| insert(&store, number))).await {
        outcome.unwrap();
    }
    let log: Vec<_> = store.objects().list(Some(&"log".into())).try_collect().await.unwrap();
    assert_eq!(log.len(), 2);
}

#[tokio::test]
async fn a_damaged_or_missing_object_is_an_error() {
    let place = Place::bucket();
    let store = place.create().await;
    insert(&store, 1).await.unwrap();
    insert(&store, 2).await.unwrap();
    let path = "log/00000000000000000002.log".into();
    let bytes = store.objects().get(&path).await.unwrap().bytes().await.unwrap();
    store.objects().put(&path, bytes.slice(..bytes.len() - 1).into()).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("00000000000000000002.log: it is damaged"), "{error}");
    store.objects().delete(&path).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(error.contains("the records after version 1 are missing"), "{error}");
}

#[tokio::test]
async fn reading_writes_nothing_and_other_things_are_not_taken_for_a_database() {
    let objects = Arc::new(InMemory::new());
    let place = Place::Bucket(objects.clone());
    place.open().await.latest().await.unwrap();
    assert!(objects.list(None).try_next().await.unwrap().is_none());
    objects.put(&"photos/cat.jpg".into(), "".into()).await.unwrap();
    let error = place.try_open().await.unwrap_err().to_string();
    assert!(
        error.contains("s3://test is not a Fulmar database") && error.contains("`photos`"),
        "{error}"
    );
}
