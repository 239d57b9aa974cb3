//! Concurrent `DELETE`s and `UPDATE`s take effect in their order of arrival.
//!
//! A statement arrives when its future is first polled, so a test can fix that order.

mod random;
mod scripted;
mod syncs;
mod waiting;

use std::time::Duration;

use fulmar_database::{Options, Result, Session};
use futures::future::BoxFuture;
use futures::{FutureExt, poll};
use tokio::task::JoinHandle;

use crate::{Fixture, answer};

const PLAIN: &str = "CREATE TABLE t (id BIGINT, a BIGINT, n BIGINT)";
const AGGREGATING: &str =
    "CREATE TABLE t (id BIGINT, a BIGINT, n BIGINT) WITH (key = 'id', merge = 'a sum, n sum')";
const ROWS: &str = "SELECT * FROM t ORDER BY id, a, n";

type Statement = BoxFuture<'static, Result<String>>;

/// No background work.
fn quiet() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    options
}

/// A session whose statements get nowhere unless they are polled.
fn single_threaded(fixture: &Fixture) -> Session {
    let session = fixture.database.session();
    session.set("datafusion.execution.target_partitions", "1").unwrap();
    session
}

/// A statement that has its place in line. It gives its count.
async fn arrive(session: Session, sql: &str) -> Statement {
    let sql = sql.to_owned();
    let mut statement = async move { answer(session.sql(&sql).await).await }.boxed();
    match poll!(&mut statement) {
        std::task::Poll::Ready(outcome) => std::future::ready(outcome).boxed(),
        std::task::Poll::Pending => statement,
    }
}

/// Holds up the line of `t` until it is dropped, and changes nothing.
async fn block(fixture: &Fixture) -> Statement {
    let endless = "DELETE FROM t WHERE id > (SELECT max(value) FROM range(1000000000000000))";
    arrive(single_threaded(fixture), endless).await
}

/// Statements that run in tasks of their own, having arrived in this order.
async fn start(
    fixture: &Fixture,
    statements: &[impl AsRef<str>],
) -> Vec<JoinHandle<Result<String>>> {
    let mut tasks = Vec::new();
    for sql in statements {
        tasks.push(tokio::spawn(arrive(fixture.database.session(), sql.as_ref()).await));
    }
    tasks
}

/// Waits until so many statements wait in line.
async fn until_waiting(fixture: &Fixture, count: usize) {
    let waiting = "SELECT count(*) FROM system.queries WHERE state = 'queued'";
    fixture.until(waiting, &count.to_string()).await;
}

fn outcome(result: Result<String>) -> String {
    result.unwrap_or_else(|error| format!("{:?}", error.kind()))
}

/// Each one's count, or the kind of its error.
async fn outcomes(tasks: Vec<JoinHandle<Result<String>>>) -> String {
    let mut all = Vec::new();
    for task in tasks {
        all.push(outcome(task.await.unwrap()));
    }
    all.join(" ")
}

/// Has all of the statements search before any commits, and runs a script in between.
async fn run_together(fixture: &Fixture, statements: &[&str], meanwhile: &str) -> String {
    let head = block(fixture).await;
    let tasks = start(fixture, statements).await;
    until_waiting(fixture, statements.len()).await;
    run_script(fixture, meanwhile).await;
    drop(head);
    outcomes(tasks).await
}

async fn run_script(fixture: &Fixture, script: &str) {
    for sql in script.split(';').filter(|sql| !sql.trim().is_empty()) {
        fixture.run(sql).await;
    }
}

/// The rows `1 1 0`, `2 2 0` and `3 3 0`, of which the first two are in a file.
async fn with_rows(options: Options, table: &str) -> Fixture {
    let fixture = Fixture::with(options).await;
    let rows =
        "INSERT INTO t VALUES (1, 1, 0), (2, 2, 0); CHECKPOINT; INSERT INTO t VALUES (3, 3, 0)";
    run_script(&fixture, &format!("{table}; {rows}")).await;
    fixture
}
