//! Steps that never wait can still be stopped, and values that no pool counts still have to fit.

use std::sync::Arc;

use fulmar_database::{Cause, ErrorKind};

use crate::cancelling::{listing, start};
use crate::{Fixture, answer};

/// Each row keeps a search in many states, and one batch would take hours.
const TEXTS: &str = "(SELECT repeat('ab', 4000 + value % 2) AS s FROM range(100000000))";

#[tokio::test(flavor = "multi_thread")]
async fn a_costly_pattern_stops_at_its_time_out() {
    let fixture = Fixture::new().await;
    let tests = [
        "s ~ '[ab]{900}[^ab]'",
        "regexp_like(s, '[ab]{900}[^ab]', 's')",
        "regexp_count(s, '[ab]{900}[^ab]') > 0",
        "regexp_replace(s, '[ab]{900}[^ab]', '') = ''",
        "s LIKE '%' || repeat('a_', 450) || '_b%'",
        "s ~ ('\\w{30}[^ab]' || length(s))",
    ];
    for session in [fixture.database.session(), fixture.client("ada", "").await] {
        session.sql("SET statement_timeout = 100").await.unwrap();
        for test in tests {
            let sql = format!("SELECT count(*) FROM {TEXTS} WHERE {test}");
            let error = answer(session.sql(&sql).await).await.unwrap_err();
            assert_eq!(error.cause(), Cause::TimedOut, "{test}: {error}");
        }
        // One text, which is read again for each of its matches.
        let sql = "SELECT regexp_count(repeat('A', 3000000), '.*[^A-Z]|[A-Z]')";
        assert_eq!(answer(session.sql(sql).await).await.unwrap_err().cause(), Cause::TimedOut);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn costly_calls_on_every_core_hold_up_nobody_and_can_be_killed() {
    let fixture = Fixture::with_settings(&[("fulmar.small_query", "1h")]).await;
    let (costly, other) =
        (Arc::new(fixture.client("ada", "").await), fixture.client("bo", "").await);
    let cores = std::thread::available_parallelism().unwrap().get();
    let sql = "SELECT regexp_count(repeat('A', 3000000), '.*[^A-Z]|[A-Z]')";
    let queries = Vec::from_iter((0..=cores).map(|_| start(&costly, sql)));
    fixture.until(&listing("count(*)", &costly, "running"), &queries.len().to_string()).await;
    assert_eq!(answer(other.sql("SELECT 6 * 7").await).await.unwrap(), "42");
    costly.canceller().cancel();
    for query in queries {
        assert_eq!(query.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn paced_patterns_match_as_plain_ones_do() {
    let fixture = Fixture::new().await;
    let sql = "SELECT count(*) FILTER (WHERE s ~ '^[0-9]{1,999}7$'), count(*) FILTER (WHERE s !~* 'X+'), \
               count(*) FILTER (WHERE s LIKE '%' || (value % 3)), sum(regexp_count(s, '[7]{1,999}$')), \
               count(*) FILTER (WHERE s NOT ILIKE repeat('_', 21)), count(s ~ NULL) \
               FROM (SELECT value, repeat('0', 20) || value AS s FROM range(3000))";
    assert_eq!(fixture.run(sql).await, "300 3000 300 300 2990 0");
    for (call, refusal) in [
        ("repeat('a', 2000000) ~ 'a{900}b'", "steps"),
        ("repeat('a', 2000000) LIKE repeat('%_', 900)", "steps"),
        ("'a' ~ repeat('a?', 40000)", "64 KiB"),
    ] {
        let error = fixture.refusal(&format!("SELECT {call}")).await;
        assert!(error.to_string().contains(refusal), "{call}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn planning_stops_at_its_time_out() {
    let fixture = Fixture::new().await;
    fixture.session.sql("SET statement_timeout = 1").await.unwrap();
    let columns = Vec::from_iter((0..300).map(|n| format!("value + {n} AS c{n}"))).join(", ");
    // Nothing is read, so only the planner can notice.
    let planned = fixture.session.sql(&format!("SELECT {columns} FROM range(1)")).await;
    assert_eq!(planned.unwrap_err().cause(), Cause::TimedOut);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_join_whose_build_can_be_stopped_gives_the_same_rows() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT value AS n, 's' || value AS s FROM range(100000)").await;
    let client = fixture.client("ada", "SUPERUSER").await;
    client.sql("SET fulmar.priority = low").await.unwrap();
    for sql in [
        "SELECT count(*), sum(a.n) FROM t a JOIN t b USING (s) WHERE b.n % 2 = 0",
        "SELECT count(*), sum(n) FROM t JOIN range(7) ON n = value",
        "SELECT count(*) FROM range(99) a FULL JOIN range(50, 999) b USING (value)",
    ] {
        assert_eq!(answer(client.sql(sql).await).await.unwrap(), fixture.run(sql).await, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_of_many_large_values_is_refused() {
    let columns = |each: &str, count: usize| {
        let each = (0..count).map(|n| format!("{} AS c{n}", each.replace('#', &n.to_string())));
        Vec::from_iter(each).join(", ")
    };
    let large = "(SELECT repeat('x', 2000000 + value) AS x FROM range(1))";
    let fixture = Fixture::with_settings(&[("fulmar.process_memory_limit", "1MB")]).await;
    fixture.run("CREATE TABLE t (s TEXT)").await;
    for sql in [
        format!("SELECT {}", columns("repeat('#', 2000000)", 99)),
        format!("SELECT {} FROM range(1)", columns("repeat('#', 2000000 + value)", 99)),
        format!("SELECT {} FROM {large}", columns("translate(x, 'y', '#')", 99)),
        format!("INSERT INTO t VALUES {}", ["(repeat('x', 2000000))"; 99].join(", ")),
    ] {
        assert_eq!(fixture.refusal(&sql).await.cause(), Cause::OutOfMemory, "{sql:.60}");
    }

    let fixture = Fixture::with_settings(&[("fulmar.memory_limit", "50MB")]).await;
    let error = fixture.refusal(&format!("SELECT {} FROM {large}", columns("x", 99))).await;
    assert_eq!(error.cause(), Cause::OutOfMemory);
    let sql = format!("SELECT {} FROM (SELECT repeat('x', 2000000) AS x)", columns("x", 999));
    assert_eq!(fixture.refusal(&sql).await.cause(), Cause::TooLarge);
    let sql = format!("SELECT {} FROM range(1)", columns("repeat('#', 1 + value)", 20));
    assert!(fixture.run(&sql).await.ends_with("18 19"));
}
