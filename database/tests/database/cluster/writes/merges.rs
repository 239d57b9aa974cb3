//! Merges that the leader lends to other nodes.

use std::sync::Arc;

use bytes::Bytes;
use fulmar_cluster::Answers;
use fulmar_database::Options;
use futures::{StreamExt, stream};
use tokio::sync::Notify;
use walkdir::WalkDir;

use super::relay::Relay;
use super::{Cluster, quiet_node, run};
use crate::cluster::node;

const MERGERS: &str = "SELECT DISTINCT node FROM system.compactions WHERE state = 'done'";
const TOTALS: &str = "SELECT count(*), sum(n), count(*) FILTER (WHERE array_has(tags, 3)) FROM t";

fn with_roles(roles: &str) -> Options {
    let mut options = quiet_node();
    options.cluster.as_mut().unwrap().roles = roles.parse().unwrap();
    options
}

/// A leader that would rather not merge, and two partitions of two files each.
async fn unmerged(others: impl IntoIterator<Item = Options>) -> Cluster {
    let cluster = Cluster::with([with_roles("root,ingest")].into_iter().chain(others)).await;
    let create = "CREATE TABLE t (n BIGINT, half BIGINT, tags BIGINT[])
                  WITH (sort_by = 'n', partition_by = 'half')";
    cluster.run(0, create).await;
    for first in [0, 1] {
        let rows = format!("SELECT value, value / 1000, [value % 10] FROM range({first}, 2000, 2)");
        cluster.run(0, &format!("INSERT INTO t {rows}")).await;
    }
    assert_eq!(cluster.run(0, "SELECT count(*) FROM system.files").await, "4");
    cluster
}

fn name(cluster: &Cluster, at: usize) -> String {
    node(&cluster.nodes[at]).me().id.to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_with_the_role_share_merges() {
    let cluster = unmerged(["compact", "compact", "root"].map(with_roles)).await;
    cluster.run(3, "OPTIMIZE TABLE t").await;
    let mut mergers = [name(&cluster, 1), name(&cluster, 2)];
    mergers.sort();
    assert_eq!(cluster.run(0, &format!("{MERGERS} ORDER BY 1")).await, mergers.join("; "));
    cluster.run(0, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(cluster.run(3, TOTALS).await, "2000 1999000 200");
    let stored = WalkDir::new(cluster.path().join("data")).into_iter();
    assert_eq!(stored.filter(|entry| entry.as_ref().unwrap().file_type().is_file()).count(), 2);
}

/// Has node 1 hang in a merge, deletes rows meanwhile, and then has it fail.
async fn optimize_through(cluster: &mut Cluster, heir: &str, fail: impl FnOnce(&mut Cluster)) {
    let asked = Arc::new(Notify::new());
    let tell = asked.clone();
    let hang = move |_: Bytes| -> Answers {
        tell.notify_one();
        stream::pending().boxed()
    };
    node(&cluster.nodes[1]).serve("merge", Arc::new(hang));
    let session = cluster.nodes[0].session();
    let optimize = tokio::spawn(async move { run(&session, "OPTIMIZE TABLE t").await });
    asked.notified().await;
    cluster.add(with_roles(heir)).await;
    assert_eq!(cluster.run(0, "DELETE FROM t WHERE n % 10 = 3").await, "200");
    fail(cluster);
    optimize.await.unwrap();
    assert_eq!(cluster.run(0, TOTALS).await, "1800 1799400 0");
    let ends = "SELECT DISTINCT state FROM system.compactions";
    assert_eq!(cluster.run(0, ends).await, "done");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_node_takes_over_from_a_dead_one_and_deletes_are_carried_over() {
    let mut cluster = unmerged([with_roles("compact")]).await;
    optimize_through(&mut cluster, "compact", |cluster| drop(cluster.nodes.remove(1))).await;
    assert_eq!(cluster.run(0, MERGERS).await, name(&cluster, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_leader_takes_over_from_a_silent_node_if_no_other_can() {
    let mut silent = with_roles("compact");
    let relay = Relay::before(&mut silent).await;
    let mut cluster = unmerged([silent]).await;
    optimize_through(&mut cluster, "root", |_| relay.lose_replies()).await;
    assert_eq!(cluster.run(0, MERGERS).await, name(&cluster, 0));
}
