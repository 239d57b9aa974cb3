//! Statements just within the limits run on an ordinary thread's stack, and larger ones are refused.

use crate::Fixture;

fn chain(count: usize, separator: &str, link: impl Fn(usize) -> String) -> String {
    (0..count).map(link).collect::<Vec<_>>().join(separator)
}

fn nest(count: usize, before: &str, core: &str, after: &str) -> String {
    format!("{}{core}{}", before.repeat(count), after.repeat(count))
}

/// WITH queries, each of which reads the one before as `step` says.
fn steps(count: usize, step: &str) -> String {
    let steps = chain(count, ", ", |at| {
        format!("s{} AS ({})", at + 1, step.replace("last", &format!("s{at}")))
    });
    format!("WITH s0 AS (SELECT n FROM t), {steps} SELECT max(n) FROM s{count}")
}

/// A way to grow a statement, a size that runs, its answer, and a size that is refused.
type Growth = (fn(usize) -> String, usize, &'static str, usize);

const GROWTHS: [Growth; 21] = [
    (
        |size| format!("SELECT count(*) FROM {}", nest(size, "(", "t a CROSS JOIN t b", ")")),
        60,
        "1",
        100,
    ),
    (|size| format!("SELECT {} FROM t", chain(size, " + ", |_| "n".into())), 120, "120", 300),
    (
        |size| format!("SELECT n FROM t WHERE {} > 0", chain(size, " + ", |_| "n".into())),
        120,
        "1",
        4000,
    ),
    (|size| format!("SELECT sum(n{}) FROM t", "::INT::BIGINT".repeat(size)), 60, "1", 100_000),
    (
        |size| format!("SELECT n FROM t WHERE {}", chain(size, " OR ", |at| format!("n = {at}"))),
        1000,
        "1",
        5000,
    ),
    (
        |size| {
            format!("SELECT n FROM t WHERE {}", chain(size, " AND ", |at| format!("n <> -{at}")))
        },
        200,
        "1",
        5000,
    ),
    (|size| format!("SELECT {} FROM t", nest(size, "abs(", "n", ")")), 60, "1", 100_000),
    (|size| format!("SELECT {} FROM t", nest(size, "NOT ", "n = 1", "")), 60, "true", 5000),
    (
        |size| format!("SELECT {} FROM t", nest(size, "CASE WHEN n > 0 THEN ", "n", " END")),
        60,
        "1",
        1000,
    ),
    (|size| format!("SELECT {} FROM t", nest(size, "coalesce(", "n", ", n)")), 8, "1", 40),
    (|size| nest(size, "SELECT n FROM (", "SELECT n FROM t", ")"), 60, "1", 100),
    (
        |size| {
            format!(
                "SELECT sum(n) FROM ({})",
                chain(size, " UNION ALL ", |_| "SELECT n FROM t".into())
            )
        },
        200,
        "200",
        2000,
    ),
    (
        |size| {
            format!(
                "SELECT count(*) FROM t {}",
                chain(size, " ", |at| format!("JOIN t t{at} ON t{at}.n = t.n"))
            )
        },
        63,
        "1",
        1000,
    ),
    (|size| steps(size, "SELECT count(DISTINCT n) AS n FROM last GROUP BY n > 0"), 14, "1", 20),
    (|size| steps(size, "SELECT row_number() OVER (PARTITION BY n) AS n FROM last"), 45, "1", 60),
    (|size| steps(size, "SELECT n + n AS n FROM last WHERE n > 0"), 10, "1024", 40),
    (|size| steps(size, "SELECT abs(abs(abs(abs(n)))) AS n FROM last"), 45, "1", 60),
    (
        |size| {
            format!(
                "SELECT n FROM t WHERE {}",
                chain(size, " AND ", |at| format!("n IN (SELECT n FROM t t{at})"))
            )
        },
        60,
        "1",
        100,
    ),
    (|size| steps(size, "SELECT n FROM last UNION ALL SELECT n FROM last"), 5, "1", 60),
    (|size| format!("SELECT CAST(NULL AS {})", nest(size, "ARRAY<", "INT", ">")), 20, "NULL", 1000),
    (|size| format!("SELECT length('{}')", "x".repeat(size)), 4_000_000, "4000000", 5_000_000),
];

#[tokio::test(flavor = "multi_thread")]
async fn large_statements_run_and_larger_ones_are_refused() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (n BIGINT) AS VALUES (1)").await;
    for (statement, allowed, answer, refused) in GROWTHS {
        let sql = statement(allowed);
        assert_eq!(fixture.run(&sql).await, answer, "{sql:.200}");
        let error = fixture.refusal(&statement(refused)).await;
        assert!(error.to_string().starts_with("the statement has more than"), "{error:.200}");
    }
    let nested = [
        nest(100_000, "EXPLAIN ", "SELECT 1", ""),
        format!("SELECT {}", nest(40, "CAST(", "1", "")),
        nest(25, "SELECT * FROM ((", "SELECT n n n", "))"),
        format!("SELECT {} FROM t", chain(5000, ", ", |at| format!("n AS c{at}"))),
        format!("SELECT {}n FROM t", "t.".repeat(100_000)),
        format!("SELECT 1 FROM t GROUP BY CUBE ({})", chain(40, ", ", |at| format!("n + {at}"))),
        format!("SELECT {}", nest(4000, "INTERVAL ", "'1 day'", "")),
        format!("SELECT CAST(NULL AS INT{})", "[]".repeat(2000)),
        format!(
            "SELECT CAST(NULL AS {})",
            nest(60, "STRUCT<a ", "INT", &format!("{}, b INT>", "[]".repeat(60)))
        ),
    ];
    for sql in nested {
        let error = fixture.refusal(&sql).await;
        assert!(error.to_string().starts_with("the statement has more than"), "{error:.200}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn views_cannot_multiply_without_end() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE VIEW v0 AS SELECT 1 AS n").await;
    for level in 0..20 {
        let query = chain(8, " UNION ALL ", |_| format!("SELECT n FROM v{level}"));
        if let Err(error) = fixture.try_run(&format!("CREATE VIEW v{} AS {query}", level + 1)).await
        {
            return assert!(error.to_string().contains("steps, counting its views"), "{error}");
        }
    }
    panic!("a view of 8^20 steps was accepted");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deep_type_is_refused_however_it_is_made() {
    let fixture = Fixture::new().await;
    let lists = |depth| nest(depth, "List(", "Int32", ")");
    let brackets = nest(20, "[", "n", "]");
    let statements = [
        format!("SELECT arrow_cast(NULL, '{}')", lists(40)),
        format!("SELECT arrow_try_cast(NULL, '{}')", lists(100_000)),
        format!("SELECT arrow_cast(NULL, '{}')", nest(50_000, "Struct(\")\": ", "Int32", ")")),
        format!("SELECT arrow_cast(NULL, '{}')", nest(50_000, "Struct(\"\\a\")\": ", "Int32", ")")),
        format!("SELECT {} IS NULL FROM range(2)", nest(60, "struct(", "value", ")")),
        format!("SELECT {brackets} FROM (SELECT {brackets} AS n FROM range(2) t(n))"),
    ];
    for sql in statements {
        let error = fixture.refusal(&sql).await.to_string();
        assert!(error.contains("32 levels of lists"), "{sql:.80}: {error:.200}");
    }
    fixture.refusal("SELECT arrow_cast(NULL, repeat('List(', 100000))").await;
    let bound = vec![fulmar_database::ScalarValue::from(lists(100_000))];
    fixture.session.sql_with("SELECT arrow_cast(NULL, $1)", bound).await.unwrap_err();
    assert_eq!(fixture.run(&format!("SELECT arrow_cast(NULL, '{}')", lists(31))).await, "NULL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_list_of_columns_is_refused() {
    let fixture = Fixture::new().await;
    let list = |count| chain(count, ", ", |at| format!("value + {at}"));
    for sql in [
        format!("SELECT {} FROM range(1)", list(5000)),
        format!("SELECT 1 FROM range(1) GROUP BY {}", list(5000)),
        format!("VALUES ({})", chain(5000, ", ", |at| at.to_string())),
        format!("SELECT 1 FROM range(1) ORDER BY {}", list(300)),
        format!("SELECT rank() OVER (ORDER BY {}) FROM range(1)", list(300)),
    ] {
        assert_eq!(
            fixture.refusal(&sql).await.cause(),
            fulmar_database::Cause::TooLarge,
            "{sql:.50}"
        );
    }
}
