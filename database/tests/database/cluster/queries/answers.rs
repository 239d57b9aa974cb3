//! What is spread and what is not, and that the answers are those of one node.

use fulmar_database::{Cause, Database, Session};

use super::super::Cluster;
use super::{RIGHT_TOTALS, TOTALS, counter, fill, metric, options, run, spreading};
use crate::answer;

/// Each with the highest step that workers run.
const SPREAD: [(&str, &str); 13] = [
    ("SELECT kind, count(*), sum(n * 2), avg(n) FROM t GROUP BY 1 ORDER BY 1", "ScanAggregateExec"),
    ("SELECT count(DISTINCT kind), median(n) FROM t", "ScanAggregateExec"),
    (
        "SELECT n, upper(kind) || '!' FROM t WHERE kind LIKE '%2' ORDER BY n DESC LIMIT 7",
        "SortExec",
    ),
    ("SELECT n FROM t WHERE n % 500 = 1 ORDER BY n", "ScanExec"),
    ("SELECT count(*) FROM (SELECT n FROM t WHERE n % 3 = 0 LIMIT 70)", "LocalLimitExec"),
    ("SELECT count(*) FROM t WHERE n < 0", "ScanAggregateExec"),
    ("SELECT count(*) FROM t WHERE n > (SELECT avg(n) FROM t)", "AggregateExec"),
    ("SELECT max(date_part('hour', to_timestamp(n * 7))) FROM t", "ScanAggregateExec"),
    ("SELECT count(*), sum(n) FROM t WHERE array_has([n, part], 7)", "ScanAggregateExec"),
    ("SELECT count(*), sum(n) FROM t VERSION AS OF $FILLED", "ScanAggregateExec"),
    ("SELECT count(*), max(total) FROM counts WHERE total > 1", "ScanAggregateExec"),
    ("SELECT k % 3, sum(total) FROM counts GROUP BY 1 ORDER BY 1", "ScanAggregateExec"),
    ("SELECT kind, sum(n) FROM t GROUP BY 1 ORDER BY 1", "ScanAggregateExec"),
];

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_answer_as_one() {
    let cluster = Cluster::with(vec![options(); 3]).await;
    let (node, writer) = (&cluster.nodes[1], cluster.nodes[0].session());
    writer.set("fulmar.distribute", "never").unwrap();
    fill(&writer).await;
    let filled = run(&writer, "CHECKPOINT").await;
    small_queries_keep_their_plans(node).await;
    for sql in [
        "CREATE MATERIALIZED VIEW sums AS SELECT kind, sum(n) FROM t GROUP BY 1",
        "REFRESH MATERIALIZED VIEW sums",
        "CREATE TABLE counts (k BIGINT, total BIGINT MERGE sum) WITH (key = 'k')",
        "INSERT INTO counts SELECT value, 1 FROM range(1000)",
        "CHECKPOINT",
        "INSERT INTO counts SELECT value, 2 FROM range(500, 1500, 3)",
        "CHECKPOINT",
        "INSERT INTO counts SELECT value, 4 FROM range(0, 2000, 7)",
        "DELETE FROM t WHERE n % 7 = 0 AND n < 300",
        "INSERT INTO t VALUES (5000, 100, 'k2'), (5001, 100, 'new')",
    ] {
        run(&writer, sql).await;
    }
    let spread = spreading(node);
    [&writer, &spread].iter().for_each(|it| it.set("timezone", "Asia/Tokyo").unwrap());
    for (sql, step) in SPREAD {
        let sql = &sql.replace("$FILLED", &filled);
        assert_eq!(run(&spread, sql).await, run(&writer, sql).await, "{sql}");
        let plan = run(&spread, &format!("EXPLAIN {sql}")).await;
        let mut lines = plan.lines().skip_while(|line| !line.contains("FanOutExec"));
        assert!(lines.nth(1).is_some_and(|line| line.trim().starts_with(step)), "{plan}");
    }
    assert!(cluster.nodes.iter().step_by(2).all(|it| metric(it, "cluster_calls_served") > 0));
    assert_eq!(metric(&cluster.nodes[0], "cluster_scans"), 0);

    let analyzed = run(&spread, &format!("EXPLAIN ANALYZE {TOTALS}")).await;
    assert!(counter(&analyzed, "nodes") > 1 && counter(&analyzed, "shards") > 3, "{analyzed}");
    assert_eq!(counter(&analyzed, "retries"), 0);
    assert_eq!(run(&spread, "SELECT count(*) FROM system.nodes WHERE requests > 0").await, "3");

    a_query_keeps_its_version(&spread, &writer).await;
    errors_are_not_retried(node, &spread, &writer).await;
    some_scans_stay(node, &spread, &cluster).await;
}

async fn small_queries_keep_their_plans(node: &Database) {
    let session = node.session();
    session.set("fulmar.small_query_rows", "1000").unwrap();
    for _ in 0..4 {
        for (below, sum, is_large) in [(100, "4950", false), (2000, "1999000", true)] {
            let before = metric(node, "cluster_scans");
            assert_eq!(
                run(&session, &format!("SELECT sum(n) FROM t WHERE n < {below}")).await,
                sum
            );
            assert_eq!(metric(node, "cluster_scans") > before, is_large);
        }
    }
    assert_eq!(run(&session, TOTALS).await, RIGHT_TOTALS);
}

async fn a_query_keeps_its_version(spread: &Session, writer: &Session) {
    let right = run(writer, TOTALS).await;
    let begun = spread.sql(TOTALS).await;
    for sql in ["DELETE FROM t WHERE n % 2 = 0", "OPTIMIZE TABLE t", "INSERT INTO t (n) VALUES (1)"]
    {
        run(writer, sql).await;
    }
    assert_eq!(run(spread, TOTALS).await, run(writer, TOTALS).await);
    assert_eq!(answer(begun).await.unwrap(), right);
}

async fn errors_are_not_retried(node: &Database, spread: &Session, writer: &Session) {
    for (sql, cause) in [
        ("SELECT sum(1 / (n - 777)) FROM t", Cause::DivisionByZero),
        ("SELECT max(n * 9223372036854775807) FROM t WHERE n % 3000 = 777", Cause::OutOfRange),
        ("SELECT max(kind::INT) FROM t WHERE kind = 'k1'", Cause::BadValue),
    ] {
        let error = answer(spread.sql(sql).await).await.unwrap_err();
        let usual = answer(writer.sql(sql).await).await.unwrap_err();
        assert_eq!((error.cause(), error.to_string()), (cause, usual.to_string()));
    }
    assert_eq!(metric(node, "cluster_retries"), 0);
}

async fn some_scans_stay(node: &Database, spread: &Session, cluster: &Cluster) {
    let file = cluster.folder.path().join("copy.parquet");
    let file = file.to_str().unwrap();
    run(spread, &format!("COPY (SELECT n FROM t WHERE n BETWEEN 1001 AND 1005) TO '{file}'")).await;
    let before = metric(node, "cluster_scans");
    assert_eq!(run(spread, &format!("SELECT sum(n) FROM '{file}'")).await, "3009");
    run(spread, "BEGIN").await;
    run(spread, "INSERT INTO t (n) VALUES (-5)").await;
    assert_eq!(run(spread, "SELECT min(n) FROM t").await, "-5");
    run(spread, "ROLLBACK").await;
    assert_eq!(metric(node, "cluster_scans"), before);
}
