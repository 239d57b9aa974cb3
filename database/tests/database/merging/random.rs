//! Random aggregating tables, beside a plain table of the rows that a map has merged.
//!
//! The map holds small numbers. Each column turns them into values of its type, in a way that keeps
//! their order and, under `sum`, their sums.

use std::collections::BTreeMap;

use fulmar_exec::Encoding;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{Fixture, small};

/// A type, and its value for the integer `#`.
type Kind = (&'static str, &'static str);

const SUMMED: [Kind; 4] =
    [("INT", "#"), ("BIGINT", "# * 1000000007"), ("DECIMAL(14, 2)", "#"), ("DOUBLE", "# * 0.5")];
const ORDERED: [Kind; 9] = [
    ("SMALLINT", "#"),
    ("BIGINT", "# * 1000000007"),
    ("BIGINT UNSIGNED", "# + 500"),
    ("DECIMAL(30, 2)", "#"),
    ("DATE", "CAST(# AS INT)"),
    ("TIMESTAMP", "to_timestamp_seconds(# * 3600)"),
    ("VARCHAR", "'k' || (# + 5000)"),
    // Longer than a zone's bounds.
    ("VARCHAR", "repeat('é', 30) || (# + 5000)"),
    ("BYTEA", "'k' || (# + 5000)"),
];
const BOOLEAN: Kind = ("BOOLEAN", "# > 0");
/// NaN is above every number.
const FLOAT: Kind = ("DOUBLE", "CASE WHEN # > 80 THEN CAST('NaN' AS DOUBLE) ELSE # * 0.5 END");
const LIST: Kind = ("BIGINT[]", "make_array(#, 1)");

const NAMES: [&str; 7] = ["a", "b", "total", "low", "high", "earliest", "latest"];
const SWITCHES: [&str; 10] = [
    "key_seeks",
    "lone_files",
    "base_masks",
    "delta_aggregation",
    "zone_maps",
    "encoded_filters",
    "column_cache",
    "scan_aggregation",
    "lookup_joins",
    "plan_cache",
];

type Row = [Option<i64>; 7];

struct Trial {
    fixture: Fixture,
    rng: StdRng,
    kinds: [Kind; 7],
    /// How many values each column of the key has.
    widths: [i64; 2],
    model: BTreeMap<[Option<i64>; 2], Row>,
}

impl Trial {
    async fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut options = small();
        options.encoding = Encoding::NAMED[seed as usize % Encoding::NAMED.len()].1;
        let mut pick =
            |some: &[Kind], more: &[Kind]| *[some, more].concat().choose(&mut rng).unwrap();
        let kinds = [
            pick(&ORDERED, &[]),
            pick(&ORDERED, &[BOOLEAN]),
            pick(&SUMMED, &[]),
            pick(&ORDERED, &[FLOAT, BOOLEAN]),
            pick(&ORDERED, &[FLOAT, FLOAT]),
            pick(&ORDERED, &[LIST, FLOAT]),
            pick(&ORDERED, &[LIST, LIST]),
        ];
        let widths = match kinds[1] {
            BOOLEAN => [400, 2],
            _ => *[[400, 2], [40, 20], [3, 300]].choose(&mut rng).unwrap(),
        };
        let fixture = Fixture::with(options).await;
        let columns = NAMES.iter().zip(kinds).map(|(name, (of, _))| format!("{name} {of}"));
        let columns = columns.collect_vec().join(", ");
        let merge = "total sum, low min, high max, earliest first";
        fixture
            .run(&format!("CREATE TABLE t ({columns}) WITH (key = 'a, b', merge = '{merge}')"))
            .await;
        fixture.run(&format!("CREATE TABLE model ({columns})")).await;
        Self { fixture, rng, kinds, widths, model: BTreeMap::new() }
    }

    fn value(&self, column: usize, number: impl ToString) -> String {
        let (of, value) = self.kinds[column];
        format!("CAST({} AS {of})", value.replace('#', &format!("({})", number.to_string())))
    }

    async fn insert(&self, table: &str, rows: &[Row]) {
        let text = |value: &Option<i64>| value.map_or("NULL".to_owned(), |it| it.to_string());
        let rows = rows.iter().enumerate();
        let rows = rows.map(|(at, row)| format!("({at}, {})", row.iter().map(text).join(", ")));
        let rows = rows.collect_vec().join(", ");
        let value = |at: usize| self.value(at, format!("CAST(column{} AS BIGINT)", at + 2));
        let values = (0..NAMES.len()).map(|at| {
            format!("CASE WHEN column{} IS NOT NULL THEN {} END AS c{at}", at + 2, value(at))
        });
        let values = values.collect_vec().join(", ");
        let sql =
            format!("INSERT INTO {table} SELECT {values} FROM (VALUES {rows}) ORDER BY column1");
        self.fixture.run(&sql).await;
    }

    /// Deltas for all the keys, or for a stretch of them.
    async fn write(&mut self, count: usize) {
        let ([mut a, b], rng) = (self.widths.map(|width| 0..width), &mut self.rng);
        if count < 500 && rng.random() {
            a.start = rng.random_range(a.clone());
            a.end = a.start + 1 + a.end / 10;
        }
        let nulls = *[0.0, 0.05].choose(rng).unwrap();
        let rows = (0..count).map(|_| -> Row {
            std::array::from_fn(|at| {
                let range = [&a, &b].get(at).map_or(-90..100, |&range| range.clone());
                (!rng.random_bool(nulls)).then(|| rng.random_range(range))
            })
        });
        let rows = rows.collect_vec();
        for new in &rows {
            let merge = |old: &mut Row| {
                let both = |at: usize| old[at].into_iter().chain(new[at]);
                *old =
                    [old[0], old[1], both(2).sum1(), both(3).min(), both(4).max(), old[5], new[6]];
            };
            self.model.entry([new[0], new[1]]).and_modify(merge).or_insert(*new);
        }
        self.insert("t", &rows).await;
    }

    async fn change(&mut self) {
        let sql = match self.rng.random_range(0..12) {
            0..3 => "CHECKPOINT".to_owned(),
            3 => {
                let order = ["b, a", "a, b"].choose(&mut self.rng).unwrap();
                format!("ALTER TABLE t SET (sort_by = '{order}')")
            }
            4 | 5 => {
                let gone = self.rng.random_range(0..self.widths[0]);
                self.model.retain(|key, _| key[0] != Some(gone) || key[1] == Some(1));
                let (a, b) = (self.value(0, gone), self.value(1, 1));
                format!("DELETE FROM t WHERE a = {a} AND (b IS DISTINCT FROM {b})")
            }
            _ => {
                let count = *[1, 1, 5, 40, 40, 300].choose(&mut self.rng).unwrap();
                return self.write(count).await;
            }
        };
        self.fixture.run(&sql).await;
    }

    fn test_of_key(&mut self, column: usize) -> String {
        let mut numbers = [(); 3].map(|()| self.rng.random_range(0..self.widths[column]));
        numbers.sort_unstable();
        let (name, [x, y, z]) = (NAMES[column], numbers.map(|number| self.value(column, number)));
        match self.rng.random_range(0..9) {
            0..3 => format!("{name} = {y}"),
            3 => format!("{name} IN ({x}, {y}, {z})"),
            4 => format!("{name} BETWEEN {x} AND {y}"),
            5 => format!("{name} IS NULL"),
            6 => format!("({name} IS NULL OR {name} = {x})"),
            7 => format!("{name} <> {y}"),
            _ => format!("coalesce({name}, {z}) > {y}"),
        }
    }

    /// Of the table `$t`.
    fn query(&mut self) -> String {
        let bound = self.rng.random_range(-60..60);
        let (total, low) = (self.value(2, bound), self.value(3, bound));
        let tests = [
            (0.6, self.test_of_key(0)),
            (0.4, self.test_of_key(1)),
            (0.2, format!("total > {total}")),
            (0.1, format!("(low < {low} OR {})", self.test_of_key(0))),
        ];
        let tests = tests.into_iter().filter(|(chance, _)| self.rng.random_bool(*chance));
        let tests = tests.map(|(_, test)| test).chain(["true".to_owned()]).join(" AND ");
        let (from, keys) = (format!("FROM $t WHERE {tests}"), self.test_of_key(0));
        match self.rng.random_range(0..10) {
            0 => format!("SELECT count(*) {from}"),
            1 => format!("SELECT sum(total), min(low), max(high) {from}"),
            2 => format!("SELECT b, sum(total), min(low), max(a) {from} GROUP BY b ORDER BY b"),
            3 => format!("SELECT a, count(latest), max(total) {from} GROUP BY a ORDER BY a"),
            4 => format!("SELECT a, b, latest {from} ORDER BY a DESC, b LIMIT 3"),
            5 => format!("SELECT a, b, total {from} ORDER BY total DESC NULLS LAST, a, b LIMIT 3"),
            6 => {
                format!("SELECT * {from} AND a IN (SELECT a FROM model WHERE {keys}) ORDER BY a, b")
            }
            _ => format!("SELECT * {from} ORDER BY a, b"),
        }
    }

    async fn compare(&mut self) {
        self.fixture.run("TRUNCATE model").await;
        self.insert("model", &self.model.values().copied().collect_vec()).await;
        for _ in 0..2 {
            let rows = [24, 100, 400, 131_072].choose(&mut self.rng).unwrap();
            let mut settings = vec![format!("SET fulmar.merge_rows = {rows}")];
            for name in SWITCHES {
                settings.push(format!("SET fulmar.{name} = {}", self.rng.random_bool(0.85)));
            }
            for setting in &settings {
                self.fixture.run(setting).await;
            }
            for _ in 0..3 {
                let sql = self.query();
                let wanted = self.fixture.run(&sql.replace("$t", "model")).await;
                // The second run may cache columns, and the third may use a kept plan.
                for _ in 0..3 {
                    let found = self.fixture.run(&sql.replace("$t", "t")).await;
                    assert_eq!(found, wanted, "{sql} after {settings:?}");
                }
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_merge_equals_the_model() {
    let count = std::env::var("FULMAR_MODEL_SEEDS").map_or(7, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut trial = Trial::new(seed).await;
        println!("seed {seed}: {:?}", trial.kinds);
        let mut first_steps = ["write", "write", "partition", "optimize", "optimize"];
        first_steps[1..].shuffle(&mut trial.rng);
        for step in &first_steps[..3] {
            match *step {
                "write" => trial.write(700).await,
                "optimize" => drop(trial.fixture.run("OPTIMIZE TABLE t").await),
                _ => drop(
                    trial.fixture.run("ALTER TABLE t SET (partition_by = 'bucket(3, a)')").await,
                ),
            }
        }
        for _ in 0..2 {
            for _ in 0..6 {
                trial.change().await;
            }
            trial.compare().await;
        }
    }
}
