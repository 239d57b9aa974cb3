//! Random changes of type among writes and upkeep, against a model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fulmar_database::{Cause, Database, Options};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{by_hand, check, reopened};
use crate::{Fixture, answer};

/// Floats come last, since they cannot be partitioned by.
const TYPES: [&str; 8] = [
    "SMALLINT",
    "INT",
    "BIGINT",
    "DECIMAL(12, 2)",
    "DECIMAL(24, 4)",
    "DECIMAL(6, 0)",
    "REAL",
    "DOUBLE",
];
const LAYOUTS: [&str; 4] = [
    "sort_by = 'id'",
    "sort_by = 'n DESC, id'",
    "sort_by = 'n', partition_by = 'bucket(3, n)'",
    "partition_by = 'n'",
];

fn small_files(mut options: Options) -> Options {
    (options.write.file_rows_max, options.write.logged_bytes_max) = (16, 1000);
    options
}

#[tokio::test(flavor = "multi_thread")]
async fn any_order_of_changes_and_writes_gives_the_rows_of_a_model() {
    for (seed, layout) in (0..).zip(LAYOUTS) {
        let (mut random, options) = (StdRng::seed_from_u64(seed), small_files(by_hand()));
        let types = &TYPES[..if layout.contains("partition_by") { 6 } else { 8 }];
        let mut fixture = Fixture::with(options.clone()).await;
        fixture.run(&format!("CREATE TABLE t (id INT, n SMALLINT) WITH ({layout})")).await;
        let (mut model, mut is_required) = (BTreeMap::<i64, Option<i64>>::new(), false);
        for step in 0..40 {
            let (pivot, data_type) =
                (random.random_range(-4..5), types.choose(&mut random).unwrap());
            let sql = match random.random_range(0..12) {
                0..=2 => {
                    let rows = (0..random.random_range(1..30)).map(|row| {
                        let is_null = !is_required && random.random_ratio(1, 10);
                        (step * 100 + row, (!is_null).then(|| random.random_range(-4..5)))
                    });
                    let rows = rows.collect_vec();
                    model.extend(rows.iter().copied());
                    let text = |n: &Option<i64>| n.map_or("NULL".to_owned(), |n| n.to_string());
                    let rows = rows.iter().map(|(id, n)| format!("({id}, {})", text(n))).join(", ");
                    format!("INSERT INTO t VALUES {rows}")
                }
                3 => {
                    model.retain(|_, n| n.is_some_and(|n| n != pivot));
                    format!("DELETE FROM t WHERE n = {pivot} OR n IS NULL")
                }
                4 => {
                    model.values_mut().flatten().filter(|n| **n < pivot).for_each(|n| *n += 2);
                    format!("UPDATE t SET n = n + 2 WHERE n < {pivot}")
                }
                5 | 6 => format!("ALTER TABLE t ALTER n TYPE {data_type}"),
                7 => {
                    model.values_mut().flatten().for_each(|n| *n = 1 - *n);
                    format!("ALTER TABLE t ALTER n TYPE {data_type} USING 1 - n")
                }
                8 if !is_required && model.values().any(Option::is_none) => {
                    let refusal = fixture.refusal("ALTER TABLE t ALTER n SET NOT NULL").await;
                    assert_eq!(refusal.cause(), Cause::NotNull, "seed {seed}: {refusal}");
                    continue;
                }
                8 => {
                    is_required = !is_required;
                    format!(
                        "ALTER TABLE t ALTER n {} NOT NULL",
                        if is_required { "SET" } else { "DROP" }
                    )
                }
                9 => "CHECKPOINT".to_owned(),
                10 => "OPTIMIZE TABLE t".to_owned(),
                _ => {
                    fixture = reopened(fixture, options.clone()).await;
                    "SELECT 1".to_owned()
                }
            };
            fixture.run(&sql).await;
            let kept = model.iter().filter_map(|(id, n)| Some((id, n.filter(|n| *n >= pivot)?)));
            let wanted = kept.map(|(id, n)| format!("{id} {n}")).join("; ");
            let query = format!(
                "SELECT id, CAST(n AS INT) FROM t WHERE n >= {pivot} ORDER BY id -- {seed}, after {sql:.60}"
            );
            check(&fixture, &query, &wanted).await;
            assert_eq!(fixture.run("SELECT count(*) FROM t").await, model.len().to_string());
        }
    }
}

/// Adds, changes and removes rows of its own until it is told to stop. Returns their count and sum.
async fn write(database: Database, writer: i64, stop: Arc<AtomicBool>) -> (i64, i64) {
    let (session, mut random) = (database.session(), StdRng::seed_from_u64(writer as u64));
    let mut rows = BTreeMap::<i64, i64>::new();
    for round in (0..).take_while(|_| !stop.load(Relaxed)) {
        let (new, old) = (writer * 1_000_000 + round * 100, rows.keys().copied().collect_vec());
        let statements = match (random.random_range(0..5), old.choose(&mut random)) {
            (0, Some(id)) => {
                rows.remove(id);
                format!("DELETE FROM t WHERE id = {id}")
            }
            (1, Some(id)) => {
                rows.entry(*id).and_modify(|n| *n += 1);
                format!("UPDATE t SET n = n + 1 WHERE id = {id}")
            }
            (2, Some(id)) => {
                rows.entry(*id).and_modify(|n| *n -= 5);
                rows.insert(new, 5);
                format!(
                    "BEGIN; UPDATE t SET n = n - 5 WHERE id = {id}; INSERT INTO t VALUES ({new}, 5); COMMIT"
                )
            }
            (kind, _) => {
                // The larger goes straight into files.
                let end = new + if kind == 3 { 99 } else { 1 };
                rows.extend((new..end).map(|id| (id, 1)));
                format!("INSERT INTO t SELECT value, 1 FROM range({new}, {end})")
            }
        };
        'again: loop {
            for sql in statements.split(';') {
                match session.sql(sql).await {
                    Err(error) if sql == " COMMIT" && error.cause() == Cause::Conflict => {
                        continue 'again;
                    }
                    outcome => drop(outcome.unwrap_or_else(|error| panic!("{sql}: {error}"))),
                }
            }
            break;
        }
    }
    (rows.len() as i64, rows.values().sum())
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_end_under_constant_writes_and_lose_none() {
    let mut options = small_files(Options::default());
    (options.write.file_rows_max, options.upkeep.flush_bytes) = (2000, 3000);
    options.upkeep.interval = Duration::from_millis(5);
    let fixture = Fixture::with(options.clone()).await;
    fixture.run("CREATE TABLE t (id BIGINT, n INT) WITH (sort_by = 'n')").await;
    let stop = Arc::new(AtomicBool::new(false));
    let writers =
        [1, 2, 3].map(|it| tokio::spawn(write(fixture.database.clone(), it, stop.clone())));
    let (totals, mut seen) =
        ("SELECT count(*), CAST(sum(n) AS BIGINT) FROM t WHERE n > -1000", String::new());
    let changes = [
        "TYPE BIGINT",
        "TYPE DOUBLE",
        "SET NOT NULL",
        "TYPE INT",
        "TYPE DECIMAL(12, 2)",
        "DROP NOT NULL",
        "TYPE INT",
    ];
    for change in changes.iter().cycle().take(14) {
        // Some write comes between any two.
        while fixture.run(totals).await == seen {
            tokio::task::yield_now().await;
        }
        let sql = format!("ALTER TABLE t ALTER n {change}");
        answer(fixture.session.sql(&sql).await).await.unwrap();
        seen = fixture.run(totals).await;
    }
    stop.store(true, Relaxed);
    let (mut count, mut sum) = (0, 0);
    for writer in writers {
        let own = writer.await.unwrap();
        (count, sum) = (count + own.0, sum + own.1);
    }
    check(&fixture, totals, &format!("{count} {sum}")).await;
    check(&reopened(fixture, options).await, totals, &format!("{count} {sum}")).await;
}
