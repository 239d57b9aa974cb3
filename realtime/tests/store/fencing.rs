//! The tests of [`crate::suite`] in which a cluster's nodes compete for the lead.

use std::sync::Arc;
use std::time::Duration;

use fulmar_realtime::{Store, StoreError};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::common::*;
use crate::process::Process;

/// The brief lease, and far more than enough for a busy machine.
const TAKEOVER_MAX: Duration = Duration::from_secs(10);

/// A leader that inserts 0, 1, 2 and so on, until it is told that another leads.
struct Busy {
    process: Process,
    acknowledged: Arc<Mutex<Vec<i64>>>,
    writing: JoinHandle<()>,
}

impl Busy {
    async fn start(place: &Arc<Place>) -> Self {
        let process = Process::start(place, brief_lease()).await;
        process.store.commit(create_table()).await.unwrap();
        let acknowledged = Arc::new(Mutex::new(Vec::<i64>::new()));
        let (store, noted) = (process.store.clone(), acknowledged.clone());
        let writing = process.runtime.spawn(async move {
            for number in 0..i64::MAX {
                match insert(&store, number).await {
                    Ok(_) => noted.lock().push(number),
                    Err(StoreError::Locked { .. }) => break,
                    Err(_) => {}
                }
            }
        });
        eventually(async || acknowledged.lock().len() >= 3).await;
        Self { process, acknowledged, writing }
    }
}

/// Takes over, and inserts -1.
pub async fn succeed(successor: &Store) {
    let takeover = eventually(async || insert(successor, -1).await.is_ok());
    tokio::time::timeout(TAKEOVER_MAX, takeover).await.expect("the old leader was not replaced");
}

fn assert_each_is_there_once(acknowledged: &[i64], rows: &[i64]) {
    assert!(rows.windows(2).all(|pair| pair[0] < pair[1]), "{rows:?}");
    assert!(acknowledged.iter().all(|number| rows.contains(number)), "{acknowledged:?} {rows:?}");
}

pub async fn a_dead_leader_is_replaced(place: Place) {
    let place = Arc::new(place.clustered());
    let (successor, old) = (place.open().await, Busy::start(&place).await);
    old.process.kill().await;
    succeed(&successor).await;
    let rows = latest(&successor).await;
    assert_each_is_there_once(&old.acknowledged.lock(), &rows);
    assert_eq!(latest(&*place.open().await).await, rows);
}

pub async fn a_frozen_leader_is_replaced_and_fenced(place: Place) {
    replace_a_frozen_leader(place, false).await;
}

pub async fn a_frozen_leader_is_fenced_from_a_trimmed_log(place: Place) {
    replace_a_frozen_leader(place, true).await;
}

async fn replace_a_frozen_leader(place: Place, trims: bool) {
    let place = Arc::new(place.clustered());
    let old = Busy::start(&place).await;
    let frost = old.process.freeze().await;
    let (follower, successor) = (place.open().await, place.open().await);
    succeed(&successor).await;
    let mut rows = latest(&successor).await;
    if trims {
        checkpoint_and_trim(&successor).await;
    }
    assert!(!old.process.store.is_leader(), "it would answer queries from what it last saw");
    drop(frost);
    old.writing.await.unwrap();
    assert_each_is_there_once(&old.acknowledged.lock(), &rows);

    insert(&successor, -2).await.unwrap();
    rows.insert(0, -2);
    for handle in [old.process.store.clone(), follower, successor.clone(), place.open().await] {
        assert_eq!(latest(&handle).await, rows);
    }
    // It can lead again in its turn.
    successor.close().await.unwrap();
    insert(&old.process.store, -3).await.unwrap();
    rows.insert(0, -3);
    assert_eq!(latest(&*place.open().await).await, rows);
}

pub async fn an_idle_leader_keeps_its_lease(place: Place) {
    let place = place.clustered();
    let (leader, other) = (place.open_with(brief_lease()).await.unwrap(), place.open().await);
    assert!(!other.has_leader().await.unwrap());
    leader.run_for_leader().await.unwrap();
    tokio::time::sleep(brief_lease().lease * 3 / 2).await;
    // A busy machine may delay a renewal.
    eventually(async || leader.is_leader() && other.has_leader().await.unwrap()).await;
}

pub async fn only_one_of_many_contenders_leads(place: Place) {
    let place = place.clustered();
    place.create().await.close().await.unwrap();
    let (mut acknowledged, mut numbers) = (Vec::new(), 0..i64::MAX);
    while acknowledged.len() < 3 {
        let stores = join_all((0..4).map(|_| place.open())).await;
        let writes = stores.iter().cloned().zip(&mut numbers).map(|(store, number)| {
            tokio::spawn(async move { (number, insert(&store, number).await) })
        });
        let outcomes = join_all(Vec::from_iter(writes)).await;
        assert!(stores.iter().filter(|store| store.is_leader()).count() <= 1);
        let rows = latest(&stores[0]).await;
        for (number, outcome) in outcomes.into_iter().map(Result::unwrap) {
            match outcome {
                Ok(_) => acknowledged.push(number),
                Err(StoreError::InDoubt(_)) => {}
                Err(error) => assert!(!rows.contains(&number), "{error}"),
            }
        }
        assert_each_is_there_once(&acknowledged, &rows);
        for store in stores {
            store.close().await.unwrap();
        }
    }
}
