//! How queries come to use materialized views. Which do, and their answers, are in `tests/slt`.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use fulmar_database::{ParamValues, ScalarValue};

use crate::{Fixture, answer, text};

/// A row for each minute of ten days.
const TABLE: &str = "CREATE TABLE t (at TIMESTAMP NOT NULL, k INT NOT NULL, device TEXT, v INT)";
const ROWS: &str = "INSERT INTO t
    SELECT TIMESTAMP '2025-01-01' + arrow_cast(value * 60, 'Duration(s)'), value % 4,
           CASE WHEN value % 2 = 0 THEN 'phone' ELSE 'tv' END, value % 10
    FROM range(14400)";
const DAILY: &str = "daily AS SELECT date_trunc('day', at), k, avg(v) FROM t GROUP BY 1, 2";

async fn with_views(views: &[&str]) -> Fixture {
    let fixture = Fixture::new().await;
    for sql in [TABLE, ROWS, "CHECKPOINT"] {
        fixture.run(sql).await;
    }
    for view in views {
        fixture.run(&format!("CREATE MATERIALIZED VIEW {view}")).await;
    }
    fixture.run("OPTIMIZE TABLE t").await;
    fixture
}

/// A query then succeeds only if it reads nothing but views.
async fn remove_rows_of_table(fixture: &Fixture) {
    fixture.run("SET fulmar.column_cache = false").await;
    let paths = fixture.run("SELECT path FROM system.files WHERE table_name = 't'").await;
    for path in paths.split("; ") {
        std::fs::remove_file(fixture.folder.path().join("db").join(path)).unwrap();
    }
    fixture.refusal("SELECT max(at), sum(v * v) FROM t").await;
}

async fn notes(fixture: &Fixture, explain: &str) -> String {
    let rows = fixture.run(explain).await;
    rows.split_once("materialized_views ").map_or("", |(_, notes)| notes).to_owned()
}

async fn plan_cache_hits(fixture: &Fixture) -> u64 {
    fixture.run("SELECT hits FROM system.caches WHERE name = 'plans'").await.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_plan_reads_the_table_only_for_ragged_ends() {
    let fixture = with_views(&[DAILY]).await;
    let count = |from: &str, until: &str| {
        format!("SELECT count(*) FROM t WHERE at >= '2025-01-{from}' AND at < '2025-01-{until}'")
    };
    for hour in 10..20 {
        let sql = count(&format!("02 {hour}:00:00"), "05 00:30:00");
        assert_eq!(fixture.run(&sql).await, (3 * 1440 - hour * 60 + 30).to_string());
    }
    remove_rows_of_table(&fixture).await;
    let before = plan_cache_hits(&fixture).await;
    for day in 1..10 {
        let sql = count(&format!("0{day}"), "10");
        assert_eq!(fixture.run(&sql).await, ((10 - day) * 1440).to_string());
    }
    assert!(plan_cache_hits(&fixture).await >= before + 7);
    fixture.refusal(&count("02 00:01:00", "10")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_decides_a_match_has_its_own_plan() {
    let fixture = with_views(&[
        "phones AS SELECT k, sum(v) FROM t WHERE device = 'phone' GROUP BY k",
        "long AS SELECT v > 5, count(*) FROM t GROUP BY 1",
    ])
    .await;
    let by_device = |device| format!("SELECT sum(v) FROM t WHERE device = '{device}'");
    let by_length = async |least: i64| {
        let values = ParamValues::from(vec![ScalarValue::from(least)]);
        answer(fixture.session.sql_with("SELECT count(*) FROM t WHERE v > $1", values).await).await
    };
    for _ in 0..5 {
        assert_eq!(fixture.run(&by_device("phone")).await, "28800");
        assert_eq!(fixture.run(&by_device("tv")).await, "36000");
        assert_eq!(by_length(5).await.unwrap(), "5760");
        assert_eq!(by_length(6).await.unwrap(), "4320");
    }
    remove_rows_of_table(&fixture).await;
    let before = plan_cache_hits(&fixture).await;
    for _ in 0..8 {
        assert_eq!(fixture.run(&by_device("phone")).await, "28800");
        assert_eq!(by_length(5).await.unwrap(), "5760");
    }
    assert!(plan_cache_hits(&fixture).await >= before + 8);
    fixture.refusal(&by_device("tv")).await;
    by_length(6).await.unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_keep_their_names_types_and_nullability() {
    let sorted = "sorted WITH (sort_by = 'v') AS SELECT v, k, at FROM t";
    let fixture = with_views(&[DAILY, sorted]).await;
    for sql in [
        "SELECT k, date_trunc('month', at), count(*), count(v), sum(v), avg(v), sum(k), max(k)
         FROM t GROUP BY 1, 2",
        "SELECT k, count(*) FROM t GROUP BY CUBE (k)",
        "SELECT k, at, v + 1 FROM t WHERE v = 3",
    ] {
        assert!(notes(&fixture, &format!("EXPLAIN {sql}")).await.contains(": used"), "{sql}");
        let rewritten = fixture.session.sql(sql).await.unwrap().schema();
        fixture.run("SET fulmar.view_rewriting = false").await;
        assert_eq!(rewritten, fixture.session.sql(sql).await.unwrap().schema());
        fixture.run("SET fulmar.view_rewriting = true").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_says_why() {
    let fixture =
        with_views(&[DAILY, "phones AS SELECT sum(v) FROM t WHERE device = 'phone'"]).await;
    let unfiltered =
        "phones: not used, as it has only rows with `device = phone`, and the query needs others";
    let cases = [
        ("SELECT sum(v) FROM t", "daily: used"),
        (
            "ANALYZE SELECT sum(v) FROM t WHERE at > '2025-01-02 03:00:00'",
            "daily: used, with the table's rows for the ends of the range",
        ),
        (
            "FORMAT tree SELECT max(v) FROM t",
            "daily: not used, as it cannot tell `max(v)`, which the query asks for",
        ),
        (
            "SELECT count(*) FROM t WHERE v > 3",
            "daily: not used, as it cannot tell `v > 3`, which the query filters on",
        ),
        (
            "SELECT DISTINCT device FROM t",
            "daily: not used, as it cannot tell `device`, which the query groups by",
        ),
    ];
    for (sql, wanted) in cases {
        assert_eq!(
            notes(&fixture, &format!("EXPLAIN {sql}")).await,
            format!("{wanted}\n{unfiltered}")
        );
    }
    assert!(notes(&fixture, "EXPLAIN SELECT k FROM t").await.contains("needs single rows"));
    assert_eq!(notes(&fixture, "EXPLAIN SELECT 1").await, "");
    fixture.run("SET fulmar.view_rewriting = false").await;
    assert!(notes(&fixture, "EXPLAIN FROM phones").await.ends_with("view_rewriting is off"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_serves_transactions_and_old_versions() {
    let fixture = with_views(&[DAILY]).await;
    let (version, sql) = (fixture.run("CHECKPOINT").await, "SELECT count(*) FROM t WHERE k = 1");
    let check = async |wanted: &str| {
        assert_eq!(notes(&fixture, &format!("EXPLAIN {sql}")).await, "daily: used");
        for _ in 0..3 {
            assert_eq!(fixture.run(sql).await, wanted);
        }
    };
    fixture.run("BEGIN").await;
    fixture.run("INSERT INTO t VALUES ('2025-01-01', 1, 'tv', 0)").await;
    check("3601").await;
    fixture.run("DELETE FROM t WHERE v = 1").await;
    check("2881").await;
    fixture.run("COMMIT").await;
    fixture.run("OPTIMIZE TABLE t").await;
    check("2881").await;
    fixture.run(&format!("SET fulmar.version = {version}")).await;
    check("3600").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rule_is_installed_in_a_session_of_the_user() {
    let fixture = with_views(&[DAILY]).await;
    let builder = fixture.database.install(SessionStateBuilder::new_with_default_features());
    let context = SessionContext::new_with_state(builder.build());
    let run = async |sql: &str| text(&context.sql(sql).await.unwrap().collect().await.unwrap());
    let sql = "SELECT avg(v) FROM fulmar.public.t WHERE at >= '2025-01-03 12:00:00'";
    assert_eq!(run(sql).await, "4.5");
    assert!(run(&format!("EXPLAIN {sql}")).await.contains("table=daily"));
}
