//! Old versions by number and by time, and what is kept for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use fulmar_catalog::Version;
use fulmar_realtime::{Clock, Store, StoreError, StoreOptions, Transaction};
use futures::TryStreamExt;
use futures::future::{BoxFuture, join_all};
use uuid::Uuid;

use crate::common::*;

/// Shows the second that it is set to.
#[derive(Debug, Default)]
struct SetClock(AtomicU64);

impl Clock for SetClock {
    fn now(&self) -> SystemTime {
        second(self.0.load(SeqCst))
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn ordered_id(&self) -> Uuid {
        Uuid::now_v7()
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}

fn second(number: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(number)
}

async fn open(place: &Place, clock: &Arc<SetClock>) -> Arc<Store> {
    let lease = Duration::from_secs(30_000);
    let options = StoreOptions { clock: clock.clone(), lease, ..StoreOptions::default() };
    place.open_with(options).await.unwrap()
}

async fn version_at(store: &Store, at: u64) -> Result<u64, StoreError> {
    Ok(store.version_at(second(at), "that time").await?.0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_keeps_its_version_when_the_clock_goes_back() {
    for place in [Place::folder(), Place::bucket()] {
        let clock = Arc::new(SetClock(100.into()));
        let store = open(&place, &clock).await;
        store.commit(create_table()).await.unwrap();
        // Versions 2 to 7.
        for (number, at) in [110, 120, 105, 130, 90, 140].into_iter().enumerate() {
            clock.0.store(at, SeqCst);
            insert(&store, number as i64).await.unwrap();
            if number % 2 == 0 {
                store.save_checkpoint().await.unwrap();
            }
        }
        clock.0.store(200, SeqCst);
        let refusal = version_at(&store, 201).await.unwrap_err().to_string();
        assert!(refusal.contains("is in the future"), "{refusal}");
        // Asking settles it, so what is written at an earlier hour afterwards does not count.
        assert_eq!(version_at(&store, 150).await.unwrap(), 7);
        clock.0.store(145, SeqCst);
        insert(&store, 9).await.unwrap();
        let expected =
            [(99, 0), (100, 1), (107, 1), (110, 2), (121, 4), (129, 4), (131, 6), (150, 7)];
        for (at, version) in expected {
            for handle in [store.clone(), open(&place, &clock).await] {
                assert_eq!(version_at(&handle, at).await.unwrap(), version, "at {at}");
            }
        }

        store.expire_before(Version(4), false).await.unwrap();
        store.trim(Version(4)).await.unwrap();
        for handle in [store.clone(), open(&place, &clock).await] {
            assert_eq!(version_at(&handle, 121).await.unwrap(), 4);
            let refusal = version_at(&handle, 115).await.unwrap_err();
            assert!(matches!(refusal, StoreError::Expired { oldest: Version(4), .. }), "{refusal}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_within_one_group_are_read_in_any_order() {
    for place in [Place::folder(), Place::bucket()] {
        let store = place.create().await;
        let versions = join_all((0..60).map(|number| insert(&store, number))).await;
        let versions = Vec::from_iter(versions.into_iter().map(Result::unwrap));
        // Now none of them can be had by leaving out the newest rows.
        store.commit(flush(&store.current())).await.unwrap();
        for wanted in (0..60).map(|step| Version(2 + step * 7 % 60)) {
            let expected = (0..).zip(&versions).filter(|(_, version)| **version <= wanted);
            let found = store.snapshot_at(wanted).await.unwrap();
            assert_eq!(numbers(&found), Vec::from_iter(expected.map(|(number, _)| number)));
            assert!(Arc::ptr_eq(&found, &store.snapshot_at(wanted).await.unwrap()));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bucket_reads_on_past_the_end_of_one_listing() {
    let place = Place::bucket();
    let store = place.create().await;
    for _ in 0..1100 {
        store.commit(Transaction::default()).await.unwrap();
    }
    insert(&store, 1).await.unwrap();
    assert_eq!(latest(&*place.open().await).await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn checkpoints_are_thinned_to_those_that_the_log_outweighs() {
    let place = Place::folder();
    let store = place.create().await;
    let mut saved = Vec::new();
    for rows in [1, 1, 1, 100_000, 1, 1, 1] {
        store.commit(Transaction::insert(TABLE, batch(0..rows))).await.unwrap();
        store.commit(flush(&store.current())).await.unwrap();
        saved.push(store.save_checkpoint().await.unwrap().0);
        store.thin_checkpoints(Duration::from_secs(3600)).await.unwrap();
    }
    let names = store.objects().list(Some(&"checkpoints".into()));
    let number = |name: &str| name.trim_end_matches(".checkpoint").parse::<u64>().unwrap();
    let left = names.map_ok(|object| number(object.location.filename().unwrap()));
    let mut left: Vec<_> = left.try_collect().await.unwrap();
    left.sort();
    assert_eq!(left, [saved[0], saved[3], saved[6]]);
    assert_eq!(rows_in_files(&store.snapshot_at(Version(saved[2])).await.unwrap()), 3);
}
