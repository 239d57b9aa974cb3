//! Statements that are stopped while they wait, and a server's lanes.

use std::sync::Arc;

use super::{PLAIN, ROWS, arrive, block, outcomes, quiet, start, until_waiting, with_rows};
use crate::cancelling::{self, ENDLESS, listing};

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_is_stopped_leaves_the_line_and_the_rest_keep_their_order() {
    let fixture = with_rows(quiet(), PLAIN).await;
    let head = block(&fixture).await;
    let first = start(&fixture, &["UPDATE t SET a = 2 WHERE a = 1"]).await;
    let dropped = arrive(fixture.database.session(), "UPDATE t SET a = 7").await;
    let killed = start(&fixture, &["UPDATE t SET a = 8"]).await;
    let hasty = fixture.database.session();
    hasty.set("statement_timeout", "50ms").unwrap();
    let timed_out = arrive(hasty, "UPDATE t SET a = 9").await;
    let last = start(&fixture, &["DELETE FROM t WHERE a = 2"]).await;

    assert_eq!(timed_out.await.unwrap_err().cause(), fulmar_database::Cause::TimedOut);
    drop(dropped);
    until_waiting(&fixture, 3).await;
    let id = "SELECT query_id FROM system.queries WHERE query = 'UPDATE t SET a = 8'";
    fixture.run(&format!("KILL QUERY {}", fixture.run(id).await)).await;
    assert_eq!(outcomes(killed).await, "Cancelled");
    assert_eq!(fixture.run(ROWS).await, "1 1 0; 2 2 0; 3 3 0");
    drop(head);
    assert_eq!([outcomes(first).await, outcomes(last).await], ["1", "2"]);
    assert_eq!(fixture.run(ROWS).await, "3 3 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn those_who_wait_hold_no_turn_of_a_lane() {
    let mut options = quiet();
    options.set("fulmar.max_running", "1").unwrap();
    let fixture = with_rows(options, PLAIN).await;
    fixture.run("CREATE TABLE u AS SELECT 1 AS id").await;
    let client = async || fixture.client("ada", "SUPERUSER").await;
    let long = Arc::new(client().await);
    long.set("fulmar.priority", "low").unwrap();
    let running = cancelling::start(&long, ENDLESS);
    fixture.until(&listing("priority", &long, "running"), "low").await;

    // Without a condition, it waits for the lane of low priority.
    let mut tasks = Vec::new();
    for sql in ["UPDATE t SET a = a + 1", "DELETE FROM t WHERE a = 2", "DELETE FROM t WHERE a < 4"]
    {
        tasks.push(tokio::spawn(arrive(client().await, sql).await));
    }
    until_waiting(&fixture, 3).await;
    let elsewhere = arrive(client().await, "DELETE FROM u WHERE id = 1").await;
    assert_eq!(elsewhere.await.unwrap(), "1");
    running.abort();
    assert_eq!(outcomes(tasks).await, "3 1 1");
    assert_eq!(fixture.run(ROWS).await, "3 4 0");
}
