//! Whether, when and where the statements of a server's clients run.

use std::sync::Arc;

use fulmar_database::{Cause, ErrorKind, Prepared, Session};
use futures::TryStreamExt;

use crate::cancelling::{ENDLESS, listing, start};
use crate::{Fixture, answer};

const UNENDING_ROWS: &str = "SELECT value FROM range(1000000000000000)";

async fn last_priority(fixture: &Fixture, session: &Session) -> String {
    let all = listing("priority", session, "finished");
    fixture.run(&format!("{all} ORDER BY query_id DESC LIMIT 1")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_label_or_else_the_size_decides_the_priority() {
    // With this much time, only the size of its result makes a query long.
    let fixture = Fixture::with_settings(&[("fulmar.small_query", "1h")]).await;
    let client = fixture.client("ada", "").await;
    let cases = [
        ("auto", 5, "high"),
        ("auto", 3_000_000, "low"),
        ("low", 5, "low"),
        ("high", 3_000_000, "high"),
    ];
    for (label, count, priority) in cases {
        client.sql(&format!("SET fulmar.priority = {label}")).await.unwrap();
        let rows = client.sql(&format!("SELECT value FROM range({count})")).await.unwrap();
        let batches = rows.into_batches().await.unwrap();
        assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), count);
        assert_eq!(last_priority(&fixture, &client).await, priority, "{label} {count}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shape_that_keeps_being_long_is_seldom_tried_as_small_until_it_is_small_again() {
    let fixture = Fixture::with_settings(&[("fulmar.small_query", "1h")]).await;
    let client = fixture.client("ada", "").await;
    for _ in 0..20 {
        client.sql(UNENDING_ROWS).await.unwrap();
    }
    assert_eq!(fixture.metric("statements_moved"), 3.0);
    for _ in 0..3 {
        answer(client.sql("SELECT value FROM range(1)").await).await.unwrap();
    }
    assert_eq!(last_priority(&fixture, &client).await, "high");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_refuses_long_queries_serves_small_ones_and_recovers() {
    let settings =
        [("fulmar.max_running", "1"), ("fulmar.max_queued", "1"), ("fulmar.small_query", "1h")];
    let fixture = Fixture::with_settings(&settings).await;
    let (long, quick) = (Arc::new(fixture.client("ada", "").await), fixture.client("bo", "").await);
    long.set("fulmar.priority", "low").unwrap();
    let running = start(&long, ENDLESS);
    fixture.until(&listing("priority", &long, "running"), "low").await;
    let queued = start(&long, "SELECT 2");
    fixture.until(&listing("query", &long, "queued"), "SELECT 2").await;

    for _ in 0..20 {
        let error = long.sql("SELECT 3").await.unwrap_err();
        assert_eq!((error.kind(), error.cause()), (ErrorKind::Unavailable, Cause::Overloaded));
        assert!(error.retry_after().is_some());
    }
    assert_eq!(answer(quick.sql("SELECT 4").await).await.unwrap(), "4");
    assert_eq!(fixture.metric("statements_queued"), 1.0);

    // As when its client disconnects.
    running.abort();
    assert_eq!(queued.await.unwrap().unwrap(), "2");
    assert_eq!(answer(long.sql("SELECT 5").await).await.unwrap(), "5");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_gives_up_its_turn_and_loses_no_rows() {
    let fixture = Fixture::with_settings(&[("fulmar.max_running", "1")]).await;
    let client = fixture.client("ada", "").await;
    client.set("fulmar.priority", "low").unwrap();
    let unread = client.sql("SELECT value FROM range(200000)").await.unwrap();
    assert_eq!(answer(client.sql("SELECT 1").await).await.unwrap(), "1");
    let count = unread.try_fold(0, async |count, batch| Ok(count + batch.num_rows()));
    assert_eq!(count.await.unwrap(), 200_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stalls_gets_an_error_and_not_a_short_result() {
    let fixture = Fixture::with_settings(&[("fulmar.stall_timeout", "10ms")]).await;
    let client = fixture.client("ada", "").await;
    let unread = client.sql(UNENDING_ROWS).await.unwrap();
    fixture.until(&listing("count(*)", &client, "timed_out"), "1").await;
    assert_eq!(unread.into_batches().await.unwrap_err().cause(), Cause::TimedOut);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_user_has_one_rate_limit_for_all_their_sessions() {
    let fixture = Fixture::with_settings(&[("fulmar.rate_limit", "1")]).await;
    let sessions = [fixture.client("ada", "").await, fixture.client("ada", "").await];
    let generous = fixture.client("bo", "RATE LIMIT 1000").await;
    let error = loop {
        let (first, second) =
            (sessions[0].sql("SELECT 1").await, sessions[1].sql("SELECT 1").await);
        if let (Ok(_), Err(error)) = (first, second) {
            break error;
        }
    };
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Unavailable, Cause::RateLimited));
    assert!(error.retry_after().is_some());
    for _ in 0..10 {
        generous.sql("SELECT 1").await.unwrap();
        sessions[0].sql("ROLLBACK").await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn long_queries_run_on_threads_that_give_way() {
    const SCHED_IDLE: &str = "5";
    let fixture = Fixture::with_settings(&[("fulmar.priority", "low")]).await;
    answer(fixture.client("ada", "").await.sql("SELECT 1").await).await.unwrap();
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let mut states =
        threads.flat_map(|thread| std::fs::read_to_string(thread?.path().join("stat")));
    assert!(states.any(
        |state| state.contains("(fulmar-low)") && state.split(' ').nth(40) == Some(SCHED_IDLE)
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_with_equal_settings_share_their_plans() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT 1 AS n").await;
    let hits = "SELECT hits FROM system.caches WHERE name = 'plans'";
    let mut before = 0;
    for round in 0..6 {
        let session = fixture.database.session();
        session.set("timezone", &format!("+0{round}:00")).unwrap();
        session.set("statement_timeout", &format!("{round}h")).unwrap();
        session.sql("SET TIME ZONE 'Asia/Tokyo'").await.unwrap();
        assert_eq!(&*session.time_zone(), "Asia/Tokyo");
        before = fixture.run(hits).await.parse().unwrap();
        answer(session.sql("SELECT n FROM t WHERE n = 1").await).await.unwrap();
        session.reset_settings();
        assert_eq!(&*session.time_zone(), "UTC");
    }
    assert_eq!(fixture.run(hits).await, (before + 1_u64).to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn one_user_leaves_turns_and_places_to_others() {
    let settings =
        [("fulmar.max_running", "4"), ("fulmar.max_queued", "4"), ("fulmar.priority", "high")];
    let fixture =
        Fixture::with_settings(&[&settings[..], &[("fulmar.small_query", "0")]].concat()).await;
    let (greedy, other) =
        (Arc::new(fixture.client("ada", "").await), fixture.client("bo", "").await);
    let queries: Vec<_> = (0..6).map(|_| start(&greedy, ENDLESS)).collect();
    fixture.until(&listing("count(*)", &greedy, "queued"), "3").await;
    assert_eq!(greedy.sql("SELECT 1").await.unwrap_err().cause(), Cause::Overloaded);
    assert_eq!(answer(other.sql("SELECT 2").await).await.unwrap(), "2");
    queries.iter().for_each(|query| query.abort());
}

#[tokio::test(flavor = "multi_thread")]
async fn describing_has_a_rate_limit_and_a_time_out() {
    let fixture = Fixture::new().await;
    let (limited, hasty) =
        (fixture.client("ada", "RATE LIMIT 1").await, fixture.client("bo", "").await);
    let mut statements = (0..).map(|n| Prepared::new(&format!("SELECT {n}")).unwrap());
    let refusal = loop {
        if let Err(error) = limited.describe(&statements.next().unwrap(), &[]).await {
            break error;
        }
    };
    assert_eq!(refusal.cause(), Cause::RateLimited);
    limited.describe(&Prepared::new("SELECT 0").unwrap(), &[]).await.unwrap();
    limited.sql("SELECT 0").await.unwrap();

    hasty.set("statement_timeout", "1ms").unwrap();
    let columns: Vec<_> = (0..1500).map(|n| format!("1 c{n}")).collect();
    let wide = Prepared::new(&format!("SELECT {}", columns.join(", "))).unwrap();
    assert_eq!(hasty.describe(&wide, &[]).await.unwrap_err().cause(), Cause::TimedOut);
}
