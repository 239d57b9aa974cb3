//! Stores that send their commits to the leader, over a network that loses and delays them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fulmar_catalog::{CatalogError, Receipt, ReceiptKey, Version};
use fulmar_realtime::{Append, Peers, Result, Store, StoreError, StoreOptions};
use futures::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::common::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    LostReply,
    /// The request is kept, for the test to deliver later.
    Delayed,
    /// The reply is lost, and so is the log that would have told.
    LostReplyAndLog,
}

#[derive(Debug, Default)]
struct Network {
    stores: Mutex<Vec<Weak<Store>>>,
    /// For the next requests.
    faults: Mutex<VecDeque<Fault>>,
    delayed: Mutex<Vec<Bytes>>,
    requests: AtomicUsize,
    leader_wait: Duration,
}

impl Network {
    fn leader(&self) -> Option<Arc<Store>> {
        self.stores.lock().iter().filter_map(Weak::upgrade).find(|store| store.is_leader())
    }

    async fn deliver_delayed(&self) {
        let delayed = self.delayed.lock().clone();
        for request in delayed {
            self.leader().unwrap().answer(&request).await.unwrap();
        }
    }
}

#[async_trait]
impl Peers for Network {
    async fn ask_leader(&self, request: Bytes) -> Result<Bytes> {
        let leader = self.leader().ok_or_else(|| StoreError::NotLeader("nobody leads".into()))?;
        self.requests.fetch_add(1, SeqCst);
        let fault = self.faults.lock().pop_front();
        match fault.unwrap_or(Fault::None) {
            Fault::None => return leader.answer(&request).await,
            Fault::Delayed => self.delayed.lock().push(request),
            Fault::LostReply => drop(leader.answer(&request).await),
            Fault::LostReplyAndLog => {
                leader.answer(&request).await.unwrap();
                checkpoint_and_trim(&leader).await;
            }
        }
        Err(StoreError::InDoubt("the connection broke".into()))
    }

    async fn ask_others(&self, _request: Bytes) -> Vec<Option<Bytes>> {
        Vec::new()
    }

    fn leader_wait(&self) -> Duration {
        self.leader_wait
    }
}

const LONG: Duration = Duration::from_secs(60);

/// Three nodes, of which the first leads and has made the table.
async fn cluster(
    place: &Place,
    options: StoreOptions,
    leader_wait: Duration,
) -> (Arc<Network>, [Arc<Store>; 3]) {
    let network = Arc::new(Network { leader_wait, ..Network::default() });
    let mut stores = Vec::new();
    for _ in 0..3 {
        let store = place.open_with(options.clone()).await.unwrap();
        network.stores.lock().push(Arc::downgrade(&store));
        store.join(network.clone());
        stores.push(store);
    }
    stores[0].run_for_leader().await.unwrap();
    stores[0].commit(create_table()).await.unwrap();
    for store in &stores {
        store.latest().await.unwrap();
    }
    (network, stores.try_into().unwrap())
}

async fn hand_over(from: &Store, to: &Store) {
    from.resign().await.unwrap();
    eventually(async || to.run_for_leader().await.is_ok()).await;
}

async fn append(store: &Store, number: i64, key: Option<i64>) -> Result<Version> {
    let key = key.map(|key| ReceiptKey::new(TABLE, &key.to_string()));
    let (rows, receipt) = (batch([number]), key.map(|key| Receipt { key, contents: 0, rows: 1 }));
    store.append(Append { table: TABLE, revision: 0, rows, bytes: 100, receipt }).await
}

#[tokio::test]
async fn small_inserts_share_a_request_and_each_has_its_own_outcome() {
    let (network, [_leader, follower, _]) = cluster(&Place::bucket(), <_>::default(), LONG).await;
    let outcomes = join_all((0..100).map(|n| append(&follower, n % 80, Some(n % 80)))).await;
    let (first, repeated) = outcomes.split_at(80);
    assert!(first.iter().all(|outcome| matches!(outcome, Ok(Version(2)))), "{first:?}");
    let is_taken = |it: &Result<_>| matches!(it, Err(StoreError::Catalog(CatalogError::KeyTaken)));
    assert!(repeated.iter().all(is_taken), "{repeated:?}");
    assert_eq!(network.requests.load(SeqCst), 1);
    assert_eq!(numbers(&follower.current()), Vec::from_iter(0..80));
}

#[tokio::test]
async fn a_lost_reply_is_found_in_the_log() {
    for place in [Place::folder(), Place::bucket()] {
        let (network, [leader, follower, _]) = cluster(&place, <_>::default(), LONG).await;
        // The second is the first try to withdraw it.
        network.faults.lock().extend([Fault::LostReply; 2]);
        assert_eq!(append(&follower, 1, Some(1)).await.unwrap(), Version(2));
        let next = Version(leader.current().version.0 + 1);
        network.faults.lock().push_back(Fault::LostReply);
        assert_eq!(insert(&follower, 2).await.unwrap(), next);
        assert_eq!(numbers(&follower.current()), [1, 2]);
    }
}

#[tokio::test]
async fn a_request_that_was_given_up_is_refused_by_every_later_leader() {
    for place in [Place::folder(), Place::bucket()] {
        let (network, [first, follower, second]) = cluster(&place, <_>::default(), LONG).await;
        network.faults.lock().extend([Fault::Delayed, Fault::None, Fault::None, Fault::Delayed]);
        append(&follower, 1, None).await.unwrap();
        insert(&follower, 2).await.unwrap();
        assert_eq!(network.delayed.lock().len(), 2);
        network.deliver_delayed().await;
        hand_over(&first, &second).await;
        network.deliver_delayed().await;
        hand_over(&second, &first).await;
        network.deliver_delayed().await;
        assert_eq!(latest(&follower).await, [1, 2]);
    }
}

#[tokio::test]
async fn a_write_says_whether_it_failed_or_cannot_be_known() {
    let (place, wait) = (Place::bucket(), Duration::from_millis(100));
    let (network, [leader, follower, _]) = cluster(&place, <_>::default(), wait).await;
    network.faults.lock().push_back(Fault::LostReplyAndLog);
    assert!(matches!(append(&follower, 1, None).await, Err(StoreError::InDoubt(_))));

    leader.resign().await.unwrap();
    for store in [&leader, &follower] {
        let error = append(store, 2, None).await.unwrap_err();
        assert!(matches!(&error, StoreError::Unavailable(why) if why.contains("nobody leads")));
        assert!(matches!(store.become_leader().await, Err(StoreError::NotLeader(_))));
    }
    assert_eq!(latest(&follower).await, [1]);
}

#[tokio::test]
async fn full_memtables_hold_back_the_writers_of_other_nodes() {
    let options = StoreOptions { memtable_bytes_max: 1, ..StoreOptions::default() };
    let (_network, [leader, follower, _]) = cluster(&Place::bucket(), options, LONG).await;
    append(&follower, 1, None).await.unwrap();
    leader.report_flush_failure(Some("the test says so".into()));
    let refusal = append(&follower, 2, None).await.unwrap_err().to_string();
    assert!(refusal.contains("the memtables are full") && refusal.contains("says so"), "{refusal}");

    leader.report_flush_failure(None);
    let mut waiting = Box::pin(append(&follower, 3, None));
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut waiting).await.is_err());
    leader.commit(flush(&leader.current())).await.unwrap();
    waiting.await.unwrap();
    assert_eq!(numbers(&follower.current()), [3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_lands_once_while_the_lead_moves_and_messages_are_lost() {
    for (seed, place) in [(1, Place::folder()), (2, Place::bucket())] {
        let (network, stores) = cluster(&place, <_>::default(), LONG).await;
        let mut random = StdRng::seed_from_u64(seed);
        let kinds = [Fault::None, Fault::None, Fault::None, Fault::LostReply, Fault::Delayed];
        network.faults.lock().extend((0..400).map(|_| kinds[random.random_range(0..kinds.len())]));
        let write = |writer: i64| {
            let store = stores[writer as usize % stores.len()].clone();
            tokio::spawn(async move {
                for number in writer * 20..(writer + 1) * 20 {
                    let version = match number % 3 {
                        0 => insert(&store, number).await,
                        kind => append(&store, number, (kind == 1).then_some(number)).await,
                    };
                    assert!(store.current().version >= version.unwrap());
                }
            })
        };
        let (writers, mut leader) = (Vec::from_iter((0..9).map(write)), 0);
        while !writers.iter().all(|writer| writer.is_finished()) {
            tokio::time::sleep(Duration::from_millis(random.random_range(5..40))).await;
            let next = (leader + random.random_range(1..3)) % stores.len();
            hand_over(&stores[leader], &stores[next]).await;
            leader = next;
            // One whose sender has yet to withdraw it may still commit, and must then count.
            let late = network.delayed.lock().pop();
            if let Some(request) = late {
                stores[leader].answer(&request).await.unwrap();
            }
        }
        join_all(writers).await.into_iter().for_each(Result::unwrap);
        network.deliver_delayed().await;
        assert_eq!(latest(&*place.open().await).await, Vec::from_iter(0..180));
    }
}
