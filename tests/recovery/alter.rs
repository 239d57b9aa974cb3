//! A process is killed at random moments while it changes a column's type and takes writes.

use std::path::Path;
use std::time::Duration;

use fulmar::{Database, Options};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::process::{Second, part, tell};
use crate::text::rows_as_text;

/// The type after an even number of changes, and after an odd one.
const TYPES: [&str; 2] = ["Int64", "Utf8View"];

async fn run(database: &Database, sql: &str) -> Vec<Vec<String>> {
    rows_as_text(&database.session().sql(sql).await.unwrap().into_batches().await.unwrap())
}

/// How many changes and inserts there have been. Each change adds one to all the first rows.
async fn progress(database: &Database) -> [u64; 2] {
    let first = "SELECT CAST(n AS BIGINT) - id, arrow_typeof(n), count(*) FROM t WHERE id < 0 GROUP BY 1, 2";
    let groups = run(database, first).await;
    let changes = groups[0][0].parse::<u64>().unwrap();
    assert_eq!(groups, [[&*changes.to_string(), TYPES[changes as usize % 2], "3000"]]);
    let later =
        "SELECT count(*), count(DISTINCT id), coalesce(max(id) + 1, 0) FROM t WHERE id >= 0";
    let counts = run(database, later).await.remove(0);
    assert!(counts.iter().all(|count| *count == counts[0]), "rows are lost or doubled: {counts:?}");
    [changes, counts[0].parse().unwrap()]
}

async fn work_until_killed(folder: &Path) {
    let mut options = Options::default();
    options.write.file_rows_max = 500;
    let database = Database::open_with(folder, options).await.unwrap();
    let [changes, inserts] = progress(&database).await;
    let alter = async {
        for change in changes + 1.. {
            let to = ["BIGINT", "TEXT"][change as usize % 2];
            run(&database, &format!("ALTER TABLE t ALTER n TYPE {to} USING CAST(n AS BIGINT) + 1"))
                .await;
            tell(format!("0 {change}"));
        }
    };
    let insert = async {
        for id in inserts.. {
            run(&database, &format!("INSERT INTO t (id) VALUES ({id})")).await;
            tell(format!("1 {}", id + 1));
        }
    };
    tokio::join!(alter, insert);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_leaves_a_change_of_type_whole_or_undone() {
    if let Some(folder) = part() {
        return work_until_killed(folder.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(folder.path()).await.unwrap();
    run(&database, "CREATE TABLE t AS SELECT value AS id, value AS n FROM range(-3000, 0)").await;
    database.close().await.unwrap();
    let mut acknowledged = [0; 2];
    for seed in 0..6 {
        let mut worker = Second::start(folder.path().to_str().unwrap());
        let mut note = |message: String| {
            let (kind, count) = message.split_once(' ').unwrap();
            acknowledged[kind.parse::<usize>().unwrap()] = count.parse().unwrap();
            kind == "0"
        };
        // Every other life lasts beyond a switch.
        while !note(worker.message().expect("the worker failed")) && seed % 2 == 1 {}
        std::thread::sleep(Duration::from_micros(
            StdRng::seed_from_u64(seed).random_range(0..40_000),
        ));
        worker.process.kill().unwrap();
        while let Some(message) = worker.message() {
            note(message);
        }
        drop(worker);

        let database = Database::open(folder.path()).await.unwrap();
        let found = progress(&database).await;
        // What was under way may have landed.
        let is_right = |at: usize| (acknowledged[at]..=acknowledged[at] + 1).contains(&found[at]);
        assert!(is_right(0) && is_right(1), "seed {seed}: {found:?} for {acknowledged:?}");
        acknowledged = found;
        run(&database, "VACUUM RETAIN 0 HOURS").await;
        let tables = folder.path().join("data").read_dir().unwrap();
        let stored = tables.flat_map(|table| table.unwrap().path().read_dir().unwrap()).count();
        assert_eq!(
            run(&database, "SELECT path FROM system.files").await.len(),
            stored,
            "seed {seed}"
        );
        database.close().await.unwrap();
    }
}
