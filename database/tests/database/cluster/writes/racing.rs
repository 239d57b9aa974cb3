//! Writes that are under way on a follower while the leader does something else.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int32Array, RecordBatch};
use fulmar_database::{Cause, ErrorKind};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use super::{Cluster, first_answer, quiet_node, run, try_run};
use crate::cancelling::start;

const ENDLESS: &str = "DELETE FROM t WHERE n > (SELECT max(value) FROM range(1000000000000000))";

/// The first leads.
async fn pair() -> Cluster {
    let cluster = Cluster::with(vec![quiet_node(); 2]).await;
    assert_eq!(cluster.leader().await, 0);
    cluster.run(0, "CREATE TABLE t (n INT)").await;
    cluster
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_or_a_time_out_reaches_the_leader() {
    let cluster = pair().await;
    cluster.run(0, "INSERT INTO t VALUES (1)").await;
    let (watchers, session) =
        ([0, 1].map(|at| cluster.nodes[at].session()), Arc::new(cluster.nodes[1].session()));
    session.set("datafusion.execution.target_partitions", "1").unwrap();
    let running =
        "SELECT query_id FROM system.queries WHERE query LIKE 'DEL%' AND state = 'running'";
    for killer in &watchers {
        let statement = start(&session, ENDLESS);
        first_answer(&watchers[0], running).await;
        run(killer, &format!("KILL QUERY {}", first_answer(killer, running).await)).await;
        let error = statement.await.unwrap().unwrap_err();
        assert!(error.kind() == ErrorKind::Cancelled && error.to_string().contains("KILL QUERY"));
        // It would wait in line for ever behind one that had not stopped.
        assert_eq!(cluster.run(1, "UPDATE t SET n = n + 1").await, "1");
    }
    session.set("statement_timeout", "100ms").unwrap();
    assert_eq!(try_run(&session, ENDLESS).await.unwrap_err().cause(), Cause::TimedOut);
    assert_eq!(cluster.run(1, "DELETE FROM t WHERE n = 3").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_leader_keeps_what_a_followers_transaction_needs() {
    let cluster = pair().await;
    let (leader, follower) = (cluster.nodes[0].session(), cluster.nodes[1].session());
    run(&follower, "INSERT INTO t VALUES (-1), (-2); BEGIN; DELETE FROM t WHERE n = -1").await;
    run(&follower, "INSERT INTO t SELECT value FROM range(5000)").await;
    let vacuumed = run(&leader, "CHECKPOINT; VACUUM RETAIN 0 HOURS").await;
    assert!(vacuumed.contains("held 1"), "{vacuumed}");
    // Longer than the leader keeps a move that nobody asks for.
    tokio::time::sleep(Duration::from_millis(2200)).await;
    run(&follower, "COMMIT").await;
    assert_eq!(run(&leader, "SELECT count(*), min(n), max(n) FROM t").await, "5001 -2 4999");
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_a_change_of_type_overtakes_are_converted() {
    let cluster = pair().await;
    let (mut sender, batches) = mpsc::channel(0);
    let session = cluster.nodes[1].session();
    let write = tokio::spawn(async move { session.insert_stream("t", batches.map(Ok)).await });
    for start in [0, 2000, 4000] {
        let numbers = Arc::new(Int32Array::from_iter_values(start..start + 2000));
        sender.send(RecordBatch::try_from_iter([("n", numbers as _)]).unwrap()).await.unwrap();
    }
    cluster.run(0, "ALTER TABLE t ALTER n TYPE BIGINT USING n * 2").await;
    drop(sender);
    assert_eq!(write.await.unwrap().unwrap(), 6000);
    assert_eq!(cluster.run(0, "SELECT count(*), max(n) FROM t").await, "6000 11998");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_conflicts_if_it_needs_what_the_last_leader_knew() {
    let mut cluster = Cluster::with(vec![quiet_node(); 3]).await;
    assert_eq!(cluster.leader().await, 0);
    let setup = "CREATE TABLE t (n INT) AS VALUES (1), (2); CREATE TABLE u (n INT);
                 CREATE TABLE totals (id INT, n BIGINT) WITH (key = 'id', merge = 'n sum');
                 INSERT INTO totals VALUES (1, 1)";
    let (leader, mut open) = (cluster.nodes[0].session(), Vec::new());
    run(&leader, setup).await;
    for sql in [
        "INSERT INTO t VALUES (3)",
        "DELETE FROM t WHERE n = 1",
        "UPDATE totals SET n = n * 2",
        "INSERT INTO u VALUES (1)",
    ] {
        let session = cluster.nodes[1].session();
        run(&session, &format!("BEGIN; {sql}")).await;
        open.push(session);
    }
    let overtake = "INSERT INTO totals VALUES (1, 10); CHECKPOINT;
                    ALTER TABLE u ALTER n TYPE INT USING n * 2";
    run(&leader, overtake).await;
    cluster.nodes.remove(0).close().await.unwrap();
    run(&open[0], "COMMIT").await;
    for session in &open[1..] {
        assert_eq!(try_run(session, "COMMIT").await.unwrap_err().cause(), Cause::Conflict);
    }
    let all = "SELECT n FROM t UNION ALL SELECT n FROM totals UNION ALL FROM u ORDER BY n";
    assert_eq!(cluster.run(1, all).await, "1; 2; 3; 11");
}
