//! Each shortcut runs when it is on, does not when it is off, and gives the same answer either way.

use std::sync::Arc;
use std::time::Duration;

use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use fulmar::{Database, Options, Session};

use super::{difference, run};
use crate::text::{TextRows, rows_as_text, sorted};

const ROWS: &str = "
    SELECT value AS n, value / 100 AS hundred, value * 7919 % 100003 AS scattered,
           'city ' || (value * 31 % 200) AS city, 'code ' || (value * 31 % 200 * 3) AS code,
           arrow_cast(value * 2, 'Timestamp(s)') AS at, [value % 7, value % 1000 + 10] AS tags,
           CASE WHEN value % 5 > 0 THEN 'noté ' || (value * 7919) || ' aaab ' || value END AS note,
           CASE WHEN value % 3 > 0 THEN 'site ' || (value * 7919 % 12007) END AS site,
           CASE WHEN value % 7 > 0 THEN value * 7919 % 9973 * 3 - 500 END AS member
    FROM range(40000)";

/// A setting, the counter of `EXPLAIN ANALYZE` that shows it at work, and a query.
const CASES: [(&str, &str, &str); 31] = [
    ("zone_maps", "files_pruned", "SELECT count(*) FROM t WHERE n > 50000"),
    ("zone_maps", "blocks_skipped", "SELECT sum(scattered) FROM t WHERE n BETWEEN 9000 AND 9500"),
    ("seeks", "rows_skipped_by_seeks", "SELECT n FROM t WHERE hundred = 123"),
    ("column_cache", "rows_in_memory", "SELECT max(city) FROM t"),
    ("encoded_filters", "cells_evaluated", "SELECT count(*) FROM t WHERE upper(city) LIKE '%1%'"),
    (
        "encoded_filters",
        "cells_evaluated",
        "SELECT count(*) FROM t WHERE date_part('hour', at) = 3",
    ),
    (
        "encoded_filters",
        "cells_evaluated",
        "SELECT count(*) FROM t WHERE CASE WHEN scattered > 500 THEN upper(city) ELSE code END = 'CITY 3'",
    ),
    ("encoded_filters", "cells_memoised", "SELECT count(*) FROM t WHERE city || code LIKE '%1c%3'"),
    ("scan_aggregation", "rows_aggregated", "SELECT city, sum(n), var(hundred) FROM t GROUP BY 1"),
    (
        "union_shortcuts",
        "rows_aggregated",
        "SELECT side, k, sum(c), count(v), max(v) FROM (
           SELECT 'low' AS side, city AS k, hundred AS c, member AS v FROM t WHERE n < 9000
           UNION ALL SELECT 'high', code, 1, n FROM t WHERE n > 30000) GROUP BY 1, 2",
    ),
    (
        "union_shortcuts",
        "rows_aggregated",
        "SELECT sum(c), min(c) FROM (SELECT n AS c FROM t WHERE n < 0 UNION ALL SELECT 7
           UNION ALL SELECT hundred FROM t)",
    ),
    (
        "block_summaries",
        "blocks_summarised",
        "SELECT sum(3), sum(CASE WHEN member IS NOT NULL THEN 2 END), sum(CAST(n AS DECIMAL(38, 0)))
         FROM t",
    ),
    ("encoded_filters", "rows_computed", "SELECT n FROM t WHERE NOT scattered * hundred > member"),
    (
        "encoded_filters",
        "rows_skipped_by_substrings",
        "SELECT n FROM t WHERE scattered < 9000 AND note LIKE '%1 aaa%'",
    ),
    (
        "encoded_filters",
        "rows_skipped_by_substrings",
        "SELECT n FROM t WHERE scattered < 9000 AND note LIKE '%aab 12_1'",
    ),
    (
        "encoded_filters",
        "rows_skipped_by_substrings",
        "SELECT n FROM t WHERE scattered < 9000 AND site LIKE '%e 11%'",
    ),
    (
        "wide_aggregation",
        "rows_aggregated_wide",
        "SELECT member, count(*), count(site), sum(scattered - 9000), avg(member), min(site),
                max(member), sum(n) FILTER (WHERE hundred < 50) FROM t WHERE n % 11 > 0 GROUP BY 1",
    ),
    (
        "wide_aggregation",
        "rows_aggregated_wide",
        "SELECT member, count(*), sum(n * 0.5), bool_or(site LIKE '%7'), bit_xor(7), sum(n),
                sum(nullif(hundred % 3, 1) * 0.25) FILTER (WHERE n % 5 < 2) FROM t GROUP BY 1",
    ),
    (
        "wide_aggregation",
        "rows_aggregated_wide",
        "SELECT member, max(upper(note)), median(n) FROM t WHERE n % 3 > 0 GROUP BY 1",
    ),
    (
        "wide_aggregation",
        "rows_aggregated_wide",
        "SELECT city, count(DISTINCT member) FROM t GROUP BY 1",
    ),
    (
        "wide_aggregation",
        "rows_aggregated_wide",
        "SELECT scattered, sum(n) AS s FROM t GROUP BY 1 ORDER BY s DESC LIMIT 5",
    ),
    (
        "lookup_joins",
        "lookups",
        "SELECT a.n, b.city FROM t a JOIN t b ON a.member = b.n WHERE a.scattered < 900",
    ),
    (
        "lookup_joins",
        "lookups",
        "SELECT a.n, b.n FROM t a LEFT JOIN t b ON a.site = b.site AND a.city = b.city WHERE a.n < 9",
    ),
    (
        "lookup_joins",
        "lookups",
        "SELECT count(*) FROM t WHERE n < 300 AND NOT EXISTS (SELECT 1 FROM t b WHERE b.member = t.n)",
    ),
    (
        "dynamic_filters",
        "rows_skipped_by_dynamic_filters",
        "SELECT n FROM t WHERE hundred > (SELECT max(hundred) FROM t) - 2",
    ),
    (
        "block_summaries",
        "blocks_summarised",
        "SELECT date_trunc('month', at), count(*), avg(n), max(city) FROM t WHERE n > 77 GROUP BY 1",
    ),
    ("inverted_indexes", "rows_skipped_by_indexes", "SELECT n FROM t WHERE 543 = ANY(tags)"),
    (
        "inverted_indexes",
        "rows_skipped_by_indexes",
        "SELECT count(*) FROM t WHERE array_has_all(tags, [3, 13]) OR NOT array_has_any(tags, [1, 2])",
    ),
    ("cracking", "rows_skipped_by_cracking", "SELECT n FROM t WHERE scattered BETWEEN 700 AND 720"),
    (
        "dynamic_filters",
        "rows_skipped_by_dynamic_filters",
        "SELECT n FROM t ORDER BY city, n LIMIT 3",
    ),
    (
        "dynamic_filters",
        "rows_skipped_by_dynamic_filters",
        "SELECT t.n FROM (VALUES ('city 7'), ('city 8')) v (city) JOIN t USING (city)",
    ),
];

/// Nothing happens in the background, so deleted rows stay in their files.
pub(super) fn leisurely() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    options
}

pub(super) async fn counts_any(session: &Session, counter: &str, sql: &str) -> bool {
    shows(&rows_as_text(&run(session, &format!("EXPLAIN ANALYZE {sql}")).await), counter)
}

pub(super) fn shows(plan: &TextRows, counter: &str) -> bool {
    plan.concat().concat().split(&format!("{counter}=")).skip(1).any(|rest| !rest.starts_with('0'))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_one_runs_and_changes_nothing() {
    check_each("false").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_one_still_runs_when_rows_are_deleted() {
    check_each("scattered % 97 = 3 OR n BETWEEN 33000 AND 34000").await;
}

/// `deleted` is a condition that is never null.
async fn check_each(deleted: &str) {
    let reference = SessionContext::new();
    let kept = format!("SELECT * FROM ({ROWS}) WHERE NOT ({deleted})");
    let rows = reference.sql(&kept).await.unwrap().collect().await.unwrap();
    let rows = MemTable::try_new(rows[0].schema(), vec![rows]).unwrap();
    reference.register_table("t", Arc::new(rows)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open_with(folder.path(), leisurely()).await.unwrap();
    run(&database.session(), &format!("CREATE TABLE t WITH (sort_by = 'n') AS {ROWS}")).await;
    run(&database.session(), "OPTIMIZE TABLE t").await;
    run(&database.session(), &format!("DELETE FROM t WHERE {deleted}")).await;

    for (setting, counter, sql) in CASES {
        let expected = reference.sql(sql).await.unwrap().collect().await.unwrap();
        let expected = sorted(rows_as_text(&expected));
        for on in [true, false] {
            let session = database.session();
            run(&session, "SET fulmar.rows_per_crack = 1000").await;
            // It would take the keys of a join first.
            run(&session, &format!("SET fulmar.lookup_joins = {}", setting != "dynamic_filters"))
                .await;
            run(&session, "SET fulmar.wide_groups_min = 1000").await;
            run(&session, "SET datafusion.execution.target_partitions = 2").await;
            run(&session, &format!("SET fulmar.{setting} = {on}")).await;
            // Enough runs to cache the columns, and then to crack one.
            for _ in 0..if on { 6 } else { 1 } {
                let found = sorted(rows_as_text(&run(&session, sql).await));
                assert_eq!(difference(&found, &expected), None, "{setting} = {on}: {sql}");
            }
            assert_eq!(counts_any(&session, counter, sql).await, on, "{counter}: {sql}");
        }
    }
    database.close().await.unwrap();
}
