//! Random writes, changes and upkeep, beside a map that does the same. `FULMAR_MODEL_SEEDS=50` runs
//! more seeds.

use std::collections::BTreeMap;
use std::time::Duration;

use fulmar_database::Options;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Fixture, small};

const TABLE: &str = "CREATE TABLE t (
      k INT, g VARCHAR, total BIGINT, low INT, high INT, earliest INT, latest INT, tiny TINYINT
    ) WITH (key = 'k, g', merge = 'total sum, low min, high max, earliest first, tiny sum')";
const KEYS: i64 = 40;
const TINY: usize = 5;

type Key = (Option<i64>, Option<i64>);
/// In the order of the table's columns.
type Values = [Option<i64>; 6];

#[derive(Clone, Default)]
struct Model(BTreeMap<Key, Values>);

impl Model {
    fn add(&mut self, key: Key, new: Values) {
        let merge = |old: &mut Values| {
            let both = |at: usize| old[at].into_iter().chain(new[at]);
            let sum = |at: usize| both(at).sum1::<i64>();
            *old = [sum(0), both(1).min(), both(2).max(), old[3], new[4], sum(TINY)];
        };
        self.0.entry(key).and_modify(merge).or_insert(new);
    }

    fn take(&mut self, is_wanted: impl Fn(&Key, &Values) -> bool) -> Vec<(Key, Values)> {
        self.0.extract_if(.., |key, values| is_wanted(key, values)).collect()
    }
}

fn text(values: impl IntoIterator<Item = Option<i64>>, separator: &str) -> String {
    values.into_iter().map(|it| it.map_or("NULL".to_owned(), |it| it.to_string())).join(separator)
}

fn maybe(rng: &mut StdRng, values: std::ops::Range<i64>) -> Option<i64> {
    rng.random_bool(0.9).then(|| rng.random_range(values))
}

/// Runs one statement that writes, on both.
async fn write(fixture: &Fixture, model: &mut Model, rng: &mut StdRng) {
    let (bound, limit) = (rng.random_range(0..KEYS), rng.random_range(0..300));
    let (sql, count) = match rng.random_range(0..10) {
        0 => {
            let gone = model.take(|key, _| key.0.is_none_or(|k| k == bound));
            (format!("DELETE FROM t WHERE k = {bound} OR k IS NULL"), gone.len())
        }
        1 => {
            let gone = model.take(|_, values| values[0] > Some(limit));
            (format!("DELETE FROM t WHERE total > {limit}"), gone.len())
        }
        2 | 3 => {
            let step = rng.random_range(-1..=1);
            let old = model.take(|key, values| key.0 > Some(bound) && values[4].is_some());
            for ((k, g), values) in &old {
                let [total, low, high, _, latest, _] = *values;
                let new = [total.map(|it| it / 2), low, high, latest, latest, Some(1)];
                model.add((k.map(|k| k + step), *g), new);
            }
            let set = format!("k = k + {step}, total = total / 2, earliest = latest, tiny = 1");
            (format!("UPDATE t SET {set} WHERE k > {bound} AND latest IS NOT NULL"), old.len())
        }
        _ => {
            let count = *[1, 3, 20, 150].choose(rng).unwrap();
            let rows = (0..count).map(|_| {
                let key = (maybe(rng, 0..KEYS), maybe(rng, 0..2));
                let values = [(); 6].map(|()| maybe(rng, -90..100));
                model.add(key, values);
                let g = key.1.map_or("NULL".to_owned(), |g| format!("'{g}'"));
                format!("({}, {g}, {})", text([key.0], ""), text(values, ", "))
            });
            (format!("INSERT INTO t VALUES {}", rows.collect_vec().join(", ")), count)
        }
    };
    assert_eq!(fixture.run(&sql).await, count.to_string(), "{sql:.200}");
}

async fn compare(fixture: &Fixture, model: &Model) {
    let rows = model.0.iter().map(|(key, values)| {
        text([key.0, key.1].into_iter().chain(values[..TINY].iter().copied()), " ")
    });
    let wanted = rows.collect_vec().join("; ");
    let all = "SELECT * EXCEPT (tiny) FROM t ORDER BY k NULLS FIRST, g NULLS FIRST";
    assert_eq!(fixture.run(all).await, wanted);
}

/// Reads one sum that often does not fit. The error would end a transaction.
async fn compare_tiny(fixture: &Fixture, model: &Model, rng: &mut StdRng) {
    let k = rng.random_range(0..KEYS);
    let wanted = model.0.get(&(Some(k), Some(0))).map(|values| values[TINY]);
    let found = fixture.try_run(&format!("SELECT tiny FROM t WHERE k = {k} AND g = '0'")).await;
    match wanted.flatten().is_none_or(|total| i8::try_from(total).is_ok()) {
        true => assert_eq!(found.unwrap(), text(wanted, "")),
        false => assert!(found.unwrap_err().to_string().contains("`tiny`")),
    }
}

fn options(seed: u64) -> Options {
    let mut options = small();
    // Half of the seeds have flushes and merges go on under their statements.
    if seed.is_multiple_of(2) {
        options.upkeep.interval = Duration::from_millis(3);
        options.upkeep.flush_age = Duration::from_millis(20);
        options.write.buffer_bytes_max = 4000;
    }
    options
}

async fn run(seed: u64) {
    let (rng, mut model) = (&mut StdRng::seed_from_u64(seed), Model::default());
    let mut fixture = Fixture::with(options(seed)).await;
    fixture.run(TABLE).await;
    for _ in 0..50 {
        match rng.random_range(0..16) {
            0 | 1 => drop(fixture.run("CHECKPOINT").await),
            2 => drop(fixture.run("OPTIMIZE TABLE t").await),
            3 => fixture = fixture.start_again(options(seed)).await,
            4 => {
                let layouts = [
                    "SET (sort_by = 'g, k')",
                    "SET (partition_by = 'g')",
                    "SET (partition_by = 'bucket(3, k)')",
                    "RESET (sort_by, partition_by)",
                ];
                fixture.run(&format!("ALTER TABLE t {}", layouts.choose(rng).unwrap())).await;
            }
            5 | 6 => {
                let mut draft = model.clone();
                fixture.run("BEGIN").await;
                for _ in 0..4 {
                    write(&fixture, &mut draft, rng).await;
                    compare(&fixture, &draft).await;
                }
                if rng.random() {
                    fixture.run("OPTIMIZE TABLE t").await;
                }
                let commits = rng.random_bool(0.8);
                fixture.run(if commits { "COMMIT" } else { "ROLLBACK" }).await;
                model = if commits { draft } else { model };
            }
            _ => write(&fixture, &mut model, rng).await,
        }
        compare(&fixture, &model).await;
        compare_tiny(&fixture, &model, rng).await;
    }
    fixture.database.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_table_equals_its_model() {
    let count = std::env::var("FULMAR_MODEL_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..count {
        println!("seed {seed}");
        run(seed).await;
    }
}
