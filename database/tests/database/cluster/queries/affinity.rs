//! Which nodes come to cache a file.

use std::time::Duration;

use fulmar_database::{Database, Session};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::super::{Cluster, PATIENCE};
use super::{fill, options, run, spreading};

const FILES: u64 = 48;

async fn cached_files(node: &Database) -> u64 {
    let entries = "SELECT entries FROM system.caches WHERE name = 'columns'";
    run(&node.session(), entries).await.parse().unwrap()
}

/// Reads one column of every file, often enough for it to be cached. Gives what each node then holds.
async fn after_scans(cluster: &Cluster, session: &Session, scans: usize) -> Vec<u64> {
    ["fulmar.hedging", "fulmar.rebalancing"].iter().for_each(|it| session.set(it, "off").unwrap());
    for _ in 0..scans {
        assert_eq!(run(session, "SELECT max(n % 100) FROM t").await, "99");
    }
    join_all(cluster.nodes.iter().map(cached_files)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_cached_once_and_a_new_node_takes_only_its_share() {
    let mut cluster = Cluster::with(vec![options(); 2]).await;
    fill(&cluster.nodes[0].session()).await;
    let first = after_scans(&cluster, &spreading(&cluster.nodes[0]), 2).await;
    assert!(first.iter().sum::<u64>() == FILES && !first.contains(&0), "{first:?}");
    assert_eq!(after_scans(&cluster, &spreading(&cluster.nodes[1]), 2).await, first);

    cluster.add(options()).await;
    let session = spreading(&cluster.nodes[0]);
    let joined = after_scans(&cluster, &session, 2).await;
    assert!(joined[..2] == first && (1..FILES * 3 / 4).contains(&joined[2]), "{joined:?}");

    session.set("fulmar.affinity", "off").unwrap();
    let scattered = after_scans(&cluster, &session, 6).await;
    assert!(scattered.iter().sum::<u64>() > joined.iter().sum::<u64>() + 10, "{scattered:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_frees_the_columns_of_files_that_are_gone() {
    let mut worker = options();
    worker.cluster.as_mut().unwrap().roles = "data".parse().unwrap();
    worker.upkeep.interval = Duration::from_millis(5);
    let cluster = Cluster::with([options(), worker]).await;
    let session = spreading(&cluster.nodes[0]);
    fill(&session).await;
    assert!(after_scans(&cluster, &session, 2).await[1] > 0);
    run(&session, "TRUNCATE TABLE t").await;
    let freed = async {
        while cached_files(&cluster.nodes[1]).await > 0 {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, freed).await.unwrap();
}
