//! How memtables hold their rows.

use fulmar_realtime::Transaction;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::*;

#[tokio::test]
async fn single_rows_gather_into_few_sorted_runs() {
    let store = Place::bucket().create().await;
    let scrambled: Vec<_> = (0..3001).map(|row| row * 1237 % 3001).collect();
    for some in scrambled.chunks(50) {
        join_all(some.iter().map(|number| insert(&store, *number))).await;
    }
    eventually(async || {
        let runs = runs(&store.current());
        runs.len() <= 18 && runs[0].len() >= 1024 && runs[0].is_sorted()
    })
    .await;
    assert_eq!(latest(&store).await, Vec::from_iter(0..3001));
}

#[tokio::test]
async fn a_slice_is_held_without_the_rest_of_its_batch() {
    let store = Place::bucket().create().await;
    store.commit(Transaction::insert(TABLE, batch(0..10_000).slice(5, 1))).await.unwrap();
    assert_eq!(latest(&store).await, [5]);
    assert!(store.current().memtable_bytes() < 100);
}

/// Flushes end wherever they like among runs that merge in the background.
#[tokio::test]
async fn random_inserts_and_flushes_keep_each_row_once() {
    for seed in 0..6 {
        let mut random = StdRng::seed_from_u64(seed);
        let place = Place::bucket();
        let store = place.create().await;
        let follower = place.open().await;
        let (mut flushed, mut inserted, mut flushing) = (0, 0, None);
        for _ in 0..120 {
            match (random.random_range(0..14), flushing.take()) {
                (0, None) => flushing = Some((store.current(), inserted)),
                (0, Some((began, through))) => {
                    store.commit(flush(&began)).await.unwrap();
                    flushed = through;
                }
                (choice, still_flushing) => {
                    flushing = still_flushing;
                    let rows = 1 << random.random_range(0..10);
                    let rows = batch((inserted..inserted + rows).rev());
                    inserted += rows.num_rows() as i64;
                    store.commit(Transaction::insert(TABLE, rows)).await.unwrap();
                    match choice {
                        1 => checkpoint_and_trim(&store).await,
                        2 => assert_eq!(latest(&follower).await, Vec::from_iter(flushed..inserted)),
                        _ => {}
                    }
                }
            }
        }
        for handle in [store, follower, place.open().await] {
            assert_eq!(latest(&handle).await, Vec::from_iter(flushed..inserted), "seed {seed}");
            assert_eq!(rows_in_files(&handle.current()), flushed as u64, "seed {seed}");
        }
    }
}
