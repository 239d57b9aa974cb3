//! Moving a log to PostgreSQL and back.

use std::iter::repeat_n;
use std::sync::Arc;

use fulmar_catalog::Version;
use fulmar_realtime::{Result, Store, StoreOptions};
use futures::future::join_all;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::common::*;
use crate::faults::{Fault, Faulty};
use crate::postgres::url;

fn places() -> Vec<Place> {
    let real = crate::s3::new_prefix().map(Place::Bucket);
    [Place::folder(), Place::bucket()].into_iter().chain(real).collect()
}

async fn reclaim(place: &Place, url: &str) -> Result<bool> {
    match place {
        Place::Folder(folder) => Store::reclaim_log_of_folder(folder.path(), with_log(url)).await,
        Place::Bucket(objects) => {
            Store::reclaim_log_of_bucket("s3://test", objects.clone(), with_log(url)).await
        }
        _ => unreachable!(),
    }
}

/// Checks that each version from `oldest` holds the numbers from 2 up to itself. Then it adds three
/// more, with a checkpoint among them, and closes the store.
async fn check_and_add(store: &Store, oldest: u64, newest: u64) {
    assert_eq!(store.latest().await.unwrap().version, Version(newest));
    for version in oldest..=newest {
        let snapshot = store.snapshot_at(Version(version)).await.unwrap();
        assert_eq!(numbers(&snapshot), Vec::from_iter(2..=version as i64));
    }
    assert!(store.audit_history().await.unwrap().is_empty());
    for version in newest + 1..=newest + 3 {
        assert_eq!(insert(store, version as i64).await.unwrap(), Version(version));
        if version == newest + 2 {
            store.save_checkpoint().await.unwrap();
        }
    }
    store.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_keeps_its_history_wherever_it_goes() {
    let Some(url) = url() else { return };
    for place in places() {
        check_and_add(&*place.create().await, 1, 1).await;
        assert!(!reclaim(&place, &url).await.unwrap());
        for (oldest, newest) in [(1, 4), (9, 10)] {
            let store = place.open_with(with_log(&url)).await.unwrap();
            check_and_add(&store, oldest, newest).await;
            assert_fails(place.try_open().await, "give its URL with --log");
            assert!(reclaim(&place, &url).await.unwrap());
            check_and_add(&*place.open().await, oldest, newest + 3).await;

            let store = place.open().await;
            store.trim(Version(9)).await.unwrap();
            // So a release that knows no other place for the log says to upgrade.
            let marker = store.objects().get(&"FULMAR".into()).await.unwrap();
            assert!(marker.bytes().await.unwrap().ends_with(b"format 1004\n"));
            store.close().await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_move_a_log_at_once_agree() {
    let Some(url) = url() else { return };
    for place in places() {
        check_and_add(&*place.create().await, 1, 1).await;
        let stores = join_all((0..3).map(|_| place.open_with(with_log(&url)))).await;
        for (newest, store) in [4, 7, 10].into_iter().zip(stores) {
            check_and_add(&store.unwrap(), 1, newest).await;
        }
    }
}

#[tokio::test]
async fn a_log_that_is_in_use_stays_where_it_is() {
    let Some(url) = url() else { return };
    for place in [Place::folder(), Place::bucket()] {
        let leader = place.create().await;
        assert_fails(place.open_with(with_log(&url)).await, "cannot be moved while");
        check_and_add(&leader, 1, 1).await;
        let leader = place.open_with(with_log(&url)).await.unwrap();
        leader.become_leader().await.unwrap();
        assert_fails(reclaim(&place, &url).await, "cannot be moved while");
        check_and_add(&leader, 1, 4).await;
    }
}

#[tokio::test]
async fn a_handle_that_a_log_has_left_neither_reads_nor_writes() {
    let Some(url) = url() else { return };
    let place = Place::bucket();
    place.create().await.close().await.unwrap();
    let beside = place.open().await;
    let in_postgres = place.open_with(with_log(&url)).await.unwrap();
    assert_fails(beside.latest().await, "it has been moved");
    reclaim(&place, &url).await.unwrap();
    for store in [beside, in_postgres] {
        assert_fails(store.latest().await, "it has been moved");
        assert_fails(insert(&store, 666).await, "it has been moved");
    }
    check_and_add(&*place.open().await, 1, 1).await;
}

#[tokio::test]
async fn a_move_that_is_cut_off_at_any_put_is_finished_by_the_next() {
    let Some(url) = url() else { return };
    for puts in 0..usize::MAX {
        let objects: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let connection = Faulty::new(&objects);
        let (place, failing) = (Place::Bucket(objects), Place::Bucket(connection.clone()));
        let fail_later = || {
            let outage = repeat_n(Fault::LostRequest, 100);
            *connection.faults.lock() = repeat_n(Fault::None, puts).chain(outage).collect();
        };
        check_and_add(&*place.create().await, 1, 1).await;

        fail_later();
        let has_left = failing.open_with(with_log(&url)).await.is_ok();
        check_and_add(&place.open_with(with_log(&url)).await.unwrap(), 1, 4).await;

        fail_later();
        let has_returned = reclaim(&failing, &url).await.is_ok();
        assert_eq!(reclaim(&place, &url).await.unwrap(), !has_returned);
        check_and_add(&place.open_with(StoreOptions::default()).await.unwrap(), 1, 7).await;
        if has_left && has_returned {
            assert!(puts > 5);
            break;
        }
    }
}
