//! Kafka sources run on whichever node leads.

use std::time::{Duration, Instant};

use super::{Cluster, PATIENCE};
use crate::sources::Kafka;

#[tokio::test(flavor = "multi_thread")]
async fn a_source_follows_the_lead_and_reads_each_message_once() {
    let (kafka, mut cluster) = (Kafka::new(2), Cluster::start(3).await);
    cluster.run(1, "CREATE TABLE t (n BIGINT)").await;
    cluster.run(2, &kafka.source("")).await;
    for round in 0..4 {
        // Some are under way as the lead moves.
        let (leader, sent) = (cluster.leader().await, i64::from(round + 1) * 200);
        kafka.send_numbers(round % 2, sent - 200..sent);
        match round {
            0 => {}
            1 => cluster.nodes[leader].resign_as_writer().await.unwrap(),
            _ => cluster.nodes.remove(leader).close().await.unwrap(),
        }
        let (started, wanted) = (Instant::now(), format!("{sent} {sent}"));
        while cluster.run(0, "SELECT count(*), count(DISTINCT n) FROM t").await != wanted {
            assert!(started.elapsed() < PATIENCE, "round {round}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
