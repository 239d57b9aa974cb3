//! How many runs the background leaves, and what expires.

use std::time::Duration;

use fulmar_database::Options;

use super::{Fixture, ROWS, small, with_table};

const RUNS: &str = "SELECT count(DISTINCT last_version) FROM system.files";

fn eager() -> Options {
    let mut options = small();
    options.upkeep.interval = Duration::from_millis(2);
    options
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_stay_few_and_become_one_when_cold() {
    let fixture = with_table(small()).await;
    // Each is under half of the one before, but the last.
    for rows in [70, 22, 7, 2, 2] {
        let insert = format!("INSERT INTO t SELECT value, 1, {rows} FROM range({rows})");
        fixture.run_each(&format!("{insert}; CHECKPOINT")).await;
    }
    let sums = "SELECT count(*), sum(n), sum(last) FROM t";
    let wanted = fixture.run(sums).await;
    assert_eq!(wanted, format!("70 103 {}", 2 * 2 + 5 * 7 + 15 * 22 + 48 * 70));
    let fixture = fixture.start_again(eager()).await;
    fixture.until("SELECT count(DISTINCT last_version) <= 2 FROM system.files", "true").await;
    assert_eq!(fixture.run(sums).await, wanted);

    let mut options = eager();
    options.upkeep.cold_after = Duration::from_millis(1);
    let fixture = fixture.start_again(options).await;
    fixture.until(RUNS, "1").await;
    assert_eq!(fixture.run("SELECT rows, rows_counted FROM system.tables").await, "70 deltas");
    assert_eq!(fixture.run(sums).await, wanted);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_whose_sum_overflows_stays_whole_through_merges_of_many_files() {
    let fixture = Fixture::with(small()).await;
    let table = "CREATE TABLE t (k BIGINT, n TINYINT MERGE sum, last BIGINT) WITH (key = 'k')";
    fixture.run(table).await;
    for (first, n) in [(0, 100), (3000, -100)] {
        let rows =
            format!("SELECT value % 3, {n}, {first} + value FROM range(3000) ORDER BY value");
        fixture.run_each(&format!("INSERT INTO t {rows}; OPTIMIZE TABLE t")).await;
        let last = fixture.run("SELECT last FROM t WHERE k = 2").await;
        assert_eq!(last, (first + 2999).to_string());
    }
    assert_eq!(fixture.run(ROWS).await, "0 0 5997; 1 0 5998; 2 0 5999");
    assert_eq!(fixture.run("SELECT rows FROM system.tables").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sealed_memtable_keeps_one_row_for_a_hot_key_through_deletes() {
    let fixture = with_table(Options::default()).await;
    for first in (0..4000).step_by(500) {
        let rows = format!("SELECT value % 3, 1, value FROM range({first}, {first} + 500)");
        fixture.run(&format!("INSERT INTO t {rows} ORDER BY value")).await;
    }
    assert_eq!(fixture.run(ROWS).await, "0 1334 3999; 1 1333 3997; 2 1333 3998");
    fixture.run_each("DELETE FROM t WHERE k = 1; UPDATE t SET n = 5 WHERE k = 2").await;
    assert_eq!(fixture.run(ROWS).await, "0 1334 3999; 2 5 3998");
    assert_eq!(fixture.run("SELECT memtable_rows FROM system.tables").await, "1335");
}

#[tokio::test(flavor = "multi_thread")]
async fn old_keys_expire_whole() {
    let fixture = Fixture::with(small()).await;
    let table = "CREATE TABLE t (day DATE, n BIGINT MERGE sum) \
                 WITH (key = 'day', time_column = 'day', ttl = '10 days')";
    let insert = "INSERT INTO t VALUES ('2001-01-01', 1), ('2201-01-01', 1)";
    let script = [table, insert, "CHECKPOINT", insert, "CHECKPOINT", insert, "OPTIMIZE TABLE t"];
    fixture.run_each(&script.join(";")).await;
    assert_eq!(fixture.run("SELECT * FROM t").await, "2201-01-01 3");
}
