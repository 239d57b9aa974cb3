//! A kept plan gives what a fresh one would, for any shape of query.

use fulmar_database::{ParamValues, ScalarValue, Session};
use futures::future::join_all;

use crate::{Fixture, text};

const TABLES: [&str; 4] = [
    "CREATE TABLE t WITH (sort_by = 'n') AS
     SELECT value AS n, value % 7 AS k, 's' || (value % 5) AS s, (value % 3 - 1) * -0.0 AS zero,
            now() - arrow_cast(value * 3600 + 1800, 'Duration(s)') AS at
     FROM range(50)",
    "CREATE TABLE u AS SELECT value AS k, 'name ' || value AS name FROM range(5)",
    "CREATE TABLE vacant (n BIGINT NOT NULL, k BIGINT)",
    "CREATE VIEW recent AS SELECT n FROM t WHERE at > now() - INTERVAL '1 day'",
];

/// `#` stands for a number that changes from run to run.
const SHAPES: &[&str] = &[
    "SELECT #",
    "SELECT n + #, s || '#', '$9' FROM t WHERE n < 4 ORDER BY 1",
    "SELECT n * # AS a, CASE WHEN k > # THEN 'high' ELSE 'low #' END AS b FROM t ORDER BY n",
    "SELECT 12 / (# - 3) AS a FROM t WHERE n = 1",
    "SELECT CASE WHEN k > 99 THEN 12 / (# - 3) END AS a FROM t WHERE n = 1",
    "SELECT 9223372036854775803 + (# % 6) + n AS a FROM t WHERE n = 0",
    "SELECT k, count(*) FROM t GROUP BY k HAVING sum(n) > 160 + # ORDER BY k",
    "SELECT k % (# + 1) AS b, count(*) FROM t GROUP BY b ORDER BY b",
    "SELECT n FROM t WHERE n > # * 4 - 1 ORDER BY n LIMIT 3",
    "SELECT n, name FROM t LEFT JOIN u ON t.k = u.k AND n > # + u.k WHERE n < 12 ORDER BY n",
    "SELECT count(*) FROM t JOIN u USING (k) WHERE n < # OR name = 'name #'",
    "SELECT count(*) FROM t JOIN u ON t.k < u.k WHERE n > #",
    "SELECT n FROM t WHERE k = (SELECT max(k) FROM t WHERE n < #) ORDER BY n",
    "SELECT (SELECT name FROM u WHERE k = #) AS a, (SELECT count(*) FROM t WHERE n > #) AS b",
    "SELECT n FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND u.k < #) ORDER BY n",
    "SELECT n FROM t WHERE k NOT IN (SELECT k FROM u WHERE k < #) ORDER BY n",
    "SELECT n FROM (SELECT n, rank() OVER (PARTITION BY k ORDER BY n) AS r FROM t) WHERE r = # ORDER BY n",
    "SELECT n FROM (SELECT n, zero FROM t LIMIT 99) WHERE zero IN (# - 7.0, 20.5, 21.5, 22.5) ORDER BY n",
    "SELECT n FROM t WHERE n = # UNION ALL SELECT k FROM u WHERE k > # ORDER BY 1",
    "SELECT k, sum(n) FROM (SELECT k, n FROM t WHERE n > # UNION ALL SELECT k, 1 FROM u
                            UNION ALL SELECT k, n FROM vacant)
     GROUP BY k HAVING count(*) > 6 ORDER BY 2 DESC, 1 LIMIT 4",
    "SELECT count(*), sum(n) FROM (SELECT n FROM vacant WHERE k = # UNION ALL SELECT 2 FROM vacant)",
    "SELECT name, n FROM (SELECT k, n FROM vacant UNION ALL SELECT k, n FROM t WHERE n < #) v
     JOIN u USING (k) ORDER BY n",
    "WITH RECURSIVE r AS (SELECT n FROM t WHERE n = # UNION ALL SELECT n + 2 FROM r WHERE n < 14)
     SELECT sum(n) FROM r",
    "SELECT count(*) FROM t WHERE at > now() - INTERVAL '9 hours' AND k <> #",
    "SELECT count(*), now() > max(at), current_date - CAST(now() AS DATE) FROM t WHERE n > #",
    "SELECT count(*) FROM recent WHERE n > #",
    "SELECT value, count(n) FROM range(4) LEFT JOIN t ON value = k AND n > # GROUP BY 1 ORDER BY 1",
    "SELECT a, n FROM (VALUES (1), (5), (9)) v (a) JOIN t ON a = n WHERE k < # ORDER BY 1",
    "SELECT DISTINCT k FROM t WHERE n > # * 5 ORDER BY 1",
    "SELECT k, s, count(*) FROM t WHERE n > # GROUP BY ROLLUP (k, s) ORDER BY 1, 2",
    "SELECT n, s FROM t ORDER BY n DESC LIMIT 20 OFFSET #",
    "SELECT n * 2 FROM t WHERE n > # ORDER BY n LIMIT #",
    "SELECT k, count(*) FROM t GROUP BY k ORDER BY k LIMIT 20 OFFSET #",
    "SELECT n FROM t ORDER BY n OFFSET #",
    "SELECT count(*) FROM t WHERE s = lower(concat('S', #)) OR s = substr('s#xy', 1, # - 5)",
    "SELECT count(*) FROM t WHERE at > to_timestamp(# * 400000000)",
    "SELECT count(*) FROM t WHERE at < date_trunc('day', make_date(2020 + # * 9, 1, 1)::TIMESTAMP)",
    "SELECT count(*) FROM t WHERE at > from_unixtime(# * 400000000) - INTERVAL '1 day'",
    "SELECT count(*) FROM t WHERE s LIKE concat('%', #) OR round(# / 3.0, 1) = k",
    "SELECT sum(a) FROM (SELECT n * # AS a, k FROM t) WHERE a > k",
    "WITH c AS (SELECT k, sum(n) + # AS a FROM t GROUP BY k) SELECT a FROM c ORDER BY a DESC LIMIT 2",
    "SELECT count(*) FROM t WHERE n::DECIMAL(9, 2) <= # / 2 AND n::DECIMAL(9, 2) <> #",
];

async fn with_tables() -> (Fixture, Session) {
    let fixture = Fixture::new().await;
    for statement in TABLES {
        fixture.run(statement).await;
    }
    let afresh = fixture.database.session();
    afresh.sql("SET fulmar.plan_cache = false").await.unwrap();
    (fixture, afresh)
}

/// The columns' names and types and the rows, or the error.
async fn outcome(session: &Session, sql: &str, values: &[i64]) -> Result<String, String> {
    let values = Vec::from_iter(values.iter().map(|&value| ScalarValue::from(value)));
    let rows =
        session.sql_with(sql, ParamValues::from(values)).await.map_err(|it| it.to_string())?;
    let columns = rows
        .schema()
        .fields
        .iter()
        .map(|it| format!("{} {}", it.name(), it.data_type()))
        .collect::<Vec<_>>();
    Ok(format!("{columns:?} {}", text(&rows.into_batches().await.map_err(|it| it.to_string())?)))
}

async fn hits(session: &Session) -> String {
    outcome(session, "SELECT hits FROM system.caches WHERE name = 'plans'", &[]).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_is_kept_and_answers_as_if_planned_afresh() {
    let (fixture, afresh) = with_tables().await;
    let mut failures = Vec::new();
    for (shape, as_parameter) in SHAPES.iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let mut before = String::new();
        for value in [1, 2, 4, 6, 0, 3, 5, 7, 8] {
            let (sql, values) = match as_parameter {
                true => (shape.replace("#'", "2'").replace('#', "$1"), vec![value]),
                false => (shape.replace('#', &value.to_string()), vec![]),
            };
            before = hits(&afresh).await;
            let kept = outcome(&fixture.session, &sql, &values).await;
            let fresh = outcome(&afresh, &sql, &values).await;
            if kept != fresh || value == 8 && fresh.is_err() {
                failures.push(format!("{sql} with {values:?}\n{kept:?}\n{fresh:?}"));
            }
        }
        if hits(&afresh).await == before {
            failures.push(format!("not kept, with parameter = {as_parameter}: {shape}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_decide_the_plan_each_have_their_own() {
    let (fixture, afresh) = with_tables().await;
    let shapes = [
        "SELECT * FROM (SELECT n FROM t WHERE n > $1 ORDER BY n LIMIT $1) WHERE n > 0",
        "SELECT round(CAST(n AS DECIMAL(9, 4)) / 7, $1) FROM t WHERE n = 3",
        "SELECT sum(value) FROM range($1)",
        "SELECT (SELECT count(*) + $1 AS a FROM u WHERE u.k = t.k) AS b FROM t ORDER BY n",
    ];
    for sql in shapes {
        let mut before = String::new();
        for value in [1, 1, 1, 2, 2, 2, 1, 3, 2] {
            before = hits(&afresh).await;
            let kept = outcome(&fixture.session, sql, &[value]).await.unwrap();
            assert_eq!(kept, outcome(&afresh, sql, &[value]).await.unwrap(), "{sql} with {value}");
        }
        assert_ne!(hits(&afresh).await, before, "{sql}");
    }
    for digits in [1, 2, 3, 4, 1] {
        let sql = format!(
            "SELECT round(d, n)::TEXT FROM (SELECT 1.2::DECIMAL(9, 2) * k AS d, {digits} AS n FROM u)"
        );
        assert_eq!(outcome(&fixture.session, &sql, &[]).await, outcome(&afresh, &sql, &[]).await);
    }
    for [a, b] in [[1, 2], [3, 4], [5, 6], [7, 7]] {
        let sql = format!("SELECT {a}, {b}");
        assert_eq!(outcome(&fixture.session, &sql, &[]).await, outcome(&afresh, &sql, &[]).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_has_its_own_rows_and_no_other_row_fails_it() {
    let (fixture, afresh) = with_tables().await;
    let shapes = [
        "SELECT n FROM t ORDER BY n LIMIT $1 OFFSET $2",
        "SELECT 12 / (n - 7) FROM (SELECT n FROM t ORDER BY n LIMIT 40) LIMIT $1 OFFSET $2",
        "SELECT 12 / (n - 7) FROM t LIMIT $1 OFFSET $2",
    ];
    let pages =
        [[1, 0], [2, 1], [3, 2], [2, 3], [5, 1], [0, 5], [9, 45], [3, 99], [-1, 2], [2, -1]];
    for (sql, page) in
        shapes.iter().flat_map(|sql| pages.repeat(3).into_iter().map(move |it| (sql, it)))
    {
        let kept = outcome(&fixture.session, sql, &page).await;
        assert_eq!(kept, outcome(&afresh, sql, &page).await, "{sql} with {page:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn numbers_of_any_length_meet_decimals_as_in_a_fresh_plan() {
    let (fixture, afresh) = with_tables().await;
    fixture
        .run("CREATE TABLE d AS SELECT (n / 10.0)::DECIMAL(20, 2) AS d, n / 10.0 AS f FROM t")
        .await;
    let numbers = ["0.1", "0.2", "0.3", "0.30000000000000004", "0.1000000000000001", "1e30"];
    let numbers = [&numbers[..], &["0.2000000000000001", "0.10000000000000001"]].concat().repeat(3);
    for test in
        ["d = #", "d >= #", "-# < -d", "f = #", "d + 0.1 <= #", "d + # > 0.4000000000000001"]
    {
        for number in &numbers {
            let sql = format!("SELECT count(*) FROM d WHERE {}", test.replace('#', number));
            let kept = outcome(&fixture.session, &sql, &[]).await;
            assert_eq!(kept, outcome(&afresh, &sql, &[]).await, "{sql}");
        }
    }
    let sql = "SELECT count(*) FROM d WHERE d >= $1";
    let long = ScalarValue::Decimal128(Some(10_i128.pow(29) + 1), 38, 30);
    for value in [0.1000000000000001.into(), "0.101".into(), long] {
        for _ in 0..4 {
            let rows = fixture.session.sql_with(sql, vec![value.clone()]).await;
            assert_eq!(crate::answer(rows).await.unwrap(), "48", "{value}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shape_that_has_been_small_may_turn_out_large() {
    let (fixture, afresh) = with_tables().await;
    fixture
        .run("CREATE TABLE many AS SELECT value AS n, value % 9973 AS k FROM range(30000)")
        .await;
    let shapes = [
        "SELECT n + 1 FROM many WHERE n < $1 ORDER BY k DESC, n LIMIT 3 OFFSET 2",
        "SELECT k, count(*), avg(n) FROM many WHERE n < $1 GROUP BY k ORDER BY 2 DESC, 1 LIMIT 4",
        "SELECT count(*), min(k), sum(n) FROM many WHERE n < $1",
    ];
    for sql in shapes {
        for value in [4, 5, 6, 7, 0, 1, 29_000, 8] {
            let kept = outcome(&fixture.session, sql, &[value]).await.unwrap();
            assert_eq!(kept, outcome(&afresh, sql, &[value]).await.unwrap(), "{sql} with {value}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_that_changes_is_kept() {
    let fixture = Fixture::new().await;
    let queries = [
        "SELECT now()",
        "SELECT random()",
        "SELECT * FROM (VALUES (random()))",
        "SELECT * FROM (VALUES (now()))",
        "SELECT * FROM generate_series(now(), now(), INTERVAL '1 day')",
    ];
    for sql in queries {
        let mut last = String::new();
        for _ in 0..6 {
            assert_ne!(std::mem::replace(&mut last, fixture.run(sql).await), last, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_overlap_keep_their_own_values() {
    let (fixture, _) = with_tables().await;
    let sql = |n: usize| format!("SELECT {n} + (SELECT max(n) FROM t WHERE n < {n}) AS a");
    for _ in 0..3 {
        let mut started = Vec::new();
        for n in 1..20 {
            started.push(fixture.session.sql(&sql(n)).await.unwrap());
        }
        let answers = join_all(started.into_iter().map(|rows| rows.into_batches())).await;
        for (n, answer) in (1..).zip(answers) {
            assert_eq!(text(&answer.unwrap()), (2 * n - 1).to_string());
        }
    }
}
