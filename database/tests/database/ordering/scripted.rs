//! Orders in which one statement changes what a later one finds.

use std::fs;

use super::{
    AGGREGATING, Fixture, PLAIN, ROWS, block, outcomes, quiet, run_script, run_together, start,
    until_waiting, with_rows,
};

const RAISE: &str = "UPDATE t SET a = 2 WHERE a = 1";
const DIVIDE: &str = "UPDATE t SET n = 6 / (a - 2)";

/// The statements in their order of arrival, their outcomes, and the rows then.
const CASES: [(&[&str], &str, &str); 12] = [
    (&[RAISE, "DELETE FROM t WHERE a = 2"], "1 2", "3 3 0"),
    (&["DELETE FROM t WHERE a = 2", RAISE], "1 1", "1 2 0; 3 3 0"),
    (&[RAISE, "DELETE FROM public.t WHERE a = 1"], "1 0", "1 2 0; 2 2 0; 3 3 0"),
    (
        &[RAISE, "UPDATE t SET a = 3 WHERE a = 2", "UPDATE \"t\" x SET a = 4 WHERE x.a = 3"],
        "1 2 3",
        "1 4 0; 2 4 0; 3 4 0",
    ),
    (
        &["UPDATE t SET a = 4 WHERE a = 3", "UPDATE t SET a = 3 WHERE a = 2", RAISE],
        "1 1 1",
        "1 2 0; 2 3 0; 3 4 0",
    ),
    (
        &["UPDATE t SET n = n + 1", "UPDATE t SET n = n * 10", "UPDATE t SET n = n + a"],
        "3 3 3",
        "1 1 11; 2 2 12; 3 3 13",
    ),
    // The row at fault has gone, or has only just come.
    (&["DELETE FROM t WHERE a = 2", DIVIDE], "1 2", "1 1 -6; 3 3 6"),
    (
        &[RAISE, "UPDATE t SET n = 6 / (a - 2) WHERE id = 1", "DELETE FROM t WHERE a = 2"],
        "1 Invalid 2",
        "3 3 0",
    ),
    (&[DIVIDE, "DELETE FROM t WHERE a = 2"], "Invalid 1", "1 1 0; 3 3 0"),
    (
        &["UPDATE t SET a = 9 WHERE id = 1", "DELETE FROM t WHERE a = (SELECT max(a) FROM t)"],
        "1 1",
        "2 2 0; 3 3 0",
    ),
    (&[RAISE, "DELETE FROM t WHERE a = 2 AND random() < 1"], "1 2", "3 3 0"),
    (
        &["UPDATE t SET id = 7 WHERE id = 1", "UPDATE t SET n = 1 WHERE id = 7"],
        "1 1",
        "2 2 0; 3 3 0; 7 1 1",
    ),
];

async fn check(table: &str, meanwhile: &str) {
    for (statements, counts, rows) in CASES {
        let fixture = with_rows(quiet(), table).await;
        assert_eq!(run_together(&fixture, statements, meanwhile).await, counts, "{statements:?}");
        assert_eq!(fixture.run(ROWS).await, rows, "{statements:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_statement_sees_those_before_it_and_none_after() {
    check(PLAIN, "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rows_may_move_while_the_statements_wait() {
    check(PLAIN, "CHECKPOINT; OPTIMIZE TABLE t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregating_table_has_the_same_order() {
    check(AGGREGATING, "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_has_merged_with_another_is_found_as_merged() {
    let fixture = with_rows(quiet(), AGGREGATING).await;
    let statements = ["UPDATE t SET id = 3 WHERE id = 1", "DELETE FROM t WHERE a = 4"];
    assert_eq!(run_together(&fixture, &statements, "").await, "1 1");
    assert_eq!(fixture.run(ROWS).await, "2 2 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_values_of_one_key_are_not_taken_for_their_sum() {
    let fixture = with_rows(quiet(), AGGREGATING).await;
    let statements = [
        "UPDATE t SET a = 10 WHERE id = 1",
        "UPDATE t SET a = 20 WHERE id = 1",
        "DELETE FROM t WHERE a = 20",
    ];
    assert_eq!(run_together(&fixture, &statements, "").await, "1 1 1");
    assert_eq!(fixture.run(ROWS).await, "2 2 0; 3 3 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_may_change_while_the_statements_wait() {
    let cases = [
        ("ALTER TABLE t ADD COLUMN b INT DEFAULT 5", "1 2", "3 3 0 5"),
        ("TRUNCATE t", "0 0", ""),
        ("BEGIN; UPDATE t SET n = 8; COMMIT", "1 2", "3 3 8"),
    ];
    for (meanwhile, counts, rows) in cases {
        let fixture = with_rows(quiet(), PLAIN).await;
        let statements = [RAISE, "DELETE FROM t WHERE a = 2"];
        assert_eq!(run_together(&fixture, &statements, meanwhile).await, counts, "{meanwhile}");
        assert_eq!(fixture.run(ROWS).await, rows, "{meanwhile}");
    }
}

/// The table's one file is away from when all have searched, so none can have read it again.
#[tokio::test(flavor = "multi_thread")]
async fn a_correction_does_not_read_the_table_again() {
    let mut options = quiet();
    options.set("fulmar.column_cache", "false").unwrap();
    let fixture = Fixture::with(options).await;
    let [path, away] = ["t.parquet", "away"].map(|name| fixture.folder.path().join(name));
    let rows = "SELECT value AS id, value % 10 AS a, 0 AS n FROM range(1000)";
    let file = path.display();
    let script = format!("COPY ({rows}) TO '{file}'; {PLAIN}; ALTER TABLE t ADD FILES '{file}'");
    run_script(&fixture, &script).await;

    let head = block(&fixture).await;
    let add = "UPDATE t SET n = n + 1 WHERE a = 2";
    let tasks = start(&fixture, &[RAISE, add, add, "DELETE FROM t WHERE n = 2 OR a > 2"]).await;
    until_waiting(&fixture, tasks.len()).await;
    fs::rename(&path, &away).unwrap();
    fixture.refusal("SELECT sum(id) FROM t WHERE a = 2").await;
    drop(head);
    assert_eq!(outcomes(tasks).await, "100 200 200 900");
    fs::rename(&away, &path).unwrap();
    assert_eq!(fixture.run("SELECT count(*), max(a), max(n) FROM t").await, "100 0 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn more_statements_than_search_at_once_keep_their_order() {
    let fixture = with_rows(quiet(), PLAIN).await;
    let head = block(&fixture).await;
    // Only every tenth finds a row, and only if all of those before it have had their turns.
    let step = |at: usize| format!("UPDATE t SET n = {} WHERE id = 3 AND n = {at}", at + 10);
    let tasks = start(&fixture, &Vec::from_iter((0..280).map(step))).await;
    until_waiting(&fixture, tasks.len()).await;
    drop(head);
    let wanted = Vec::from_iter((0..280).map(|at| if at % 10 == 0 { "1" } else { "0" }));
    assert_eq!(outcomes(tasks).await, wanted.join(" "));
}
