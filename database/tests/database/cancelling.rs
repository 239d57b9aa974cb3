//! Statements stop when they are told to, and `system.queries` says what became of them.

use std::sync::Arc;
use std::time::Duration;

use fulmar_database::{Cause, ErrorKind, Result, Session};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::{Fixture, answer};

pub const ENDLESS: &str = "SELECT max(value) FROM range(1000000000000000)";

/// None of them gives a row, or would end in an hour.
const SILENT: [&str; 6] = [
    ENDLESS,
    "SELECT max(a.value * b.value) FROM range(1000000) a, range(100000000) b",
    "SELECT 1 FROM range(2000) a JOIN range(1000000000000) b ON a.value + b.value < 0",
    "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r) SELECT min(n) FROM r",
    "SELECT value % 1009 AS n FROM range(1000000000000) ORDER BY n",
    "SELECT max(a.n + b.n + c.n) FROM t a JOIN t b USING (k) JOIN t c USING (k)",
];

pub fn start(session: &Arc<Session>, sql: &str) -> JoinHandle<Result<String>> {
    let (session, sql) = (session.clone(), sql.to_owned());
    tokio::spawn(async move { answer(session.sql(&sql).await).await })
}

/// A query for a column of a session's statements that are in some state.
pub fn listing(column: &str, session: &Session, state: &str) -> String {
    let id = session.id();
    format!("SELECT {column} FROM system.queries WHERE session_id = {id} AND state = '{state}'")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_gives_no_rows_times_out_and_leaves_nothing_running() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT 1 AS k, value AS n FROM range(30000)").await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let tasks_before = tasks();
    for session in [fixture.database.session(), fixture.client("ada", "SUPERUSER").await] {
        session.sql("SET statement_timeout = 150").await.unwrap();
        for sql in SILENT {
            let error = answer(session.sql(sql).await).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.cause()),
                (ErrorKind::Cancelled, Cause::TimedOut),
                "{sql}"
            );
        }
    }
    while tasks() > tasks_before || fixture.metric("query_memory_bytes") > 0.0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_client_passes_the_ceiling_on_time_outs() {
    let fixture = Fixture::with_settings(&[("fulmar.max_statement_timeout", "100ms")]).await;
    let client = fixture.client("ada", "").await;
    for wish in ["0", "1h"] {
        client.set("fulmar.statement_timeout", wish).unwrap();
        assert_eq!(client.setting("statement_timeout").unwrap().unwrap(), wish);
        let error = answer(client.sql(ENDLESS).await).await.unwrap_err();
        assert!(error.to_string().contains("time-out of 100ms"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_write_adds_nothing_and_the_session_goes_on() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (n BIGINT)").await;
    let client = Arc::new(fixture.client("ada", "SUPERUSER").await);
    let write = start(&client, &format!("INSERT INTO t SELECT 1 UNION ALL {ENDLESS}"));
    fixture.until(&listing("priority", &client, "running"), "low").await;
    client.canceller().cancel();
    assert_eq!(write.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(answer(client.sql("SELECT count(*) FROM t").await).await.unwrap(), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn users_see_and_kill_their_own_queries_and_a_superuser_any() {
    let fixture = Fixture::new().await;
    let (ada, bo) = (Arc::new(fixture.client("ada", "").await), fixture.client("bo", "").await);
    for killer in [fixture.client("ada", "").await, fixture.client("root", "SUPERUSER").await] {
        let query = start(&ada, ENDLESS);
        fixture.until(&listing("query", &ada, "running"), ENDLESS).await;
        let ids = listing("query_id", &ada, "running");
        let kill = format!("KILL QUERY {}", answer(killer.sql(&ids).await).await.unwrap());
        assert_eq!(answer(bo.sql(&ids).await).await.unwrap(), "");
        assert!(bo.sql(&kill).await.is_err());
        killer.sql(&kill).await.unwrap();
        assert!(query.await.unwrap().unwrap_err().to_string().contains("KILL QUERY"));
        assert!(killer.sql(&kill).await.is_err());
    }
    let sessions = bo.sql("SELECT user_name, protocol FROM system.sessions").await;
    assert_eq!(answer(sessions).await.unwrap(), "bo test");
}

#[tokio::test(flavor = "multi_thread")]
async fn ended_statements_are_listed_without_their_secrets() {
    let fixture = Fixture::new().await;
    let session = fixture.client("root", "SUPERUSER").await;
    answer(session.sql("SELECT * FROM range(3)").await).await.unwrap();
    drop(session.sql(ENDLESS).await.unwrap());
    session.sql("SELECT nothing").await.unwrap_err();
    session.sql("SELECT 'open").await.unwrap_err();
    let padding = " ".repeat(5000);
    session.sql("CREATE USER ada PASSWORD 'hunter2' 'hunter2'").await.unwrap_err();
    session.sql(&format!("CREATE USER ada PASSWORD 'hunter2' {padding}")).await.unwrap();

    let own = format!("FROM system.queries WHERE session_id = {} ORDER BY query_id", session.id());
    assert_eq!(
        fixture.run(&format!("SELECT state, rows {own}")).await,
        "finished 3; cancelled 0; failed 0; failed 0; failed 0; finished 0"
    );
    let listed = fixture.run(&format!("SELECT query, error {own}")).await;
    assert!(listed.contains("No field named nothing") && !listed.contains("hunter2"), "{listed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn draining_refuses_new_statements_and_cancels_those_that_outlast_it() {
    let fixture = Fixture::new().await;
    let client = Arc::new(fixture.client("ada", "").await);
    let query = start(&client, ENDLESS);
    fixture.until(&listing("count(*)", &client, "running"), "1").await;
    fixture.database.drain(Duration::from_millis(20)).await;
    let error = query.await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Cancelled, Cause::ShuttingDown));
    let error = client.sql("SELECT 1").await.unwrap_err();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Unavailable, Cause::ShuttingDown));
    assert_eq!(fixture.run("SELECT is_draining FROM system.nodes").await, "true");
}
