//! Scans leave deleted rows out, and nothing fails on them.

use std::path::Path;

use fulmar::{Database, Session};

use super::run;
use super::shortcuts::{counts_any, leisurely};
use crate::text::rows_as_text;

/// Every 97th row has a zero divisor and a text that is no number, and no other row has.
const ROWS: &str = "
    SELECT value AS n, value / 9000 AS band, value % 97 AS divisor,
           CASE WHEN value % 97 = 0 THEN 'bad' ELSE CAST(value % 5 AS TEXT) END AS digit,
           CASE WHEN value % 97 = 0 THEN 1000000 ELSE value % 1000 END AS amount,
           [value % 3, value % 97 + 10] AS tags
    FROM range(20000)";

const QUERIES: [&str; 16] = [
    "SELECT count(*) FROM t",
    "SELECT count(*), sum(amount), min(divisor), max(amount), max(digit) FROM t",
    "SELECT band, count(*), sum(amount), min(divisor), max(amount) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT digit, count(*), max(amount), sum(n + amount) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT band, count(*) FILTER (WHERE 97 / divisor > 3) FROM t WHERE n > 99 GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FROM t WHERE 97 / divisor > 3",
    "SELECT sum(n) FROM t WHERE CAST(digit AS INT) = 2 AND n % 1000 < 9",
    "SELECT sum(97 / divisor), sum(CAST(digit AS INT)) FROM t",
    "SELECT band, sum(97 / divisor) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT CAST(digit AS INT) AS d, count(*) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT n, 97 / divisor FROM t WHERE n BETWEEN 9600 AND 9800 ORDER BY n",
    "SELECT n FROM t ORDER BY amount DESC, n LIMIT 3",
    "SELECT count(*) FROM (SELECT n FROM t LIMIT 19990)",
    "SELECT count(*) FROM t WHERE array_has(tags, 1)",
    "SELECT count(*) FROM t WHERE array_has(tags, 10)",
    "SELECT t.n FROM (VALUES (96), (97), (98)) v (n) JOIN t USING (n) ORDER BY 1",
];

const SWITCHES: [&str; 3] = ["encoded_filters", "scan_aggregation", "block_summaries"];

async fn answer(session: &Session, sql: &str) -> Vec<Vec<String>> {
    rows_as_text(&run(session, sql).await)
}

async fn fill(database: &Database, place: &str, folder: &Path) {
    let session = database.session();
    let file = folder.join("rows.parquet").display().to_string();
    run(&session, &format!("CREATE TABLE t AS {ROWS} LIMIT 0")).await;
    if place == "registered" {
        run(&session, &format!("COPY ({ROWS} ORDER BY 1) TO '{file}'")).await;
        run(&session, &format!("ALTER TABLE t ADD FILES '{file}'")).await;
    } else {
        run(&session, &format!("INSERT INTO t {ROWS} ORDER BY 1")).await;
    }
    if place == "file" {
        run(&session, "CHECKPOINT").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_query_sees_or_fails_on_them() {
    const DELETES: [&str; 2] = ["divisor = 0", "n BETWEEN 8000 AND 17000"];
    for place in ["memtable", "file", "registered"] {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open_with(folder.path().join("db"), leisurely()).await.unwrap();
        fill(&database, place, folder.path()).await;
        let (reference, mut kept) = (database.session(), String::from("true"));
        for condition in DELETES {
            kept = format!("{kept} AND NOT ({condition})");
            let copy = format!("CREATE OR REPLACE TABLE u AS SELECT * FROM ({ROWS}) WHERE {kept}");
            run(&reference, &copy).await;
            run(&reference, &format!("DELETE FROM t WHERE {condition}")).await;
            for sql in QUERIES {
                let on_copy = sql.replace("FROM t", "FROM u t").replace("JOIN t", "JOIN u t");
                let expected = answer(&reference, &on_copy).await;
                // The first run streams from Parquet, and the second fills the cache.
                let switches = SWITCHES.iter().filter(|_| place == "file").map(Some);
                for switch in [None; 2].into_iter().chain(switches) {
                    let session = database.session();
                    if let Some(switch) = switch {
                        run(&session, &format!("SET fulmar.{switch} = false")).await;
                    }
                    assert_eq!(answer(&session, sql).await, expected, "{place}, {switch:?}: {sql}");
                }
            }
            if place == "file" && condition == DELETES[0] {
                assert!(counts_any(&reference, "rows_deleted", QUERIES[1]).await);
                assert!(counts_any(&reference, "blocks_summarised", QUERIES[1]).await);
            }
        }
        database.close().await.unwrap();
    }
}
