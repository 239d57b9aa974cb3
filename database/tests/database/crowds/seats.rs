//! On a server, queries that share a scan run beyond the limit on those that run at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_database::Cause;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, ask, bucket, options, total};
use crate::Fixture;
use crate::cancelling::{listing, start};

#[tokio::test(flavor = "multi_thread")]
async fn only_a_shape_that_has_ridden_needs_no_turn() {
    let mut options = options();
    for (name, value) in [
        ("fulmar.max_running", "1"),
        ("fulmar.max_queued", "0"),
        ("fulmar.small_query", "0"),
        ("fulmar.priority", "high"),
    ] {
        options.set(name, value).unwrap();
    }
    let (database, bucket) = bucket::filled(options).await;
    let folder = tempfile::tempdir().unwrap();
    let fixture = Fixture { folder, session: database.session(), database };
    let client = Arc::new(fixture.client("ada", "SUPERUSER").await);
    let (sql, right) = total(100);

    // The first of its shape takes the only turn, and spends most of its time waiting for the pass.
    let (held, started) = (bucket.gate.write().await, Instant::now());
    let first = start(&client, &sql);
    timeout(PATIENCE, bucket.held_back.notified()).await.unwrap();
    let refusal = timeout(PATIENCE, ask(&client, &sql)).await.unwrap().unwrap_err();
    assert_eq!(refusal.cause(), Cause::Overloaded);
    sleep(2 * started.elapsed() + Duration::from_millis(500)).await;
    drop(held);
    assert_eq!(first.await.unwrap().unwrap(), right);

    let held = bucket.gate.write().await;
    let (queries, right): (Vec<_>, Vec<_>) = [200, 500, 900].map(total).into_iter().unzip();
    let riders = Vec::from_iter(queries.iter().map(|sql| start(&client, sql)));
    fixture.until(&listing("count(*)", &client, "running"), "3").await;
    // They have left the turn to a query of another shape.
    assert_eq!(ask(&client, "SELECT 1").await.unwrap(), "1");
    drop(held);
    for (rider, right) in riders.into_iter().zip(right) {
        assert_eq!(rider.await.unwrap().unwrap(), right);
    }
}
