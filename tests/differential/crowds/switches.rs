//! Wherever the rows are, each part of sharing runs when it is on, does not when it is off, and
//! changes no answer.

use fulmar::{Database, Session};

use super::{Answer, answer, at_once, counted, difference};
use crate::differential::run;
use crate::differential::shortcuts::leisurely;

/// More than one window.
const ROWS: &str = "
    SELECT value AS n, value * 7919 % 1009 AS amount, 'city ' || (value * 31 % 11) AS city,
           CASE WHEN value % 7 > 0 THEN value * 13 % 5 END AS band,
           CASE WHEN value % 3 > 0 THEN value * 17 % 401 / 4.0 END AS weight
    FROM range(40000)";

/// A switch to turn off, and which counters then show.
const CASES: [(Option<&str>, [bool; 3]); 4] = [
    (None, [true; 3]),
    (Some("pooled_aggregation"), [true, true, false]),
    (Some("query_index"), [true, false, true]),
    (Some("shared_scans"), [false; 3]),
];

fn crowd() -> Vec<String> {
    let totals = (0..5).map(|n| {
        format!(
            "SELECT band, count(*), sum(amount), avg(weight), var(weight), min(n), max(city) FROM t
             WHERE city = 'city {n}' AND amount > {} GROUP BY 1",
            n * 150
        )
    });
    let rows = (0..3).map(|n| format!("SELECT n, weight FROM t WHERE amount = {n} AND band < 3"));
    totals.chain(rows).collect()
}

async fn check(database: &Database, place: &str, is_cached: bool) {
    let (crowd, alone) = (crowd(), database.session());
    let explained = Vec::from_iter(crowd[3..7].iter().map(|sql| format!("EXPLAIN ANALYZE {sql}")));
    alone.set("fulmar.shared_scans", "false").unwrap();
    alone.set("fulmar.column_cache", &is_cached.to_string()).unwrap();
    let mut expected: Vec<Answer> = Vec::new();
    for sql in &crowd {
        expected.push(answer(&alone, sql).await);
    }
    assert!(expected.iter().all(|rows| rows.as_ref().is_ok_and(|rows| !rows.is_empty())));
    for (switch, counters) in CASES {
        let session = sharing(database, is_cached, switch);
        for (at, found) in at_once(&session, &crowd).await.iter().enumerate() {
            let differs = difference(found, &expected[at]);
            assert_eq!(differs, None, "{place}, without {switch:?}: {}", crowd[at]);
        }
        let plans = at_once(&session, &explained).await;
        assert_eq!(counted(&plans), counters, "{place}, without {switch:?}: {plans:?}");
    }
}

fn sharing(database: &Database, is_cached: bool, switch: Option<&str>) -> Session {
    let session = database.session();
    crate::force_sharing(&session);
    session.set("fulmar.column_cache", &is_cached.to_string()).unwrap();
    if let Some(switch) = switch {
        session.set(&format!("fulmar.{switch}"), "false").unwrap();
    }
    session
}

#[tokio::test]
async fn each_one_runs_and_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open_with(folder.path(), leisurely()).await.unwrap();
    let session = database.session();
    run(&session, &format!("CREATE TABLE t AS {ROWS} LIMIT 0")).await;
    run(&session, &format!("INSERT INTO t {ROWS}")).await;
    check(&database, "a memtable", true).await;
    run(&session, "CHECKPOINT").await;
    run(&session, "DELETE FROM t WHERE n % 97 = 3 OR n BETWEEN 32000 AND 34000").await;
    check(&database, "a streamed file", false).await;
    check(&database, "a cached file", true).await;
    database.close().await.unwrap();
}
