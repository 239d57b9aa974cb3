//! Writes and upkeep that meet a change of type, in a forced order.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use fulmar_database::{Cause, ErrorKind, Result, Session};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, poll, stream};

use super::{by_hand, check, files_on_disk, reopened, run_all};
use crate::{Fixture, answer};

/// Enough that the first round lets writes go on.
const TEXTS: &str = "CREATE TABLE t (id BIGINT, n TEXT) WITH (sort_by = 'id') AS
                     SELECT value, CAST(value % 100 AS TEXT) FROM range(80000); CHECKPOINT";
const TO_INT: &str = "ALTER TABLE t ALTER n TYPE INT";
const TYPE: &str = "SELECT arrow_typeof(n) FROM t LIMIT 1";
const JOB: &str = "SELECT state FROM system.compactions WHERE kind = 'alter'";

/// Runs a statement until its job has chosen its files. It stands still until it is awaited.
async fn stalled<'a>(
    fixture: &Fixture,
    session: &'a Session,
    sql: &'a str,
) -> BoxFuture<'a, Result<String>> {
    let mut statement = async move { answer(session.sql(sql).await).await }.boxed();
    let running =
        "SELECT count(*) FROM system.compactions WHERE state = 'running' AND input_rows > 0";
    while fixture.run(running).await == "0" {
        assert!(poll!(&mut statement).is_pending(), "{sql} has ended");
    }
    statement
}

async fn with_texts() -> Fixture {
    let fixture = Fixture::with(by_hand()).await;
    run_all(&fixture, TEXTS).await;
    fixture
}

/// Inserts the numbers below 1,000, and runs `sql` after they have been taken but before they commit.
async fn insert_around(fixture: &Fixture, sql: &'static str) -> Result<u64> {
    let numbers = Int32Array::from_iter((0..1000).map(|n| (n > 0).then_some(n)));
    let batch = RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef)]).unwrap();
    let (schema, none, session) = (batch.schema(), batch.slice(0, 0), fixture.database.session());
    let overtake = async move { session.sql(sql).await.map(|_| Ok(none)).unwrap() };
    let rows = stream::iter([Ok(batch)]).chain(stream::once(overtake));
    fixture.database.insert_stream("t", Box::pin(RecordBatchStreamAdapter::new(schema, rows))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_overtaken_gets_what_the_older_rows_got() {
    let cases = [
        ("ALTER TABLE t ALTER n TYPE DECIMAL(12, 2)", "n > 997", Ok("998.00; 999.00")),
        ("ALTER TABLE t ALTER n TYPE INT USING n * 100", "n > 99700", Ok("99800; 99900")),
        (
            "ALTER TABLE t ALTER n TYPE TEXT USING n || '!'",
            "n LIKE '99_!' AND n > '998'",
            Ok("998!; 999!"),
        ),
        ("ALTER TABLE t ALTER n TYPE TINYINT", "true", Err("the value `128` does not fit")),
        ("ALTER TABLE t ALTER n SET NOT NULL", "true", Err("the column is NOT NULL")),
    ];
    // Through the log, and straight into files.
    for logged_bytes_max in [1 << 20, 0] {
        for (sql, filter, wanted) in cases {
            let mut options = by_hand();
            options.write.logged_bytes_max = logged_bytes_max;
            let fixture = Fixture::with(options.clone()).await;
            fixture.run("CREATE TABLE t (n INT)").await;
            match (insert_around(&fixture, sql).await, wanted) {
                (Ok(1000), Ok(_)) => {}
                (Err(error), Err(part)) if error.to_string().contains(part) => {}
                other => panic!("{sql}: {other:?}"),
            }
            let fixture = reopened(fixture, options).await;
            check(
                &fixture,
                &format!("SELECT n FROM t WHERE {filter} ORDER BY n"),
                wanted.unwrap_or(""),
            )
            .await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_follows_the_changes_that_overtake_it() {
    let cases = [
        ("ALTER n TYPE DECIMAL(12, 2)", "1 11.00; 2 2.00; 3 3.00"),
        ("DROP id, ADD id INT DEFAULT 9, RENAME n TO m", "2 9; 3 9; 11 9"),
        ("ALTER n SET NOT NULL", "1 11; 2 2; 3 3"),
    ];
    for (change, wanted) in cases {
        let fixture = Fixture::with(by_hand()).await;
        let script = "CREATE TABLE t (id INT, n INT) AS VALUES (1, 1), (2, 2); BEGIN;
                      UPDATE t SET n = n + 10 WHERE id = 1; INSERT INTO t VALUES (3, 3)";
        run_all(&fixture, script).await;
        fixture.database.session().sql(&format!("ALTER TABLE t {change}")).await.unwrap();
        fixture.run("COMMIT").await;
        check(&fixture, "SELECT * FROM t ORDER BY 1", wanted).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_keeps_its_inserts_through_a_copy_but_not_its_updates() {
    let fixture = Fixture::with(by_hand()).await;
    let (other, double) =
        (fixture.database.session(), "ALTER TABLE t ALTER n TYPE INT USING n * 2");
    run_all(&fixture, "CREATE TABLE t (n INT) AS VALUES (1); BEGIN; INSERT INTO t VALUES (5)")
        .await;
    other.sql(double).await.unwrap();
    run_all(&fixture, "COMMIT; BEGIN; UPDATE t SET n = n + 1").await;
    other.sql(double).await.unwrap();
    assert_eq!(fixture.refusal("COMMIT").await.cause(), Cause::Conflict);
    check(&fixture, "SELECT n FROM t ORDER BY n", "4; 20").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_or_a_merge_that_began_before_a_widening_lands_in_the_new_type() {
    let widen = "ALTER TABLE t ALTER n TYPE DECIMAL(12, 2)";
    for is_merge in [false, true] {
        let fixture = Fixture::with(by_hand()).await;
        let session = fixture.database.session();
        fixture.run("CREATE TABLE t (n INT) WITH (sort_by = 'n') AS FROM range(500, 600)").await;
        let chore = if is_merge {
            run_all(&fixture, "CHECKPOINT; INSERT INTO t VALUES (550); CHECKPOINT").await;
            stalled(&fixture, &session, "OPTIMIZE TABLE t").await
        } else {
            fixture.run("INSERT INTO t VALUES (550)").await;
            let mut flush = async { answer(session.sql("CHECKPOINT").await).await }.boxed();
            assert!(poll!(&mut flush).is_pending());
            flush
        };
        fixture.run(widen).await;
        chore.await.unwrap();
        let path = fixture.run("SELECT path FROM system.files").await;
        assert_eq!(fixture.run(&format!("SELECT max(n) FROM '{path}'")).await, "599");
        check(&fixture, "SELECT n FROM t WHERE n = 550", "550.00; 550.00").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_takes_in_all_that_happens_meanwhile() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    let alter = stalled(&fixture, &session, TO_INT).await;
    let meanwhile = "DELETE FROM t WHERE id >= 3; UPDATE t SET n = '77' WHERE id = 1; CHECKPOINT;
                     INSERT INTO t VALUES (-1, '5'), (-2, 'never mind'); DELETE FROM t WHERE id = -2;
                     ALTER TABLE t ADD s TEXT DEFAULT 'x'; INSERT INTO t VALUES (-3, '6', 'y')";
    run_all(&fixture, meanwhile).await;
    assert_eq!(fixture.run(TYPE).await, "Utf8View");
    alter.await.unwrap();
    let job = "SELECT state, input_rows >= 80000, output_rows >= 80000 FROM system.compactions";
    assert_eq!(fixture.run(job).await, "done true true");
    let fixture = reopened(fixture, by_hand()).await;
    let wanted = "-3 7 y; -1 6 x; 0 1 x; 1 78 x; 2 3 x";
    check(&fixture, "SELECT id, n + 1, s FROM t ORDER BY id", wanted).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_brings_back_no_truncated_row_and_ends_with_its_table() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    let alter = stalled(&fixture, &session, TO_INT).await;
    run_all(&fixture, "TRUNCATE t; INSERT INTO t VALUES (1, '2')").await;
    alter.await.unwrap();
    check(&fixture, "SELECT id, n + 1 FROM t", "1 3").await;

    run_all(&fixture, &format!("DROP TABLE t; {TEXTS}")).await;
    let alter = stalled(&fixture, &session, TO_INT).await;
    fixture.run("DROP TABLE t").await;
    assert_eq!(alter.await.unwrap_err().cause(), Cause::NoSuchTable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_value_that_does_not_convert_fails_the_change_and_loses_nothing() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    let alter = stalled(&fixture, &session, TO_INT).await;
    fixture.run("INSERT INTO t VALUES (-1, 'many')").await;
    let error = alter.await.unwrap_err();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Invalid, Cause::BadValue));
    assert!(["`many`", "USING"].iter().all(|part| error.to_string().contains(part)), "{error}");
    assert_eq!(fixture.run(JOB).await, "failed");
    check(&fixture, "SELECT count(*), max(n) FROM t", "80001 many").await;
    assert_eq!(fixture.run("SELECT count(*) FROM system.files").await, "2");
    assert_eq!(files_on_disk(&fixture), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_null_that_comes_meanwhile_fails_set_not_null() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    // A deleted null has the file copied.
    let script = "INSERT INTO t VALUES (-1, NULL); OPTIMIZE TABLE t; DELETE FROM t WHERE id = -1";
    run_all(&fixture, script).await;
    let alter = stalled(&fixture, &session, "ALTER TABLE t ALTER n SET NOT NULL").await;
    fixture.run("INSERT INTO t VALUES (-2, NULL)").await;
    assert_eq!(alter.await.unwrap_err().cause(), Cause::NotNull);
    check(&fixture, "SELECT id FROM t WHERE n IS NULL", "-2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_is_cancelled_or_dropped_leaves_the_table_as_it_was() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    let alter = stalled(&fixture, &session, TO_INT).await;
    let id = fixture.run(&crate::cancelling::listing("query_id", &session, "running")).await;
    fixture.run(&format!("KILL QUERY {id}")).await;
    assert_eq!(alter.await.unwrap_err().kind(), ErrorKind::Cancelled);
    drop(stalled(&fixture, &session, TO_INT).await);
    assert_eq!(fixture.run(JOB).await, "failed; abandoned");
    assert_eq!((fixture.run(TYPE).await.as_str(), files_on_disk(&fixture)), ("Utf8View", 1));
    run_all(&fixture, &format!("INSERT INTO t VALUES (-1, '1'); {TO_INT}")).await;
    check(&fixture, "SELECT sum(n) FROM t", "3960001").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_is_renamed_before_it_can_be_dropped_keeps_its_values() {
    let fixture = with_texts().await;
    fixture.run("ALTER TABLE t RESET (sort_by)").await;
    let session = fixture.database.session();
    let mut alter =
        stalled(&fixture, &session, "ALTER TABLE t ALTER n TYPE INT, DROP IF EXISTS id").await;
    let written =
        "SELECT count(*) FROM system.compactions WHERE kind = 'alter' AND output_rows > 0";
    // This leaves it work for a second round.
    fixture.run("INSERT INTO t VALUES (-1, '1')").await;
    while fixture.run(written).await == "0" {
        assert!(poll!(&mut alter).is_pending());
    }
    fixture.run("ALTER TABLE t RENAME id TO kept").await;
    alter.await.unwrap();
    check(&fixture, "SELECT count(kept), max(kept), max(n + 1) FROM t", "80001 79999 100").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_is_made_meanwhile_must_be_able_to_follow() {
    let fixture = with_texts().await;
    let session = fixture.database.session();
    let alter = stalled(&fixture, &session, "ALTER TABLE t ALTER id TYPE TEXT").await;
    fixture.run("CREATE MATERIALIZED VIEW v AS SELECT n, sum(id) AS ids FROM t GROUP BY n").await;
    let error = alter.await.unwrap_err();
    assert!(error.to_string().contains("`v` would no longer work"), "{error}");
    check(&fixture, "SELECT ids FROM v WHERE n = '0'", "31960000").await;
}
