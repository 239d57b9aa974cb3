//! A lease that is being renewed is never taken over, and a cluster's frozen leader soon is.

use std::time::Duration;

use fulmar::{Database, ErrorKind, Options, Result};
use futures::FutureExt;
use futures::future::join;

use super::alone;
use super::cluster::Cluster;
use super::medium::Medium;
use super::table::{SELECT, Table, batch, execute, rows_by_writer};
use super::world::World;

const PAUSE: Duration = Duration::from_millis(100);
/// The lease of 4 s, the head start of its holder, and the calls to storage.
const TAKEOVER_MAX: Duration = Duration::from_secs(7);

#[test]
fn a_slow_reply_does_not_make_a_lease_look_over() {
    alone(|| {
        let cluster = Cluster::new(World::new(0), Medium::new(false, None), 2, Options::default());
        let lead = |db: Database| async move { db.become_writer().await }.boxed();
        let script = async {
            cluster.call(0, lead).await.unwrap().unwrap();
            *cluster.site.freeze_after.lock() = Some("get leases/");
            assert_eq!(cluster.call(1, lead).await.unwrap().unwrap_err().kind(), ErrorKind::Locked);
            assert!(cluster.site.freeze_after.lock().is_none());
        };
        cluster.run(script.boxed_local());
    });
}

#[test]
fn a_leader_that_freezes_in_any_call_is_replaced_within_seconds() {
    let in_a_folder =
        ["write 32 ", "sync log/", "truncate", "open log/terms/", "rename log/terms/"];
    let in_a_bucket = ["create log/", "list leases", "put leases/"];
    alone(|| {
        for (is_folder, calls) in [(true, &in_a_folder[..]), (false, &in_a_bucket[..])] {
            for (seed, call) in (0..u64::MAX).zip(calls.repeat(2)) {
                let mut options = Options::default();
                options.store.is_clustered = true;
                options.upkeep.interval = Duration::from_secs(3600);
                let cluster =
                    Cluster::new(World::new(seed), Medium::new(is_folder, None), 2, options);
                cluster.run(replace_a_leader_frozen_in(call, &cluster).boxed_local());
            }
        }
    });
}

async fn replace_a_leader_frozen_in(call: &'static str, cluster: &Cluster) {
    let world = &cluster.site.world;
    let table = Table { layout: "", expires: false, transforms: false };
    run(cluster, table.create()).await.unwrap();
    let leader = cluster.process(0).unwrap();
    *cluster.site.freeze_after.lock() = Some(call);
    let old = async {
        let (mut acknowledged, mut id) = (Vec::<i64>::new(), 0_i64);
        while cluster.site.freeze_after.lock().is_some() {
            id += 1;
            acknowledged.extend(insert(cluster, 0, id).await.map(|_| id));
            run(cluster, "CHECKPOINT".into()).await.ok();
        }
        acknowledged
    };
    let new = async {
        while !leader.is_frozen() {
            world.sleep(PAUSE).await;
        }
        let began = world.elapsed();
        while insert(cluster, 1, 0).await.is_err() {
            world.sleep(PAUSE).await;
        }
        assert!(world.elapsed() - began < TAKEOVER_MAX, "{call}: {:?}", world.elapsed() - began);
        ids(cluster, 1).await
    };
    let (acknowledged, settled) = join(old, new).await;
    assert!(acknowledged.iter().all(|id| settled.contains(id)), "{call}");
    assert_eq!(insert(cluster, 0, 1000).await.unwrap_err().kind(), ErrorKind::Locked, "{call}");
    assert_eq!(ids(cluster, 0).await, settled, "{call}");
    cluster.cut_power().await;
    assert_eq!(ids(cluster, 0).await, settled, "{call}");
}

async fn run(cluster: &Cluster, sql: String) -> Result<u64> {
    let work = move |db: Database| async move { execute(&db.session(), &sql).await }.boxed();
    cluster.call(0, work).await.unwrap()
}

async fn insert(cluster: &Cluster, slot: usize, id: i64) -> Result<u64> {
    let rows = batch(0, id..id + 1);
    let work = move |db: Database| async move { db.insert("t", [rows]).await }.boxed();
    cluster.call(slot, work).await.unwrap()
}

async fn ids(cluster: &Cluster, slot: usize) -> Vec<i64> {
    let read = async |db: Database| db.session().sql(SELECT).await?.into_batches().await;
    let batches = cluster.call(slot, move |db| read(db).boxed()).await.unwrap().unwrap();
    rows_by_writer(&batches, 1, 0..1)[0].keys().copied().collect()
}
