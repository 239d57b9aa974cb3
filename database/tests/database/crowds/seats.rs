//! On a server, queries that share a scan run beyond the limit on those that run at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_database::{Cause, Session};
use tokio::time::{sleep, timeout};

use super::bucket::{Watched, filled};
use super::{PATIENCE, ask, options, total};
use crate::Fixture;
use crate::cancelling::{ENDLESS, listing, start};

/// A client of a lane with one turn and no queue, in which the shape of `sql` has ridden.
async fn after_a_ride(sql: &str) -> (Fixture, Arc<Watched>, Arc<Session>) {
    let mut options = options();
    for (name, value) in [
        ("fulmar.max_running", "1"),
        ("fulmar.max_queued", "0"),
        ("fulmar.small_query", "0"),
        ("fulmar.priority", "high"),
        ("fulmar.memory_limit", "8MB"),
    ] {
        options.set(name, value).unwrap();
    }
    let (database, bucket) = filled(options).await;
    let folder = tempfile::tempdir().unwrap();
    let fixture = Fixture { folder, session: database.session(), database };
    let client = Arc::new(fixture.client("ada", "SUPERUSER").await);

    // The first of its shape takes the turn, and spends most of its time waiting for the pass.
    let (held, started) = (bucket.gate.write().await, Instant::now());
    let first = start(&client, sql);
    timeout(PATIENCE, bucket.held_back.notified()).await.unwrap();
    let refusal = timeout(PATIENCE, ask(&client, sql)).await.unwrap().unwrap_err();
    assert_eq!(refusal.cause(), Cause::Overloaded);
    sleep(2 * started.elapsed() + Duration::from_secs(1)).await;
    drop(held);
    first.await.unwrap().unwrap();
    (fixture, bucket, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shape_that_has_ridden_needs_no_turn() {
    let (fixture, bucket, client) = after_a_ride(&total(100).0).await;
    let (held, mut riders) = (bucket.gate.write().await, Vec::new());
    for (sql, right) in [200, 500, 900].map(total) {
        riders.push((start(&client, &sql), right));
        fixture.until(&listing("count(*)", &client, "running"), &riders.len().to_string()).await;
        // One that pruning answers does not ride, and costs the rest of its shape no seat.
        assert_eq!(ask(&client, &total(0).0).await.unwrap(), "0 NULL");
    }
    // They have left the turn to a query of another shape.
    assert_eq!(ask(&client, "SELECT 1").await.unwrap(), "1");
    drop(held);
    for (rider, right) in riders {
        assert_eq!(rider.await.unwrap().unwrap(), right);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_that_runs_out_of_memory_in_a_seat_asks_for_a_turn() {
    let gather = |bytes: usize, bound: usize| {
        format!("SELECT cardinality(array_agg(repeat('a', {bytes}) || n)) FROM t WHERE x < {bound}")
    };
    let (fixture, _bucket, client) = after_a_ride(&gather(1, 1)).await;
    let running = start(&client, ENDLESS);
    fixture.until(&listing("count(*)", &client, "running"), "1").await;
    assert_eq!(ask(&client, &gather(1, 1)).await.unwrap(), "80");
    assert_eq!(ask(&client, &gather(400, 900)).await.unwrap_err().cause(), Cause::Overloaded);
    running.abort();
}
