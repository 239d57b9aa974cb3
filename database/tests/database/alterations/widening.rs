//! What knew a column's old type stays right once it is wider.

use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;

use super::{by_hand, check, reopened, run_all};
use crate::{Fixture, answer};

const PATHS: &str = "SELECT path FROM system.files ORDER BY path";

async fn explained(fixture: &Fixture, sql: &str) -> String {
    fixture.run(&format!("EXPLAIN ANALYZE {sql}")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn zone_maps_still_prune_and_no_file_is_rewritten() {
    let mut options = by_hand();
    (options.write.file_rows_max, options.write.row_group_rows_max) = (1000, 250);
    let chains = [
        ["SMALLINT", "INT", "DECIMAL(12, 2)", "DECIMAL(30, 5)"],
        ["SMALLINT UNSIGNED", "INT UNSIGNED", "BIGINT", "DECIMAL(19, 0)"],
        ["SMALLINT", "REAL", "DOUBLE", "DOUBLE"],
    ];
    for [first, wider @ ..] in chains {
        let mut fixture = Fixture::with(options.clone()).await;
        let create = format!(
            "CREATE TABLE t (n {first}) WITH (sort_by = 'n') AS FROM range(4000); OPTIMIZE TABLE t;
             INSERT INTO t FROM range(4000, 4300)"
        );
        run_all(&fixture, &create).await;
        let (paths, query) =
            (fixture.run(PATHS).await, "SELECT count(*) FROM t WHERE n BETWEEN 1100 AND 1299");
        for (step, wider) in wider.iter().enumerate() {
            check(&fixture, query, "200").await;
            fixture.run(&format!("ALTER TABLE t ALTER n TYPE {wider}")).await;
            if step == 1 {
                fixture = reopened(fixture, options.clone()).await;
            }
            check(&fixture, query, "200").await;
            check(&fixture, "SELECT count(*) FROM t WHERE n > 3990", "309").await;
            let plan = explained(&fixture, query).await;
            assert!(plan.contains("files_pruned=3"), "{wider}: {plan}");
            assert_eq!(fixture.run(PATHS).await, paths, "{wider}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_index_answers_as_a_scan_would() {
    let fixture = Fixture::with(by_hand()).await;
    let rows = "SELECT [value % 100 - 50, 7] FROM range(5000)";
    let create =
        format!("CREATE TABLE t (tags SMALLINT[]) AS {rows}; CHECKPOINT; INSERT INTO t {rows}");
    run_all(&fixture, &create).await;
    let query = |element: &str| format!("SELECT count(*) FROM t WHERE array_has(tags, {element})");
    check(&fixture, &query("-3"), "100").await;
    for (wider, is_indexed) in [("INT[]", true), ("BIGINT[]", true), ("DECIMAL(21, 2)[]", false)] {
        fixture.run(&format!("ALTER TABLE t ALTER tags TYPE {wider}")).await;
        let cast = |element| format!("CAST({element} AS {})", wider.trim_end_matches("[]"));
        for switch in ["false", "true"] {
            fixture.run(&format!("SET fulmar.inverted_indexes = {switch}")).await;
            // The last two have the low bits of -3, or its digits at the new scale.
            for (element, count) in [("-3", "100"), ("7", "10000"), ("65533", "0"), ("-300", "0")] {
                check(&fixture, &query(&cast(element)), count).await;
            }
        }
        let plan = explained(&fixture, &query(&cast("-3"))).await;
        assert_eq!(plan.contains("rows_skipped_by_indexes"), is_indexed, "{wider}: {plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_value_keeps_one_partition() {
    let cases = [
        ("n", "DECIMAL(12, 2)", "5"),
        ("bucket(3, n)", "BIGINT", "3"),
        ("bucket(3, n)", "DECIMAL(12, 2)", ""),
    ];
    for (partition_by, wider, files) in cases {
        let fixture = Fixture::with(by_hand()).await;
        let rows =
            format!("SELECT value % {} FROM range(100)", if partition_by == "n" { 5 } else { 50 });
        let script = format!(
            "CREATE TABLE t (n INT) WITH (partition_by = '{partition_by}') AS {rows}; CHECKPOINT;
             ALTER TABLE t ALTER n TYPE {wider}; INSERT INTO t {rows}; OPTIMIZE TABLE t"
        );
        run_all(&fixture, &script).await;
        let paths = fixture.run(PATHS).await;
        assert!(files.is_empty() || paths.split("; ").count().to_string() == files, "{paths}");
        let mut values = 0;
        for path in paths.split("; ") {
            let distinct = fixture.run(&format!("SELECT count(DISTINCT n) FROM '{path}'")).await;
            values += distinct.parse::<u32>().unwrap();
        }
        assert_eq!(values.to_string(), fixture.run("SELECT count(DISTINCT n) FROM t").await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn older_versions_keep_their_type_beside_the_new_one() {
    let fixture = Fixture::with(by_hand()).await;
    run_all(&fixture, "CREATE TABLE t (n INT) AS FROM range(100); CHECKPOINT").await;
    run_all(&fixture, "INSERT INTO t VALUES (100)").await;
    let version = fixture.run("SELECT max(version) FROM system.versions").await;
    let (reader, query) = (fixture.database.session(), "SELECT sum(n), max(n) FROM t WHERE n > 97");
    reader.sql("BEGIN").await.unwrap();
    assert_eq!(answer(reader.sql(query).await).await.unwrap(), "297 100");
    let running = fixture.database.session().sql(query).await;
    for (change, wanted) in [("DECIMAL(12, 2)", "297.00 100.00"), ("INT USING n + 1", "398 101")] {
        fixture.run(&format!("ALTER TABLE t ALTER n TYPE {change}")).await;
        for _ in 0..3 {
            assert_eq!(fixture.run(query).await, wanted);
            assert_eq!(answer(reader.sql(query).await).await.unwrap(), "297 100");
            let old = query.replace("FROM t", &format!("FROM t VERSION AS OF {version}"));
            assert_eq!(fixture.run(&old).await, "297 100");
        }
    }
    assert_eq!(answer(running).await.unwrap(), "297 100");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_plan_for_the_old_type_is_refused() {
    let fixture = Fixture::with(by_hand()).await;
    run_all(&fixture, "CREATE TABLE t (n INT) AS FROM range(100); CHECKPOINT").await;
    let context = SessionContext::new();
    context.register_table("t", fixture.database.table("t").await.unwrap()).unwrap();
    let plan = context.sql("SELECT n FROM t WHERE n = 5").await.unwrap();
    let plan = plan.create_physical_plan().await.unwrap();
    fixture.run("ALTER TABLE t ALTER n TYPE DOUBLE").await;
    let error = collect(plan, context.task_ctx()).await.unwrap_err();
    assert!(error.to_string().contains("was altered before the query ran"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn values_of_folders_and_registered_files_stay_as_they_were() {
    let fixture = Fixture::with(by_hand()).await;
    let folder = fixture.folder.path().join("own").display().to_string();
    let script = format!(
        "COPY (SELECT CAST(value AS SMALLINT) AS n FROM range(10)) TO '{folder}/r=0.1/a.parquet';
         CREATE TABLE t (n INT, r REAL); ALTER TABLE t ADD FILES '{folder}';
         ALTER TABLE t ALTER n TYPE DOUBLE, ALTER r TYPE DOUBLE, ALTER n SET NOT NULL"
    );
    run_all(&fixture, &script).await;
    let query = "SELECT sum(n), max(r) FROM t WHERE r > 0.1 AND n > 7.5";
    check(&fixture, query, "17.0 0.10000000149011612").await;
    assert_eq!(fixture.run("SELECT registered, rows FROM system.files").await, "true 10");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_was_rolled_back_leaves_nothing_to_the_next() {
    let fixture = Fixture::with(by_hand()).await;
    run_all(&fixture, "CREATE TABLE t AS FROM range(10); CHECKPOINT").await;
    for (x, wanted) in [(1, "10 10"), (5, "50 0")] {
        let add =
            format!("BEGIN; ALTER TABLE t ADD x INT DEFAULT {x}, ADD tags INT[] DEFAULT [{x}]");
        run_all(&fixture, &add).await;
        let query = "SELECT sum(x), (SELECT count(*) FROM t WHERE array_has(tags, 1)) FROM t";
        check(&fixture, query, wanted).await;
        fixture.run("ROLLBACK").await;
    }
}
