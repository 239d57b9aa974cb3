//! Joins and aggregates that the workers finish.

use std::sync::Arc;
use std::time::Duration;

use fulmar_database::{Cause, Database, ErrorKind, Session};
use tokio::time::{sleep, timeout};

use super::super::{Cluster, PATIENCE, until};
use super::faults::{nodes, unaided};
use super::{fill, metric, options, run, spreading};
use crate::answer;
use crate::cancelling::start;

/// Beside `t`. The keys have nulls and repeats, and some rows are deleted, fresh, or in old files.
const TABLES: [&str; 10] = [
    "CREATE TABLE a WITH (partition_by = 'bucket(8, k)') AS
        SELECT nullif(value % 700, 13) AS k, value AS x FROM range(1500)",
    "CREATE TABLE b AS SELECT (value * 9)::INT AS k, 'old' || value AS y FROM range(30)",
    "CREATE TABLE few AS SELECT nullif(value % 15 * 2, 8) AS k, value AS z FROM range(20)",
    "CREATE TABLE lumpy WITH (partition_by = 'part') AS SELECT n, n / 300 AS part FROM t",
    "CHECKPOINT",
    "ALTER TABLE b SET (partition_by = 'bucket(4, k)')",
    "INSERT INTO b SELECT nullif(value, 500), 'y' || value FROM range(300, 1000)",
    "CHECKPOINT",
    "DELETE FROM a WHERE x % 31 = 0",
    "INSERT INTO a VALUES (305, -1), (NULL, -2), (5000, -3)",
];

/// The same three nodes, through a session that uses one of them and through one that uses all.
struct Pair {
    alone: Session,
    spread: Session,
    cluster: Cluster,
}

impl Pair {
    async fn new() -> Self {
        let cluster = Cluster::with(vec![options(); 3]).await;
        let (alone, spread) = (cluster.nodes[0].session(), spreading(&cluster.nodes[1]));
        alone.set("fulmar.distribute", "never").unwrap();
        fill(&alone).await;
        for sql in TABLES {
            run(&alone, sql).await;
        }
        Self { alone, spread, cluster }
    }

    fn set(&self, name: &str, value: &str) {
        self.spread.set(&format!("fulmar.{name}"), value).unwrap();
    }

    /// The answers must agree, and an `EXPLAIN ANALYZE` must show these words.
    async fn check(&self, sql: &str, shown: &[&str]) -> String {
        assert_eq!(run(&self.spread, sql).await, run(&self.alone, sql).await, "{sql}");
        let plan = run(&self.spread, &format!("EXPLAIN ANALYZE {sql}")).await;
        assert!(shown.iter().all(|words| plan.contains(words)), "{sql} {shown:?}\n{plan}");
        assert!(!plan.contains("reruns"), "{sql}\n{plan}");
        plan
    }

    async fn holds_nothing(&self) {
        until(|| self.cluster.nodes.iter().all(|it| metric(it, "query_memory_bytes") == 0)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_strategy_runs_each_kind_of_join_that_it_suits() {
    let pair = Pair::new().await;
    pair.set("shuffle_rows", "500");
    let both = "SELECT count(*), count(a.k), count(y), sum(x * (coalesce(b.k, 1) + 2)) FROM a";
    let one = "SELECT count(*), sum(x) FROM a WHERE";
    let matches = "EXISTS (SELECT 1 FROM b WHERE b.k = a.k)";
    // With whether rows of `a` may be skipped by their keys, and whether a side may be sent.
    let joins = [
        (format!("{both} JOIN b ON a.k = b.k AND x % 3 < length(y) - 2"), true, true),
        (format!("{both} LEFT JOIN b ON a.k = b.k"), true, true),
        (format!("{both} RIGHT JOIN b ON a.k = b.k"), true, true),
        (format!("{both} FULL JOIN b ON a.k = b.k"), false, false),
        (format!("{both} JOIN b ON a.k IS NOT DISTINCT FROM b.k"), false, true),
        (format!("{one} {matches}"), true, true),
        (format!("{one} NOT {matches}"), true, true),
        (format!("{one} x < 9 OR {matches}"), true, true),
    ];
    for (sql, may_seek, may_send) in &joins {
        for (strategy, suits, stages) in [
            ("lookup", *may_seek, "HeldRowsExec"),
            ("broadcast", *may_send, "stages=1"),
            ("copartitioned", true, "stages=1"),
            ("preshuffled", true, "stages=2"),
            ("shuffle", true, "stages=3"),
            ("coordinator", true, "FanOutExec"),
        ] {
            pair.set("join_strategy", strategy);
            match suits {
                true => pair.check(sql, &[&format!("StrategyExec: {strategy}, as"), stages]).await,
                false => pair.check(sql, &[&format!("since {strategy} is not possible")]).await,
            };
        }
    }
    let error = answer(pair.spread.sql(&format!("{both} JOIN b ON a.k = 9 / b.k")).await).await;
    assert_eq!(error.unwrap_err().cause(), Cause::DivisionByZero);
    pair.holds_nothing().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn samples_choose_the_strategy_and_the_levels() {
    let pair = Pair::new().await;
    for (name, value) in [("broadcast_rows", "100"), ("lookup_keys", "10"), ("shuffle_rows", "500")]
    {
        pair.set(name, value);
    }
    let shifted = "t JOIN t u ON t.n = u.n + 2";
    let chain = format!(
        "{shifted} JOIN a ON a.k = t.n JOIN few ON z = x % 20
         WHERE t.part + x > (SELECT max(z) FROM few)"
    );
    let cases: [(&str, &[&str]); 11] = [
        ("t JOIN few ON n = k WHERE z < 5", &["Exec: lookup:", " 5 rows", " IN "]),
        ("t JOIN few ON n = k WHERE z % 40 = 39", &["Exec: lookup:", " 0 rows"]),
        ("t JOIN few ON n = k", &["Exec: broadcast:", " 20 rows", "stages=1"]),
        (&format!("{shifted} WHERE u.n % 50 = 0"), &["Exec: broadcast:", " 48 rows"]),
        ("a JOIN b USING (k)", &["Exec: copartitioned:", "4 buckets", "stages=1"]),
        ("a JOIN t ON k = n", &["Exec: preshuffled:", "8 buckets", "stages=2"]),
        (shifted, &["Exec: shuffle:", "into 10 parts", "stages=3"]),
        (&format!("{shifted} WHERE t.n % 2 = 0 AND u.n % 2 = 0"), &["into 5 parts"]),
        ("t JOIN range(1000) ON n = value", &["Exec: coordinator:", "found too large"]),
        ("t WHERE n NOT IN (SELECT k FROM few)", &["NOT IN needs"]),
        (&chain, &["Exec: shuffle:", "Exec: preshuffled:", "Exec: broadcast:"]),
    ];
    for (from, shown) in cases {
        pair.check(&format!("SELECT count(*) FROM {from}"), shown).await;
    }
    let top = format!("SELECT t.n, u.kind FROM {shifted} ORDER BY u.kind, t.n DESC LIMIT 5");
    let plan = pair.check(&top, &["StagesExec"]).await;
    assert_eq!(plan.matches("TopK").count(), 2, "{plan}");
    pair.check(&format!("SELECT count(*) FROM (SELECT t.n FROM {shifted} LIMIT 7)"), &[]).await;

    pair.set("shuffle_rows", "100");
    pair.set("lookup_keys", "0");
    let lumpy = "SELECT count(*), sum(n) FROM lumpy JOIN few ON n % 30 = k WHERE";
    pair.check(&format!("{lumpy} part * part = 9 OR n % 50 = 0"), &["skew:", "stages=2"]).await;
    assert!(!pair.check(&format!("{lumpy} n % 7 = 0"), &["stages=1"]).await.contains("skew:"));

    pair.set("shuffle_groups", "500");
    let many = "SELECT n % 1000, sum(n), avg(n) FROM t GROUP BY 1 ORDER BY 2 DESC LIMIT 9";
    pair.check(many, &["reason=groups:", "stages=2"]).await;
    let few =
        "SELECT kind, count(DISTINCT part), median(n) FROM t GROUP BY ROLLUP (kind) ORDER BY 1";
    assert!(!pair.check(few, &["FanOutExec"]).await.contains("ShuffleExec"));
    pair.set("broadcast_bytes", "1000");
    pair.check("SELECT median(n) FROM t", &["tree: the states take", "PartialReduce"]).await;
    pair.set("fan_in", "2");
    let joined = format!("SELECT t.n % 3, count(*) FROM {shifted} GROUP BY 1 ORDER BY 1");
    pair.check(&joined, &["reason=groups:", "stages=4"]).await;
    for sql in [few, "SELECT count(*), avg(n), min(kind) FROM t WHERE n % 3 = 1"] {
        pair.check(sql, &["tree: 3 nodes", "PartialReduce", "stages=2"]).await;
    }
    pair.check("SELECT count(*), max(n) FROM t WHERE n < 0", &["PartialReduce"]).await;
    pair.holds_nothing().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kept_rows_are_made_again_if_lost_and_dropped_if_unwanted() {
    const JOIN: &str = "SELECT count(*), sum(u.n) FROM t JOIN t u ON t.n = u.n + 2";
    let (mut nodes, views) = nodes(&[&[], &[], &[], &[]]).await;
    let shuffling = |node: &Database| -> Arc<Session> {
        let session = unaided(node.session());
        session.set("fulmar.join_strategy", "shuffle").unwrap();
        session.set("fulmar.shuffle_rows", "500").unwrap();
        session
    };
    let holds = |node: &Database| metric(node, "query_memory_bytes") > 0;
    let has_finished = |node: &Database| holds(node) && metric(node, "statements_running") == 0;

    // The first stages wait for the second node, while the others keep their rows.
    let stuck = views[1].gate.write().await;
    let session = shuffling(&nodes[0]);
    let query = start(&session, JOIN);
    until(|| has_finished(&nodes[3])).await;
    session.canceller().cancel();
    assert_eq!(query.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    until(|| !nodes.iter().any(holds)).await;

    let query = start(&shuffling(&nodes[0]), JOIN);
    let before = metric(&nodes[0], "cluster_scans");
    until(|| has_finished(&nodes[3])).await;
    // Its receipts may still be on their way.
    sleep(Duration::from_millis(200)).await;
    nodes.pop();
    drop(stuck);
    assert_eq!(timeout(PATIENCE, query).await.unwrap().unwrap().unwrap(), "2398 2874003");
    assert!(metric(&nodes[0], "cluster_scans") >= before + 6);
    until(|| !nodes.iter().any(holds)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shuffle_that_is_larger_than_memory_goes_to_disk() {
    let small = [("fulmar.memory_limit", "16MB"), ("datafusion.execution.batch_size", "64")];
    let (nodes, _) = nodes(&[&small, &small]).await;
    let session = spreading(&nodes[0]);
    session.set("fulmar.join_strategy", "shuffle").unwrap();
    session.set("fulmar.shuffle_rows", "500").unwrap();
    // Only a sample shows which side is the wide one.
    session.set("fulmar.broadcast_rows", "100").unwrap();
    let wide = "SELECT n, repeat(kind, 8000) AS text FROM t";
    let sql = format!("SELECT sum(length(text || u.kind)) FROM ({wide}) w JOIN t u ON w.n = u.n");
    assert_eq!(run(&session, &sql).await, (2400 * 16_002).to_string());
    until(|| nodes.iter().all(|it| metric(it, "query_memory_bytes") == 0)).await;
}
