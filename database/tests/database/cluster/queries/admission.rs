//! What a statement may take of its workers, and of its coordinator's memory.

use fulmar_database::{Client, Database, Session};
use futures::TryStreamExt;
use tokio::time::{sleep, timeout};

use super::super::{PATIENCE, until};
use super::faults::{nodes, unaided};
use super::{RIGHT_TOTALS, TOTALS, metric, run};
use crate::answer;

fn served_at_low_priority(node: &Database) -> bool {
    node.statistics()
        .metrics
        .iter()
        .any(|it| it.name == "cluster_calls_served" && it.labels[0].1 == "low" && it.value > 0.0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_worker_is_passed_over() {
    let one_at_a_time = [("fulmar.max_running", "1"), ("fulmar.max_queued", "0")];
    let (nodes, views) = nodes(&[&[], &one_at_a_time]).await;
    let stuck = views[1].gate.write().await;
    let query = crate::cancelling::start(&unaided(nodes[0].session()), TOTALS);
    until(|| metric(&nodes[1], "cluster_calls_refused") > 0).await;
    drop(stuck);
    assert_eq!(timeout(PATIENCE, query).await.unwrap().unwrap().unwrap(), RIGHT_TOTALS);
}

#[tokio::test(flavor = "multi_thread")]
async fn priority_and_rate_limits_reach_the_workers() {
    let limited = [("fulmar.rate_limit", "1")];
    let (nodes, _) = nodes(&[&limited, &limited, &[]]).await;
    let own = nodes[0].session();
    run(&own, "CREATE USER ada SUPERUSER").await;
    let token = run(&own, "CREATE TOKEN t FOR ada").await;
    let mut clients = Vec::new();
    for node in &nodes[..2] {
        let user = node.users().check_token(&token).await.unwrap();
        let client = unaided(node.session_for(Client { user, protocol: "test", address: None }));
        client.set("fulmar.priority", "low").unwrap();
        clients.push(client);
    }
    // Each of the two nodes allows her a statement a second, and the third has room for only one.
    let ask = async |client: &Session| match answer(client.sql(TOTALS).await).await {
        Ok(totals) => assert_eq!(totals, RIGHT_TOTALS),
        Err(error) => sleep(error.retry_after().unwrap()).await,
    };
    let crowding = async {
        while metric(&nodes[2], "cluster_calls_refused") == 0 {
            tokio::join!(ask(&clients[0]), ask(&clients[1]));
        }
    };
    timeout(PATIENCE, crowding).await.unwrap();
    assert!(served_at_low_priority(&nodes[2]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_result_waits_for_its_reader() {
    let (nodes, _) = nodes(&[&[("fulmar.memory_limit", "8MB")], &[], &[]]).await;
    let (session, wide) = (unaided(nodes[0].session()), "SELECT n, repeat(kind, 4000) FROM t");
    let mut batches = session.sql(wide).await.unwrap().into_stream();
    let mut rows = batches.try_next().await.unwrap().unwrap().num_rows();
    until(|| nodes[1..].iter().all(|it| metric(it, "statements_running") == 0)).await;
    // No worker is kept waiting, and the scan has not ended.
    assert_eq!(metric(&nodes[0], "cluster_scans"), 0);
    while let Some(batch) = batches.try_next().await.unwrap() {
        rows += batch.num_rows();
        assert!(metric(&nodes[0], "query_memory_bytes") < 2_000_000);
    }
    assert_eq!(rows, 2400);
    let analyzed = run(&session, &format!("EXPLAIN ANALYZE {wide}")).await;
    assert!(analyzed.contains("bytes_spilled"), "{analyzed}");
}
