//! Changes of a key that race other writes of it, flushes and compactions.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fulmar_database::{Cause, Session};
use futures::future::join_all;

use super::{Fixture, ROWS, small, with_table};
use crate::answer;

async fn run(session: &Session, script: &str) {
    for sql in script.split(';') {
        answer(session.sql(sql).await).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }
}

/// Each key has deltas in two files and in the memtable.
async fn with_deltas() -> Fixture {
    let fixture = with_table(small()).await;
    let insert = "INSERT INTO t VALUES (1, 1, 1), (2, 2, 2), (1, 1, 1)";
    run(&fixture.session, &[insert, "CHECKPOINT", insert, "CHECKPOINT", insert].join(";")).await;
    fixture
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_conflicts_just_with_writes_of_its_own_keys() {
    const READ_AND_UPSERT: &str = "SELECT * FROM t WHERE k = 1; INSERT INTO t VALUES (1, 0, 9)";
    const UPDATE: &str = "UPDATE t SET n = n * 10 WHERE k = 1";
    const DELETE: &str = "DELETE FROM t WHERE k = 1";
    const SAME: &str = "INSERT INTO t VALUES (1, 1, 5)";
    const OTHER: &str = "INSERT INTO t VALUES (2, 1, 5)";
    // What the transaction does, what happens meanwhile, whether it commits, and the rows then.
    let cases = [
        (READ_AND_UPSERT, SAME, false, "1 7 5; 2 6 2"),
        (READ_AND_UPSERT, DELETE, false, "2 6 2"),
        (READ_AND_UPSERT, UPDATE, false, "1 60 1; 2 6 2"),
        (READ_AND_UPSERT, OTHER, true, "1 6 9; 2 7 5"),
        ("INSERT INTO t VALUES (1, 1, 9)", SAME, true, "1 8 9; 2 6 2"),
        (UPDATE, SAME, false, "1 7 5; 2 6 2"),
        (UPDATE, DELETE, false, "2 6 2"),
        (UPDATE, "TRUNCATE t", false, ""),
        (UPDATE, OTHER, true, "1 60 1; 2 7 5"),
        (UPDATE, "DELETE FROM t WHERE k = 2", true, "1 60 1"),
        ("UPDATE t SET k = 2 WHERE k = 1", OTHER, false, "1 6 1; 2 7 5"),
        (DELETE, SAME, false, "1 7 5; 2 6 2"),
        (DELETE, DELETE, false, "2 6 2"),
        (DELETE, OTHER, true, "2 7 5"),
    ];
    for (own, meanwhile, commits, rows) in cases {
        for upkeep in ["SELECT 1", "OPTIMIZE TABLE t"] {
            let fixture = with_deltas().await;
            run(&fixture.session, &format!("BEGIN; {own}")).await;
            run(&fixture.database.session(), &format!("{meanwhile}; {upkeep}")).await;
            let outcome = fixture.try_run("COMMIT").await.map(drop).map_err(|error| error.cause());
            let case = format!("{own} beside {meanwhile} and {upkeep}");
            assert_eq!(outcome, if commits { Ok(()) } else { Err(Cause::Conflict) }, "{case}");
            assert_eq!(fixture.run(ROWS).await, rows, "{case}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_by_another_writer_is_not_missed() {
    let fixture = with_deltas().await;
    run(&fixture.session, "BEGIN; UPDATE t SET last = 9 WHERE k = 1").await;
    fixture.database.resign_as_writer().await.unwrap();
    let other = fulmar_database::Database::open(fixture.folder.path().join("db")).await.unwrap();
    run(&other.session(), "INSERT INTO t VALUES (1, 1, 5)").await;
    other.close().await.unwrap();
    let refusal = fixture.refusal("COMMIT").await;
    assert_eq!(refusal.cause(), Cause::Conflict);
    assert!(refusal.to_string().contains("the same keys of `t`"), "{refusal}");
    assert_eq!(fixture.run(ROWS).await, "1 7 5; 2 6 2");
}

/// Each update reads the sum and writes it back, so one that overlooked an insert would lose it.
#[tokio::test(flavor = "multi_thread")]
async fn updates_and_inserts_of_one_key_lose_nothing_and_starve_nothing() {
    const UPDATES: i64 = 6;
    let mut options = small();
    options.upkeep.interval = Duration::from_millis(2);
    options.upkeep.flush_age = Duration::from_millis(5);
    let fixture = with_table(options).await;
    fixture.run("INSERT INTO t VALUES (1, 0, 0)").await;
    let (is_done, database) = (&AtomicBool::new(false), &fixture.database);
    let inserts = join_all((0..3).map(|_| async move {
        let (session, mut count) = (database.session(), 0);
        while !is_done.load(SeqCst) {
            run(&session, "INSERT INTO t VALUES (1, 1, 0), (2, 1, 0)").await;
            count += 1;
        }
        count
    }));
    let updates = (0..2).map(|_| async move {
        let session = database.session();
        for _ in 0..UPDATES {
            let script = "UPDATE t SET n = n + 1000000 WHERE k = 1; DELETE FROM t WHERE k = 2";
            run(&session, script).await;
        }
    });
    let changes = async {
        join_all(updates).await;
        fixture.until("SELECT files > 0 FROM system.tables", "true").await;
        is_done.store(true, SeqCst);
    };
    let (counts, ()): (Vec<i64>, ()) = tokio::join!(inserts, changes);
    let wanted = counts.iter().sum::<i64>() + 2 * UPDATES * 1_000_000;
    assert_eq!(fixture.run("SELECT n FROM t WHERE k = 1").await, wanted.to_string());
}
