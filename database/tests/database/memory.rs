//! A query spills or is refused, and never takes much more memory than it may.

use fulmar_database::{Cause, ErrorKind};

use crate::{Fixture, answer};

const NUMBERS: &str = "(SELECT value * 7919 % 1000003 AS n FROM generate_series(1, 1000000))";
const LIST: &str = "(SELECT array_agg(value) AS list, min(value) AS k FROM range(50000))";

async fn small() -> Fixture {
    let settings =
        [("fulmar.memory_limit", "6MB"), ("datafusion.execution.target_partitions", "2")];
    Fixture::with_settings(&settings).await
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts_and_groupings_spill() {
    let fixture = small().await;
    let plan = fixture.run(&format!("EXPLAIN ANALYZE SELECT n FROM {NUMBERS} ORDER BY n")).await;
    // Every row is spilled, and again by each pass of the merge but the last.
    let spilled = plan.split_once("spilled_rows=").and_then(|(_, rest)| rest.split_once(" M]"));
    assert!(spilled.is_some_and(|(millions, _)| millions.parse::<f64>().unwrap() >= 1.0), "{plan}");
    let distinct = "SELECT count(*) FROM (SELECT DISTINCT value, -value FROM range(400000))";
    assert_eq!(fixture.run(distinct).await, "400000");
    assert_eq!(fixture.metric("query_memory_bytes"), 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_spill_is_refused() {
    let fixture = small().await;
    let queries = [
        format!("SELECT cardinality(array_agg(n)) FROM {NUMBERS}"),
        format!("SELECT length(string_agg(n::TEXT, ',')) FROM {NUMBERS}"),
        format!("SELECT count(*) FROM {NUMBERS} a JOIN {NUMBERS} b USING (n)"),
        format!("SELECT max(n + total) FROM (SELECT n, sum(n) OVER () AS total FROM {NUMBERS})"),
        format!("SELECT cardinality(list) + value FROM {LIST}, range(1000)"),
        format!("SELECT cardinality(list) + value FROM {LIST} JOIN range(999) ON k = value / 999"),
        format!(
            "SELECT cardinality(list) + item FROM (SELECT list, unnest(list) item FROM {LIST})"
        ),
        "SELECT array_agg(value) OVER () FROM range(5000)".to_owned(),
        "SELECT array_agg(value) OVER (ORDER BY value) FROM range(5000)".to_owned(),
        "WITH RECURSIVE r AS (SELECT 'x' AS s UNION ALL SELECT s || s FROM r) FROM r".to_owned(),
    ];
    for sql in queries {
        let error = fixture.refusal(&sql).await;
        assert_eq!(
            (error.kind(), error.cause()),
            (ErrorKind::Exhausted, Cause::OutOfMemory),
            "{sql}"
        );
        assert!(error.to_string().contains("fulmar.memory_limit"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_fits_is_not_refused() {
    let fixture = small().await;
    let cases = [
        (format!("SELECT max(cardinality(list) + value) FROM {LIST}, range(3)"), "50002"),
        (format!("SELECT sum(item) FROM (SELECT unnest(list) AS item FROM {LIST})"), "1249975000"),
        // The copies of these constants are made a few at a time.
        ("SELECT max(array_append(range(20000), value)[20001]) FROM range(500)".into(), "499"),
        (
            format!(
                "SELECT max(array_append((SELECT list FROM {LIST}), value)[50001]) FROM range(200)"
            ),
            "199",
        ),
        (
            "SELECT max(cardinality(list)) FROM \
             (SELECT array_agg(value) OVER (PARTITION BY value / 5) AS list FROM range(10000))"
                .into(),
            "5",
        ),
        (
            "SELECT max(r) FROM (SELECT row_number() OVER () AS r FROM range(500000))".into(),
            "500000",
        ),
    ];
    for (sql, wanted) in cases {
        assert_eq!(fixture.run(&sql).await, wanted, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn functions_make_no_huge_values() {
    let fixture = Fixture::new().await;
    let calls = [
        "repeat('x', 200000000)",
        "repeat('x', 20000 + value)",
        "lpad('x', 200000000, 'y')",
        "rpad(value::TEXT, 20000)",
        "replace(repeat('x', 20000), 'x', repeat('y', 20000))",
        "range(20000000)",
        "range(value, 10000)",
        "generate_series(0, -40000000, -2)",
        "range(TIMESTAMP '2026-01-01', TIMESTAMP '2027-01-01', INTERVAL '1 second')",
        "list_repeat(1, 20000000)",
        "array_repeat(repeat('x', 20000), 20000)",
        "array_resize([1], 20000000)",
        // One wide row among narrow ones.
        "repeat(lpad('', 20000 * (value = 7)::INT), 20000 * (value = 7)::INT)",
        "array_to_string(range(20000), repeat('b', 20000))",
        "array_to_string([range(20000)], repeat('b', 20000))",
        "array_to_string(array_repeat(NULL::INT, 20000), '', repeat('b', 20000))",
        "regexp_replace(repeat('a', 20000), 'a', repeat('b', 20000), 'g')",
        "regexp_replace(repeat('a', 20000), '(a+)', repeat('\\1', 20000))",
        "array_replace_all(array_repeat('a', 20000), 'a', repeat('b', 20000))",
        "to_char(now(), repeat('%+', 5000000))",
    ];
    for call in calls {
        let error = fixture.refusal(&format!("SELECT {call} FROM range(8192)")).await;
        assert!(error.to_string().contains("would make more than 128 MiB"), "{call}: {error}");
    }
    let many = |separator: &str| ["x"; 100].join(separator);
    let (commas, bars) = (many(", "), many(" || "));
    let joins = [
        format!("concat({commas})"),
        format!("concat('a', 'b', {commas})"),
        format!("concat_ws('', {commas})"),
        format!("concat_ws(x, {})", ["'a'"; 100].join(", ")),
        format!("[{commas}]"),
        format!("array_concat({})", commas.replace('x', "[x]")),
        format!("({0}) || ({0})", &bars[..5 * 50 - 4]),
    ];
    for join in joins {
        let sql =
            format!("SELECT {join} FROM (SELECT repeat('x', 2000000 + value) x FROM range(1))");
        let error = fixture.refusal(&sql).await;
        assert!(error.to_string().contains("would make more than 128 MiB"), "{join}: {error}");
    }
    let others = [
        ("string_agg('a', repeat('b', 2000)) FROM range(9)", "separator of at most"),
        ("string_agg('a', repeat('b', 2000)) FROM range(9) GROUP BY value", "separator of at most"),
        ("string_agg('a', repeat('b', 1000) ORDER BY value) FROM range(200000)", "128 MiB"),
        ("levenshtein(repeat('a', 300000), repeat('b', 300000))", "pairs of bytes"),
        ("NULL::BIGINT[2000000000]", "fixed size"),
        ("arrow_cast(NULL, 'FixedSizeList(2000000000 x Int64)')", "fixed size"),
        ("arrow_try_cast(NULL, 'FixedSizeBinary(2000000000)')", "fixed size"),
    ];
    for (query, wanted) in others {
        let error = fixture.refusal(&format!("SELECT {query}")).await;
        assert!(error.to_string().contains(wanted), "{query}: {error}");
    }
    let within = "SELECT length(regexp_replace(repeat('x', 20000) || 'z', 'z', repeat('y', 20000), 'g')), \
                  levenshtein('kitten', 'sitting'), string_agg(value || 'a', ' and ' ORDER BY -value), \
                  max(value::TEXT || NULL) FROM range(2)";
    assert_eq!(fixture.run(within).await, "40000 3 1a and 0a NULL");
    let within = "SELECT length(replace(repeat('x', 20000) || 'z', 'z', repeat('y', 20000))), \
                  cardinality(range(DATE '2000-01-01', DATE '2001-01-01', INTERVAL '1 day')), \
                  repeat('x', -1) = '', repeat(NULL, 1000000000), range(9000000000, 0)";
    assert_eq!(fixture.run(within).await, "40000 366 true NULL []");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_holds_too_much_cancels_long_queries_alone() {
    let settings = [("fulmar.process_memory_limit", "1MB"), ("fulmar.small_query", "100ms")];
    let fixture = Fixture::with_settings(&settings).await;
    let client = fixture.client("ada", "").await;
    let endless = answer(client.sql(crate::cancelling::ENDLESS).await).await;
    assert_eq!(endless.unwrap_err().cause(), Cause::OutOfMemory);
    assert_eq!(answer(client.sql("SELECT 1").await).await.unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_statement_of_a_client_counts_as_memory() {
    let fixture = small().await;
    let client = fixture.client("ada", "").await;
    let list = |items: usize| format!("SELECT 1 IN (1{})", ",2".repeat(items));
    assert_eq!(answer(client.sql(&list(2000)).await).await.unwrap(), "true");
    assert_eq!(client.sql(&list(20_000)).await.unwrap_err().cause(), Cause::OutOfMemory);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_setting_claims_memory_without_bound() {
    let error =
        Fixture::new().await.refusal("SET datafusion.execution.batch_size = 9999999999").await;
    assert!(error.to_string().contains("can be at most"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_lets_go_of_files_that_have_left_their_table() {
    let fixture = Fixture::with_settings(&[]).await;
    let cached = async || {
        let bytes =
            fixture.run("SELECT used_bytes FROM system.caches WHERE name = 'columns'").await;
        bytes.parse::<u64>().unwrap()
    };
    fixture.run(&format!("CREATE TABLE scattered AS {NUMBERS} LIMIT 50000")).await;
    fixture.run("CHECKPOINT").await;
    for _ in 0..3 {
        fixture.run("SELECT sum(n) FROM scattered").await;
    }
    assert!(cached().await > 50_000);
    fixture.run("TRUNCATE scattered").await;
    fixture.run("CHECKPOINT").await;
    assert_eq!(cached().await, 0);
}
