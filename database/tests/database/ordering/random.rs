//! Random crowds of changes, against the same statements run one at a time.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{AGGREGATING, Fixture, PLAIN, ROWS, outcome, outcomes, quiet, run_script, start};

const ROUNDS: usize = 4;
const CROWD: usize = 12;

fn statement(rng: &mut StdRng) -> String {
    let (id, a, b) = (rng.random_range(0..300), rng.random_range(0..12), rng.random_range(0..12));
    let conditions = [
        format!("id = {id}"),
        format!("id = {}", id % 3),
        format!("a = {a}"),
        format!("a = {a} AND n % 2 = 0"),
        format!("id BETWEEN {id} AND {id} + 9"),
        format!("n = {a} AND id < {id}"),
        format!("id = (SELECT max(id) FROM t WHERE a = {a})"),
    ];
    let condition = conditions.choose(rng).unwrap();
    let value = match rng.random_range(0..8) {
        0 => return format!("DELETE FROM t WHERE {condition}"),
        1 | 2 => format!("a = {b}"),
        3 => "a = (a + 1) % 12, n = n + 1".to_owned(),
        4 => format!("n = n * 3 % 7 + {b}"),
        5 => format!("n = 24 / (a - {b})"),
        6 => format!("id = (id + {b}) % 300"),
        _ => "n = n + 1".to_owned(),
    };
    format!("UPDATE t SET {value} WHERE {condition}")
}

/// An odd seed has all scans share their passes.
async fn trial(seed: u64, table: &str, logged_bytes_max: usize) {
    let (mut rng, mut options) = (StdRng::seed_from_u64(seed), quiet());
    if seed % 2 == 1 {
        options.set("fulmar.crowd_min", "1").unwrap();
        options.set("fulmar.shared_rows_min", "0").unwrap();
    }
    options.write.file_rows_max = 64;
    options.write.logged_bytes_max = logged_bytes_max;
    let (crowded, serial) = (Fixture::with(options).await, Fixture::with(quiet()).await);
    let mut script = table.to_owned();
    for round in 0..ROUNDS {
        let rows = format!("SELECT value, value % 12, 0 FROM range({round}, 300, 3)");
        script += &format!("; INSERT INTO t {rows}");
        run_script(&crowded, &script).await;
        run_script(&serial, &std::mem::take(&mut script)).await;

        let statements = Vec::from_iter((0..CROWD).map(|_| statement(&mut rng)));
        let upkeep = ["", "CHECKPOINT", "CHECKPOINT; OPTIMIZE TABLE t"].choose(&mut rng).unwrap();
        let tasks = start(&crowded, &statements).await;
        run_script(&crowded, upkeep).await;
        let mut wanted = Vec::new();
        for sql in &statements {
            wanted.push(outcome(serial.try_run(sql).await));
        }
        let case = format!("seed {seed}, round {round}: {statements:#?}");
        assert_eq!(outcomes(tasks).await, wanted.join(" "), "{case}");
        assert_eq!(crowded.run(ROWS).await, serial.run(ROWS).await, "{case}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_gives_what_its_statements_give_one_at_a_time() {
    for seed in 0..2 {
        trial(seed, PLAIN, 16 << 20).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_one_whose_changes_are_too_large_for_the_log() {
    trial(2, PLAIN, 1100).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_one_in_an_aggregating_table() {
    trial(3, AGGREGATING, 16 << 20).await;
}
