//! `DELETE` and `UPDATE` beside other sessions. What one session can show is in `tests/slt`.

use std::time::Duration;

use arrow::datatypes::DataType;
use fulmar_database::{
    Cause, Command, Database, ErrorKind, Options, Outcome, Prepared, ScalarValue, Session,
};
use futures::future::try_join_all;

use super::{assert_forbidden, plan_hits, refusal, run};
use crate::Fixture;

const ROWS: &str = "SELECT id, n FROM t ORDER BY id";

/// Rows 1 and 2 are in a file, and 3 and 4 in the memtable.
async fn with_table(options: Options) -> Fixture {
    let db = Fixture::with(options).await;
    db.run("CREATE TABLE t (id INT, n BIGINT) WITH (sort_by = 'id DESC')").await;
    run(&db.session, "INSERT INTO t VALUES (1, 0), (2, 0); CHECKPOINT").await;
    db.run("INSERT INTO t VALUES (3, 0), (4, 0)").await;
    db
}

async fn assert_conflict(session: &Session, case: &str) {
    let error = refusal(session, "COMMIT").await;
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Unavailable, Cause::Conflict), "{case}");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_changes_to_the_same_row_conflict() {
    let moves = ["SELECT 1", "CHECKPOINT", "INSERT INTO t VALUES (0, 0); OPTIMIZE TABLE t"];
    for level in ["READ COMMITTED", "REPEATABLE READ"] {
        for (before, after) in [(0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 2)] {
            let (db, before, after) =
                (with_table(Options::default()).await, moves[before], moves[after]);
            let [first, second, third] = [(); 3].map(|()| db.database.session());
            for (session, ids) in [(&first, "1, 3"), (&second, "1"), (&third, "3")] {
                let update = format!("UPDATE t SET n = n + 1 WHERE id IN ({ids})");
                run(session, &format!("BEGIN ISOLATION LEVEL {level}; {update}")).await;
            }
            run(&db.session, &format!("{before}; UPDATE t SET n = 5 WHERE id IN (2, 4)")).await;
            run(&first, "COMMIT").await;
            run(&db.session, after).await;
            assert_conflict(&second, after).await;
            assert_conflict(&third, after).await;
            assert_eq!(db.run("SELECT n FROM t WHERE id > 0 ORDER BY id").await, "1; 5; 1; 5");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_level_sees_what_it_promises() {
    let db = with_table(Options::default()).await;
    let other = db.database.session();
    run(&other, "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT * FROM t").await;
    db.run("UPDATE t SET n = 1").await;
    run(&other, "UPDATE t SET n = n + 1 WHERE id = 1; COMMIT").await;

    run(&other, "BEGIN; SELECT * FROM t").await;
    run(&db.session, "DELETE FROM t WHERE id = 2; OPTIMIZE TABLE t").await;
    assert_eq!(run(&other, ROWS).await, "1 2; 2 1; 3 1; 4 1");
    run(&other, "DELETE FROM t WHERE id = 3; COMMIT").await;

    run(&other, "BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE t SET n = 3 WHERE id = 1").await;
    db.run("OPTIMIZE TABLE t").await;
    run(&other, "COMMIT; BEGIN ISOLATION LEVEL SERIALIZABLE; DELETE FROM t WHERE id = 1").await;
    db.run("DELETE FROM t WHERE id = 4").await;
    assert_conflict(&other, "serializable").await;

    run(&other, "BEGIN; UPDATE t SET n = 9").await;
    assert_eq!(db.run(ROWS).await, "1 3");
    db.run("TRUNCATE t").await;
    assert_conflict(&other, "truncated").await;
    assert_eq!(db.run(ROWS).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_does_not_fill_a_new_column_from_a_dropped_one() {
    let db = with_table(Options::default()).await;
    let other = db.database.session();
    run(&other, "BEGIN; UPDATE t SET id = 9 WHERE id = 1").await;
    run(&db.session, "ALTER TABLE t DROP COLUMN n; ALTER TABLE t ADD COLUMN n BIGINT").await;
    run(&other, "COMMIT").await;
    assert_eq!(db.run("SELECT count(*), count(n), max(id) FROM t").await, "4 0 9");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_updates_amid_upkeep_are_neither_lost_nor_refused() {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_millis(2);
    options.upkeep.flush_age = Duration::ZERO;
    let db = with_table(options).await;
    let scripts = [
        "UPDATE t SET n = n + 1 WHERE id > 0",
        "UPDATE t SET n = n + 1 WHERE id > 0",
        "UPDATE t SET n = n + 100 WHERE id = 1",
        "UPDATE t SET n = n + 100 WHERE id IN (1, 4)",
        "INSERT INTO t VALUES (0, 0), (-1, 0); DELETE FROM t WHERE id = 0",
        "OPTIMIZE TABLE t",
    ];
    let writers = scripts.map(|script| {
        let session = db.database.session();
        tokio::spawn(async move {
            for _ in 0..20 {
                run(&session, script).await;
                assert_eq!(run(&session, "SELECT count(*) FROM t WHERE id > 0").await, "4");
            }
        })
    });
    try_join_all(writers).await.unwrap();
    let totals = db.run("SELECT id, count(*), sum(n) FROM t GROUP BY id ORDER BY id").await;
    assert_eq!(totals, "-1 20 0; 1 1 4040; 2 1 40; 3 1 40; 4 1 2040");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_update_is_one_record_of_files_that_readers_and_later_runs_see() {
    let mut options = Options::default();
    options.write.logged_bytes_max = 1000;
    // Background jobs would add records of their own.
    options.upkeep.interval = Duration::from_secs(3600);
    let db = with_table(options).await;
    let open = async || Database::open(db.folder.path().join("db")).await.unwrap();
    let follower = open().await;
    let totals = "SELECT count(*), sum(n) FROM t";
    run(
        &db.session,
        "BEGIN; INSERT INTO t SELECT value, 0 FROM generate_series(5, 20000); \
         DELETE FROM t WHERE id % 4 = 0; UPDATE t SET n = 1 WHERE id % 4 = 1; COMMIT",
    )
    .await;
    assert_eq!(run(&follower.session(), totals).await, "15000 5000");
    let version = db.metric("version");
    let update = db.session.sql("UPDATE t SET n = n + 1 WHERE id % 4 < 3").await.unwrap();
    assert_eq!((update.command(), update.outcome()), (Command::Update, Outcome::Count(10_000)));
    assert_eq!(db.metric("version"), version + 1.0);
    assert_eq!(db.run("SELECT memtable_rows FROM system.tables").await, "1");
    assert_eq!(refusal(&follower.session(), "DELETE FROM t").await.kind(), ErrorKind::Locked);
    db.database.close().await.unwrap();
    assert_eq!(run(&open().await.session(), totals).await, "15000 15000");
    let after = run(&follower.session(), &format!("DELETE FROM t WHERE id = 3; {totals}")).await;
    assert_eq!(after, "14999 15000");
}

#[tokio::test(flavor = "multi_thread")]
async fn kept_plans_outlive_deletes() {
    let db = with_table(Options::default()).await;
    for _ in 0..3 {
        assert_eq!(db.run("SELECT count(*) FROM t").await, "4");
    }
    for id in 1..=4 {
        let hits = plan_hits(&db.session).await;
        db.run(&format!("DELETE FROM t WHERE id = {id}")).await;
        assert_eq!(db.run("SELECT count(*) FROM t").await, (4 - id).to_string());
        assert_eq!(plan_hits(&db.session).await, hits + 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_take_the_types_of_their_columns() {
    let db = with_table(Options::default()).await;
    let update = Prepared::new("UPDATE t SET n = $1 WHERE id = $2").unwrap();
    let told = db.session.describe(&update, &[]).await.unwrap();
    assert_eq!(told.parameters, [DataType::Int64, DataType::Int32]);
    assert!(told.schema.fields().is_empty());
    let values = vec![ScalarValue::Null, ScalarValue::from(3)];
    assert_eq!(db.session.execute(&update, values).await.unwrap().outcome(), Outcome::Count(1));
    db.session.sql_with("DELETE FROM t WHERE id < ?", vec![ScalarValue::from(3)]).await.unwrap();
    assert_eq!(db.run(ROWS).await, "3 NULL; 4 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn changing_rows_takes_the_rights_to_write_and_to_read() {
    let db = with_table(Options::default()).await;
    db.run("CREATE TABLE secret AS SELECT 1 AS id").await;
    let (reader, writer) = (db.enrol("reader", "").await, db.enrol("writer", "").await);
    run(&db.session, "GRANT READ ON t TO reader; GRANT WRITE ON t TO writer").await;
    for session in [&reader, &writer] {
        assert_forbidden(session, "DELETE FROM t").await;
        assert_forbidden(session, "UPDATE t SET n = 1").await;
    }
    db.run("GRANT READ ON t TO writer").await;
    assert_forbidden(&writer, "DELETE FROM t USING secret").await;
    assert_forbidden(&writer, "UPDATE t SET n = (SELECT max(id) FROM secret)").await;
    run(&writer, "DELETE FROM t WHERE id > 1; UPDATE t SET n = 8").await;
    assert_eq!(db.run(ROWS).await, "1 8");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_keeps_its_rights_under_a_new_name() {
    let db = Fixture::new().await;
    let (ada, bob) = (db.enrol("ada", "").await, db.enrol("bob", "").await);
    run(
        &db.session,
        "CREATE TABLE t (n INT); GRANT ALL ON t TO ada; GRANT READ, WRITE ON t TO bob",
    )
    .await;
    assert_forbidden(&bob, "ALTER TABLE t ALTER n TYPE TEXT").await;
    run(&ada, "ALTER TABLE t ALTER n TYPE TEXT").await;
    // A name that is free may be one that a view or another user expects.
    assert_forbidden(&ada, "ALTER TABLE t RENAME TO u").await;
    run(&db.session, "ALTER TABLE t RENAME TO u; CREATE TABLE t (n INT)").await;
    assert_eq!(run(&bob, "INSERT INTO u VALUES ('a'); FROM u").await, "a");
    assert_forbidden(&bob, "FROM t").await;
}
