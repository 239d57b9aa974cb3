//! Transactions that overlap. What one session can show is in `tests/slt/transactions.slt`.

use std::time::Duration;

use fulmar_database::{Cause, Database, ErrorKind, Options, Prepared, TransactionStatus};
use futures::{FutureExt, stream};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{assert_forbidden, plan_hits, refusal, row, run};
use crate::Fixture;

const TABLES: &str =
    "CREATE TABLE a (n BIGINT); CREATE TABLE b (n BIGINT); INSERT INTO a VALUES (1)";

async fn with_tables(logged_bytes_max: usize) -> Fixture {
    let mut options = Options::default();
    options.write.logged_bytes_max = logged_bytes_max;
    let db = Fixture::with(options).await;
    run(&db.session, TABLES).await;
    db
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_reads_one_snapshot_by_any_kind_of_plan() {
    let db = with_tables(1 << 20).await;
    let (one, other) = (&db.session, db.database.session());
    let queries = [
        "SELECT sum(n) FROM a",
        "SELECT sum(n) FROM a WHERE n > 0",
        "SELECT (SELECT sum(n) FROM a)",
        "SELECT sum(x.n) FROM a x JOIN a y USING (n)",
        "SELECT sum(n) FROM a WHERE n IN (SELECT n FROM a ORDER BY n LIMIT 5)",
        "WITH RECURSIVE r AS (SELECT 0 AS n UNION ALL SELECT a.n FROM r JOIN a ON a.n = r.n + 1) \
         SELECT sum(n) FROM r",
    ];
    let check = async |session, sum: &str| {
        for sql in queries.iter().cycle().take(4 * queries.len()) {
            assert_eq!(run(session, sql).await, sum, "{sql}");
        }
    };
    run(one, "BEGIN; SELECT 1").await;
    run(&other, "INSERT INTO a VALUES (2); OPTIMIZE TABLE a").await;
    let before = plan_hits(one).await;
    check(one, "1").await;
    assert!(plan_hits(one).await > before);
    run(one, "INSERT INTO a VALUES (2), (3)").await;
    check(one, "6").await;
    check(&other, "3").await;
    run(one, "CREATE OR REPLACE TABLE a AS SELECT n FROM a WHERE n = 1").await;
    check(one, "1").await;
    check(&other, "3").await;
    run(one, "ROLLBACK; BEGIN; SELECT 1").await;
    run(&other, "DROP TABLE a").await;
    check(one, "3").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn its_writes_are_one_record() {
    for logged_bytes_max in [1 << 20, 100] {
        let db = with_tables(logged_bytes_max).await;
        let (one, other) = (&db.session, db.database.session());
        let totals = "SELECT (SELECT sum(n) FROM a), (SELECT sum(n) FROM b)";
        run(one, "BEGIN; INSERT INTO a SELECT * FROM generate_series(2, 100)").await;
        for n in 1..=30 {
            one.insert_stream("b", stream::iter([Ok(row(n))])).await.unwrap();
        }
        assert_eq!(run(&other, totals).await, "1 NULL");
        let spilled = "SELECT count(*) > 0 FROM system.files WHERE table_name = 'b'";
        assert_eq!(run(one, spilled).await, (logged_bytes_max == 100).to_string());
        run(one, "COMMIT").await;
        assert_eq!(run(&other, totals).await, "5050 465");
        if logged_bytes_max == 100 {
            // The row that was there before has a file of its own.
            let versions = "SELECT count(DISTINCT last_version) FROM system.files \
                            WHERE table_name = 'b' OR rows > 1";
            assert_eq!(run(&other, versions).await, "1");
        }
        let follower = Database::open(db.folder.path().join("db")).await.unwrap();
        assert_eq!(run(&follower.session(), totals).await, "5050 465");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_session_rolls_back_and_removes_its_files() {
    let db = with_tables(100).await;
    let session = db.database.session();
    run(&session, "BEGIN; INSERT INTO b SELECT * FROM generate_series(1, 1000)").await;
    let path = run(&session, "SELECT min(path) FROM system.files WHERE table_name = 'b'").await;
    assert!(std::fs::exists(&path).unwrap());
    drop(session);
    while std::fs::exists(&path).unwrap() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    assert_eq!(db.run("SELECT count(*) FROM b").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overtaken_transaction_can_be_run_again() {
    let serializable =
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO b SELECT * FROM a";
    let moved = "INSERT INTO b SELECT * FROM a; TRUNCATE a";
    // One's statements, the other's, and whether they conflict.
    let cases = [
        ("INSERT INTO a VALUES (2)", "INSERT INTO a VALUES (3)", false),
        ("INSERT INTO a VALUES (2)", "DROP TABLE a", true),
        ("INSERT INTO a VALUES (2)", "CREATE OR REPLACE TABLE a (n BIGINT)", true),
        ("CREATE TABLE c (n INT)", "CREATE VIEW c AS SELECT 1", true),
        ("CREATE USER ann", "CREATE USER ann", true),
        ("TRUNCATE a", "INSERT INTO a VALUES (3)", false),
        (moved, "INSERT INTO a VALUES (3)", true),
        (moved, "OPTIMIZE TABLE a", false),
        ("CREATE OR REPLACE TABLE a AS FROM a", "INSERT INTO a VALUES (3)", true),
        ("INSERT INTO b SELECT * FROM a", "TRUNCATE a", false),
        (serializable, "TRUNCATE a", true),
        (serializable, "INSERT INTO b VALUES (3)", false),
    ];
    for (first, second, conflicts) in cases {
        let db = with_tables(1 << 20).await;
        run(&db.session, &format!("BEGIN; {first}; INSERT INTO b VALUES (99)")).await;
        run(&db.database.session(), second).await;
        let error = db.try_run("COMMIT").await.err().map(|error| (error.kind(), error.cause()));
        let expected = conflicts.then_some((ErrorKind::Unavailable, Cause::Conflict));
        assert_eq!(error, expected, "{first} / {second}");
        assert_eq!(db.session.transaction_status(), TransactionStatus::Idle);
        let kept = db.run("SELECT count(*) = 1 FROM b WHERE n = 99").await;
        assert_eq!(kept, (!conflicts).to_string(), "{first} / {second}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn read_committed_sees_each_new_commit() {
    let db = with_tables(1 << 20).await;
    run(&db.session, "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT * FROM a").await;
    run(&db.database.session(), "INSERT INTO a VALUES (2)").await;
    assert_eq!(db.run("SELECT sum(n) FROM a").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn read_committed_removes_no_row_that_came_after_it_read_the_table() {
    for (read_first, conflicts) in [("a", true), ("b", false)] {
        let db = with_tables(1 << 20).await;
        run(&db.session, &format!("BEGIN ISOLATION LEVEL READ COMMITTED; FROM {read_first}")).await;
        run(&db.database.session(), "INSERT INTO a VALUES (2)").await;
        run(&db.session, "FROM a; TRUNCATE a").await;
        let cause = db.try_run("COMMIT").await.err().map(|error| error.cause());
        assert_eq!(cause, conflicts.then_some(Cause::Conflict), "{read_first}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_statement_that_replaces_what_it_read_loses_no_new_row() {
    for (source, conflicts) in [("a", true), ("v", true), ("b", false)] {
        let db = with_tables(1 << 20).await;
        db.run("CREATE VIEW v AS FROM a").await;
        let sql = format!(
            "CREATE OR REPLACE TABLE a AS FROM {source} UNION ALL SELECT max(value) FROM range(3000000)"
        );
        let mut replacing = Box::pin(db.try_run(&sql));
        assert!(replacing.as_mut().now_or_never().is_none());
        run(&db.database.session(), "INSERT INTO a VALUES (2)").await;
        let cause = replacing.await.err().map(|error| error.cause());
        assert_eq!(cause, conflicts.then_some(Cause::Conflict), "{source}");
        assert_eq!(db.run("SELECT sum(n) = 3 FROM a").await, conflicts.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_query_outlasts_its_table() {
    let db = with_tables(1 << 20).await;
    let sql = "SELECT sum(n) FROM a WHERE n < (SELECT max(value) FROM range(3000000))";
    let unread = db.session.sql(sql).await;
    db.run("CREATE OR REPLACE TABLE a AS SELECT 5 AS n").await;
    assert_eq!(crate::answer(unread).await.unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_failure_fails_the_transaction() {
    let db = with_tables(1 << 20).await;
    let session = &db.session;
    for failure in 0..5 {
        run(session, "BEGIN; INSERT INTO b VALUES (1)").await;
        assert_eq!(session.transaction_status(), TransactionStatus::Open);
        match failure {
            0 => drop(refusal(session, "SELECT 'unended").await),
            1 => drop(refusal(session, "SELECT 1 / (n - 1) FROM a").await),
            2 => drop(session.insert_stream("none", stream::empty()).await),
            3 => assert!(session.insert_stream("b", stream::pending()).now_or_never().is_none()),
            _ => session.fail_transaction(),
        }
        assert_eq!(session.transaction_status(), TransactionStatus::Failed, "{failure}");
        assert_eq!(refusal(session, "SELECT 1").await.cause(), Cause::TransactionFailed);
        session.describe(&Prepared::new("ROLLBACK").unwrap(), &[]).await.unwrap();
        assert_eq!(refusal(session, "COMMIT").await.cause(), Cause::TransactionFailed);
        assert_eq!(db.run("SELECT count(*) FROM b").await, "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoke_reaches_into_an_open_transaction() {
    let db = with_tables(1 << 20).await;
    let ann = db.enrol("ann", "").await;
    run(&db.session, "GRANT READ ON a TO ann; GRANT WRITE ON b TO ann; GRANT CREATE TO ann").await;
    let own = "BEGIN; CREATE TABLE c AS FROM a; CREATE VIEW v AS FROM c; FROM v";
    assert_eq!(run(&ann, own).await, "1");
    let query = Prepared::new("FROM a").unwrap();
    ann.describe(&query, &[]).await.unwrap();
    db.run("REVOKE READ ON a FROM ann").await;
    assert_eq!(ann.describe(&query, &[]).await.unwrap_err().kind(), ErrorKind::Forbidden);
    assert_forbidden(&ann, "FROM a").await;

    run(&ann, "ROLLBACK; BEGIN; INSERT INTO b VALUES (1)").await;
    db.run("REVOKE WRITE ON b FROM ann").await;
    assert_forbidden(&ann, "COMMIT").await;
    assert_eq!(db.run("SELECT count(*) FROM b").await, "0");
    let script = "BEGIN; CREATE TABLE c (n INT); INSERT INTO c VALUES (7); COMMIT; FROM c";
    assert_eq!(run(&ann, script).await, "7");
}

/// Random statements, beside a list of each savepoint's sum.
#[tokio::test(flavor = "multi_thread")]
async fn savepoints_and_spills_keep_the_right_rows() {
    for seed in 0..3 {
        let (db, mut random) = (with_tables(200).await, StdRng::seed_from_u64(seed));
        let (mut committed, mut sum, mut saved) = (1, 1, Vec::new());
        db.run("BEGIN").await;
        for step in 0..120 {
            let (script, next) = match random.random_range(0..12) {
                0 => ("TRUNCATE a".to_owned(), 0),
                1 => ("CREATE OR REPLACE TABLE a AS FROM a".to_owned(), sum),
                2 | 3 => {
                    saved.push(sum);
                    (format!("SAVEPOINT s{}", saved.len()), sum)
                }
                4 if !saved.is_empty() => {
                    saved.truncate(random.random_range(1..=saved.len()));
                    (format!("ROLLBACK TO s{}", saved.len()), saved[saved.len() - 1])
                }
                5 => {
                    saved.clear();
                    let commits = random.random_bool(0.7);
                    committed = if commits { sum } else { committed };
                    (format!("{}; BEGIN", if commits { "COMMIT" } else { "ROLLBACK" }), committed)
                }
                _ => {
                    let rows: i64 = random.random_range(1..30);
                    let insert = format!("INSERT INTO a FROM generate_series(1, {rows})");
                    (insert, sum + rows * (rows + 1) / 2)
                }
            };
            sum = next;
            let total = "SELECT coalesce(sum(n), 0) FROM a";
            let seen = run(&db.session, &format!("{script}; {total}")).await;
            assert_eq!(seen, sum.to_string(), "seed {seed}, step {step}: {script}");
            assert_eq!(run(&db.database.session(), total).await, committed.to_string());
        }
    }
}
