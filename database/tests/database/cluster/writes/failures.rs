//! Writes take effect once, and say so, when replies are lost and leaders go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fulmar_database::{Cause, Options, Session};

use super::relay::Relay;
use super::{Cluster, first_answer, quiet_node, run, try_run};
use crate::cancelling::start;
use crate::cluster::until;

/// A node that never leads.
fn root_node() -> Options {
    let mut options = quiet_node();
    options.cluster.as_mut().unwrap().roles = "root".parse().unwrap();
    options
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_reply_is_lost_gives_its_own_answer() {
    let mut options = quiet_node();
    let relay = Relay::before(&mut options).await;
    let cluster = Cluster::with([options, root_node()]).await;
    let (leader, follower) = (cluster.nodes[0].session(), Arc::new(cluster.nodes[1].session()));
    // What is done before, the write, its answer, and what shows that it is done.
    for (before, sql, wanted, done) in [
        ("SELECT 1", "CREATE TABLE t (n BIGINT)", "", "SHOW TABLES"),
        ("SELECT 1", "INSERT INTO t VALUES (1), (2)", "2", "SELECT n FROM t"),
        ("SELECT 1", "UPDATE t SET n = n + 10", "2", "SELECT n FROM t WHERE n > 10"),
        (
            "SELECT 1",
            "ALTER TABLE t ALTER n TYPE INT USING n * 2",
            "",
            "SELECT n FROM t WHERE n > 20",
        ),
        (
            "BEGIN; UPDATE t SET n = n + 100 WHERE n = 22",
            "COMMIT",
            "",
            "SELECT n FROM t WHERE n > 100",
        ),
        (
            "SELECT 1",
            "INSERT INTO t SELECT 0 FROM range(3000)",
            "3000",
            "SELECT n FROM t WHERE n = 0",
        ),
    ] {
        run(&follower, before).await;
        // It opens the connection that is to fail.
        cluster.run(1, "CHECKPOINT").await;
        relay.lose_replies();
        let write = start(&follower, sql);
        // On a starved machine the follower may give the leader up first, and send it later.
        tokio::time::timeout(Duration::from_secs(3), first_answer(&leader, done)).await.ok();
        assert!(!write.is_finished(), "{sql}");
        relay.mend();
        assert_eq!(write.await.unwrap().unwrap(), wanted, "{sql}");
    }
    let rows = run(&leader, "SELECT n, count(*) FROM t GROUP BY n ORDER BY n").await;
    assert_eq!(rows, "0 3000; 24 1; 122 1");
}

/// Adds one to the sum of `t` again and again, and counts how often.
async fn add_ones(session: Session, script: &str, count: Arc<AtomicU64>, stop: Arc<AtomicBool>) {
    while !stop.load(SeqCst) {
        let mut outcome = Ok(String::new());
        for sql in script.split(';') {
            outcome = outcome.and(try_run(&session, sql).await);
        }
        match outcome {
            Err(error) if error.cause() == Cause::Conflict && script.starts_with("BEGIN") => {}
            Err(error) => panic!("{script}: {error}"),
            Ok(_) => _ = count.fetch_add(1, SeqCst),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_go_on_and_count_once_while_leaders_come_and_go() {
    let mut cluster = Cluster::with([root_node(), quiet_node()]).await;
    cluster.run(0, "CREATE TABLE t (id INT, n BIGINT) AS VALUES (1, 0), (2, 0)").await;
    let (root, stop) = (cluster.nodes[0].clone(), Arc::new(AtomicBool::new(false)));
    let scripts = [
        "INSERT INTO t VALUES (0, 1)",
        "UPDATE t SET n = n + 1 WHERE id = 1",
        "BEGIN; UPDATE t SET n = n + 1 WHERE id = 2; COMMIT",
        "CHECKPOINT; INSERT INTO t SELECT 0, CAST(value = 0 AS INT) FROM range(1000)",
    ];
    let counts = scripts.map(|_| Arc::new(AtomicU64::new(0)));
    let writers = scripts.into_iter().zip(&counts).map(|(script, count)| {
        tokio::spawn(add_ones(root.session(), script, count.clone(), stop.clone()))
    });
    let writers: Vec<_> = writers.collect();
    let each_goes_on = async || {
        for (count, writer) in counts.iter().zip(&writers) {
            let before = count.load(SeqCst);
            until(|| count.load(SeqCst) > before || writer.is_finished()).await;
        }
    };
    for _ in 0..2 {
        let mut options = quiet_node();
        let relay = Relay::before(&mut options).await;
        cluster.add(options).await;
        let old = cluster.nodes.remove(1);
        old.close().await.unwrap();
        each_goes_on().await;
        relay.lose_replies();
        tokio::time::sleep(Duration::from_millis(100)).await;
        // The replies are never sent: this leader goes, and the next must tell what it did.
        let leader = cluster.nodes.remove(1);
        drop(relay);
        leader.close().await.unwrap();
        cluster.add(quiet_node()).await;
        each_goes_on().await;
    }
    stop.store(true, SeqCst);
    for writer in writers {
        writer.await.unwrap();
    }
    let total: u64 = counts.iter().map(|count| count.load(SeqCst)).sum();
    assert_eq!(run(&root.session(), "SELECT sum(n) FROM t").await, total.to_string());
}
