//! Reading aggregating tables: each way to merge runs where it should, and all give the same rows.

mod random;

use std::time::Duration;

use fulmar_database::Options;

use super::Fixture;

/// No background work, small files, and a write of a few hundred rows goes straight to them.
fn small() -> Options {
    let mut options = Options::default();
    options.upkeep.interval = Duration::from_secs(3600);
    options.write.file_rows_max = 250;
    options.write.logged_bytes_max = 16_000;
    options
}

/// Videos 0 to 99 on ten days each, with one play. Then some videos below 20 get two more plays in
/// a file, and video 5 gets four more in the memtable.
async fn totals() -> Fixture {
    let fixture = Fixture::with(small()).await;
    for sql in [
        "CREATE TABLE t (video INT, day INT, plays INT, best INT, note VARCHAR)
         WITH (key = 'video, day', merge = 'plays sum, best max')",
        "INSERT INTO t SELECT value / 10, value % 10, 1, value, 'old' FROM range(1000)",
        "OPTIMIZE TABLE t",
        "INSERT INTO t SELECT value, 3, 2, 0, 'filed' FROM range(20)",
        "CHECKPOINT",
        "INSERT INTO t VALUES (5, 3, 4, 2000, 'new'), (5, 10, 0, NULL, NULL)",
    ] {
        fixture.run(sql).await;
    }
    // Twice, which brings every column into the cache.
    for _ in 0..2 {
        fixture.run("SELECT * FROM t").await;
    }
    fixture
}

#[tokio::test(flavor = "multi_thread")]
async fn each_shortcut_runs_unless_it_is_off() {
    let fixture = totals().await;
    let cases = [
        (
            "key_seeks",
            "key_seeks=1",
            "SELECT * FROM t WHERE video = 5 AND day = 3",
            "5 3 7 2000 new",
        ),
        (
            "key_seeks",
            "key_seeks=1",
            "SELECT day FROM t WHERE video = 5 AND plays <> 1 ORDER BY 1",
            "3; 10",
        ),
        ("key_seeks", "key_seeks=1", "SELECT sum(plays) FROM t WHERE video IN (5, 7, 50)", "38"),
        ("lone_files", "lone_files=", "SELECT count(*) FROM t WHERE plays = 1", "980"),
        ("base_masks", "base_rows_masked=20", "SELECT count(*), max(note) FROM t", "1001 old"),
        (
            "delta_aggregation",
            "deltas=unmerged",
            "SELECT sum(plays), max(best) FROM t",
            "1044 2000",
        ),
        (
            "delta_aggregation",
            "deltas=unmerged",
            "SELECT day % 2, sum(plays), min(video) FROM t WHERE video < 10 GROUP BY 1 ORDER BY 1",
            "0 50 0; 1 74 0",
        ),
    ];
    for (setting, sign, sql, answer) in cases {
        for is_on in [false, true] {
            fixture.run(&format!("SET fulmar.{setting} = {is_on}")).await;
            let plan = fixture.run(&format!("EXPLAIN ANALYZE {sql}")).await;
            assert_eq!(plan.contains(sign), is_on, "{sql}: {plan}");
            assert_eq!(fixture.run(sql).await, answer, "{sql}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_that_could_tell_sees_merged_rows() {
    let fixture = totals().await;
    for (sql, answer) in [
        ("SELECT sum(plays), count(*) FROM t", "1044 1001"),
        ("SELECT max(plays) FROM t", "7"),
        ("SELECT min(best) FROM t WHERE day = 3", "3"),
        ("SELECT sum(plays) FROM t WHERE note = 'old'", "980"),
        ("SELECT sum(plays) FILTER (WHERE best > 1000) FROM t", "7"),
        ("SELECT sum(plays * plays) FROM t", "1200"),
        ("SELECT sum(DISTINCT plays) FROM t", "11"),
        ("SELECT sum(video) FROM t WHERE day = 3", "4950"),
        ("SELECT sum(plays) FROM t GROUP BY note ORDER BY 1", "0; 7; 57; 980"),
    ] {
        assert_eq!(fixture.run(sql).await, answer, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optimized_table_is_not_merged() {
    let fixture = totals().await;
    fixture.run("OPTIMIZE TABLE t").await;
    let plan = fixture.run("EXPLAIN ANALYZE SELECT * FROM t WHERE best > 1000").await;
    assert!(plan.contains("files_scanned=1") && !plan.contains("files_merged"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_look_up_needs_only_the_columns_that_its_own_first_runs_cache() {
    let fixture = totals().await;
    fixture.run("OPTIMIZE TABLE t").await;
    for (sql, answer) in [
        ("SELECT sum(plays) FROM t WHERE video = 5 AND day >= 0", "16"),
        ("SELECT best FROM t WHERE video = 5 AND best > 59", "2000"),
    ] {
        for _ in 0..3 {
            assert_eq!(fixture.run(sql).await, answer);
        }
        let plan = fixture.run(&format!("EXPLAIN ANALYZE {sql}")).await;
        assert!(plan.contains("key_seeks=1"), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_merge_goes_a_window_at_a_time() {
    let fixture = totals().await;
    fixture.run("INSERT INTO t SELECT value / 10, value % 10, 1, 0, 'all' FROM range(1000)").await;
    fixture.run("SET fulmar.merge_rows = 64").await;
    let plan = fixture.run("EXPLAIN ANALYZE SELECT * FROM t LIMIT 5").await;
    let (_, merged) = plan.split_once("deltas_merged=").expect(&plan);
    let merged: String = merged.chars().take_while(|it| !matches!(it, ',' | ']')).collect();
    assert!(merged.parse::<usize>().is_ok_and(|deltas| deltas < 900), "{plan}");
    assert_eq!(fixture.run("SELECT count(*), sum(plays) FROM t").await, "1001 2044");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_expression_sees_a_partial_row() {
    let fixture = totals().await;
    // Video 0 is guarded, and so is the one play that video 5 had at first.
    let guarded = "SELECT count(*) FROM t WHERE best >= 10 AND 100 / video = 20";
    assert_eq!(fixture.run(guarded).await, "10");
    let partial = "SELECT plays FROM t WHERE video < 20 AND day = 3 AND 6 / (plays - 1) = 1";
    assert_eq!(fixture.run(partial).await, "7");
    // A join's keys must take all of a key's deltas or none, whichever of them are encoded.
    fixture.run("SET fulmar.key_seeks = false").await;
    fixture.run("CREATE TABLE wanted AS SELECT CAST(7 AS INT) AS video").await;
    let joined = "SELECT count(*) FROM t JOIN wanted USING (video) WHERE 6 / (plays - 4) < 0";
    assert_eq!(fixture.run(joined).await, "10");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_total_that_does_not_fit_fails() {
    let fixture = totals().await;
    fixture.run("INSERT INTO t (video, day, plays) VALUES (5, 3, 2147483647)").await;
    for sql in ["SELECT plays FROM t", "SELECT plays FROM t WHERE video = 5 AND day = 3"] {
        let error = fixture.refusal(sql).await.to_string();
        assert!(error.contains("`plays`") && error.contains("video = 5 and day = 3"), "{error}");
    }
    assert_eq!(fixture.run("SELECT max(plays), count(best) FROM t WHERE day <> 3").await, "1 900");
    assert_eq!(fixture.run("SELECT max(plays) FROM t WHERE video = 5 AND day % 2 = 0").await, "1");
    fixture.run("CHECKPOINT").await;
    fixture.run("INSERT INTO t (video, day, plays) VALUES (5, 3, -7)").await;
    assert_eq!(fixture.run("SELECT max(plays) FROM t").await, "2147483647");
}
