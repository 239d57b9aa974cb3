//! `ttl` and `compact_with`, in the background and among other work.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Fixture, by_hand, eager};

const COLUMNS: &str = "t (id BIGINT, at TIMESTAMP, passes BIGINT)";
const COUNTING: &str = "time_column = 'at', compact_after = '1 day', \
                        compact_with = 'SELECT id, at, passes + 1 FROM rows'";
const TALLY: &str = "SELECT passes, count(*) FROM t GROUP BY 1 ORDER BY 1";

/// Rows with even ids are old.
fn rows(ids: std::ops::Range<u32>) -> String {
    format!(
        "SELECT value AS id, CAST(CASE WHEN value % 2 = 0 THEN '2001-01-01' ELSE '2200-01-01' END \
         AS TIMESTAMP) AS at, 0 AS passes FROM range({}, {})",
        ids.start, ids.end
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_is_transformed_once_whatever_else_happens() {
    for seed in 0..2 {
        let (mut fixture, mut rng) = (Fixture::with(eager()).await, StdRng::seed_from_u64(seed));
        fixture.run(&format!("CREATE TABLE {COLUMNS} WITH (sort_by = 'id', {COUNTING})")).await;
        let (mut ids, mut next) = (Vec::new(), 0);
        for _ in 0..40 {
            let some = rng.random_range(0..7);
            let sql = match rng.random_range(0..10) {
                0 => format!("UPDATE t SET id = id WHERE id % 7 = {some}"),
                1 => {
                    ids.retain(|id| id % 7 != some);
                    format!("DELETE FROM t WHERE id % 7 = {some}")
                }
                2 => format!("ALTER TABLE t SET (sort_by = '{}')", ["id", "at"][some as usize % 2]),
                3 => "ALTER TABLE t SET (compact_with = 'SELECT id, at, 1 + passes FROM rows')"
                    .into(),
                4 => ["OPTIMIZE TABLE t", "VACUUM RETAIN 0 HOURS"][some as usize % 2].into(),
                5 => {
                    fixture = fixture.start_again(eager()).await;
                    continue;
                }
                _ => {
                    let new = next..next + rng.random_range(1..120);
                    next = new.end;
                    ids.extend(new.clone());
                    format!("INSERT INTO t {}; CHECKPOINT", rows(new))
                }
            };
            fixture.run_each(&sql).await;
            let counts = "SELECT count(*), count(DISTINCT id), \
                          count(*) FILTER (WHERE passes > 1 - id % 2) FROM t";
            assert_eq!(fixture.run(counts).await, format!("{0} {0} 0", ids.len()), "{seed}: {sql}");
        }
        let old = ids.iter().filter(|id| *id % 2 == 0).count();
        fixture.until(TALLY, &format!("0 {}; 1 {old}", ids.len() - old)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn registered_files_are_transformed_and_expired_without_being_touched() {
    let fixture = Fixture::with(by_hand()).await;
    let path = fixture.folder.path().join("theirs.parquet");
    let add = format!("ALTER TABLE t ADD FILES '{}'", path.display());
    fixture.run(&format!("COPY ({}) TO '{}'", rows(0..10), path.display())).await;
    let contents = std::fs::read(&path).unwrap();
    fixture.run(&format!("CREATE TABLE {COLUMNS} WITH ({COUNTING})")).await;
    for _ in 0..2 {
        fixture.run_each(&format!("{add}; OPTIMIZE TABLE t")).await;
        assert_eq!(fixture.run(TALLY).await, "0 5; 1 5");
    }
    let expiring =
        format!("CREATE OR REPLACE TABLE {COLUMNS} WITH (time_column = 'at', ttl = '1 day')");
    fixture.run_each(&format!("{expiring}; {add}; OPTIMIZE TABLE t")).await;
    assert_eq!(fixture.run("SELECT count(*), min(id) FROM t").await, "5 1");
    assert_eq!(std::fs::read(&path).unwrap(), contents);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_transform_keeps_its_rows_and_lets_files_be_merged() {
    let fixture = Fixture::with(eager()).await;
    let failing = "compact_with = 'SELECT id, at, 1 / passes FROM rows'";
    fixture.run(&format!("CREATE TABLE {COLUMNS} WITH ({failing})")).await;
    for id in 0..16 {
        fixture.run_each(&format!("INSERT INTO t {}; CHECKPOINT", rows(id..id + 1))).await;
    }
    let state = "SELECT files < 9, compact_error ILIKE '%zero%' FROM system.tables";
    fixture.until(state, "true true").await;
    let fixture = fixture.start_again(by_hand()).await;
    assert_eq!(fixture.run(state).await, "true true");
    assert_eq!(fixture.run(TALLY).await, "0 16");

    let fixture = fixture.start_again(eager()).await;
    fixture.run("UPDATE t SET passes = -1").await;
    fixture.run("CHECKPOINT").await;
    let done = "SELECT bool_and(transformed), max(compact_error) FROM system.files, system.tables";
    fixture.until(done, "true NULL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transform_that_never_ends_stops_when_it_is_reset() {
    let fixture = Fixture::with(eager()).await;
    let endless = "SELECT max(value), max(at), 0 FROM rows, range(1000000000000000)";
    fixture.run(&format!("CREATE TABLE {COLUMNS} WITH (compact_with = '{endless}')")).await;
    fixture.run_each(&format!("INSERT INTO t {}; CHECKPOINT", rows(0..2))).await;
    fixture.until("SELECT state FROM system.compactions", "running").await;
    fixture.run("ALTER TABLE t RESET (compact_with)").await;
    fixture.until("SELECT DISTINCT state FROM system.compactions", "abandoned").await;
    assert_eq!(fixture.run(TALLY).await, "0 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_expire_in_the_background_and_whole_files_cost_no_writing() {
    let fixture = Fixture::with(eager()).await;
    let options = "partition_by = 'month(at)', time_column = 'at', ttl = '1 day'";
    fixture.run(&format!("CREATE TABLE {COLUMNS} WITH ({options})")).await;
    fixture.run(&format!("INSERT INTO t {}", rows(0..20))).await;
    fixture.until("SELECT count(*), min(id) FROM t", "10 1").await;
    assert_eq!(fixture.run("SELECT rows, deleted_rows FROM system.files").await, "10 0");
    assert_eq!(fixture.metric("compacted_bytes"), 0.0);

    fixture.run("INSERT INTO t VALUES (100, now(), 0)").await;
    fixture.run("ALTER TABLE t SET (ttl = '200 ms')").await;
    fixture.until("SELECT count(*) FROM t", "10").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_expires_what_is_quick_to() {
    let fixture = Fixture::with(by_hand()).await;
    fixture.run(&format!("CREATE TABLE {COLUMNS} WITH (time_column = 'at', ttl = '1 day')")).await;
    fixture.run(&format!("INSERT INTO t {}", rows(0..20))).await;
    assert_eq!(fixture.start_again(by_hand()).await.run("SELECT count(*) FROM t").await, "10");
}
