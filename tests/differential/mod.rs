//! Random tables and queries must give what stock DataFusion gives over a `MemTable`.
//!
//! The generators keep clear of what stock DataFusion gets wrong, which the scripts in `slt/` cover.
//! `FULMAR_SEEDS=100..900` runs other seeds.

mod changes;
mod crowds;
mod deleted;
mod queries;
mod shortcuts;
mod tables;
mod views;

use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use fulmar::{Database, Encoding, Options, Session};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::tables::Table;
use crate::nodes::{self, AS_LEADER, Parts};
use crate::text::{TextRows, rows_as_text, sorted};

const QUERIES_PER_TABLE: usize = 16;

const SWITCHES: [&str; 16] = [
    "zone_maps",
    "seeks",
    "encoded_filters",
    "scan_aggregation",
    "union_shortcuts",
    "wide_aggregation",
    "column_cache",
    "block_summaries",
    "inverted_indexes",
    "cracking",
    "dynamic_filters",
    "lookup_joins",
    "plan_cache",
    "shared_scans",
    "query_index",
    "pooled_aggregation",
];

/// Enough to force each encoding once.
fn seeds() -> std::ops::Range<u64> {
    crate::seeds(0..2 * Encoding::NAMED.len() as u64)
}

#[tokio::test(flavor = "multi_thread")]
async fn with_adaptive_encodings() {
    check_all(seeds().filter(|seed| seed % 2 == 0), None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_forced_encodings() {
    check_all(seeds().filter(|seed| seed % 2 == 1), None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_three_nodes() {
    check_all(crate::seeds(0..2), Some(AS_LEADER)).await;
}

async fn check_all(seeds: impl Iterator<Item = u64>, parts: Option<Parts>) {
    let mut failures = Vec::new();
    for seed in seeds {
        failures.extend(check(seed, parts).await);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

async fn run(session: &Session, sql: &str) -> Vec<RecordBatch> {
    let batches = async { session.sql(sql).await?.into_batches().await };
    batches.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Describes each query that gave another answer.
async fn check(seed: u64, parts: Option<Parts>) -> Vec<String> {
    let mut failures = Vec::new();
    let random = &mut StdRng::seed_from_u64(seed);
    let table = Table::draw(random);

    let folder = tempfile::tempdir().unwrap();
    let forced = Encoding::NAMED[seed as usize / 2 % Encoding::NAMED.len()].1;
    let encoding = if seed.is_multiple_of(2) { Encoding::Adaptive } else { forced };
    let options = Options { encoding, ..Options::default() };
    let (database, workers) =
        nodes::open(&folder.path().join("db"), &options, parts).await.unwrap();
    fill(random, &database, &table, folder.path()).await;
    let rows = match seed % 3 {
        0 => table.rows.clone(),
        _ => changes::change(random, &database.session(), &table).await,
    };
    let reference = changes::reference(&rows);
    let all = sorted(rows_as_text(&run(&database.session(), "SELECT * FROM t").await));
    let differs = difference(&all, &sorted(rows_as_text(&[rows])));
    failures.extend(differs.map(|difference| format!("seed {seed}: the table\n{difference}")));

    for _ in 0..QUERIES_PER_TABLE {
        let (shape, session) = (random.random::<u64>(), database.session());
        if shape.is_multiple_of(4) {
            crate::force_sharing(&session);
        }
        let partitions = random.random_range(1..4);
        run(&session, &format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        if random.random() {
            run(&session, "SET fulmar.wide_groups_min = 2").await;
        }
        // The first run streams from Parquet; the second fills the caches of columns and of plans.
        for round in 0..5 {
            if round == 4 && random.random() {
                run(&session, &format!("SET fulmar.{} = false", SWITCHES.choose(random).unwrap()))
                    .await;
            }
            let sql = queries::draw(shape, random, &table);
            let expected = async { reference.sql(&sql).await?.collect().await };
            let expected =
                expected.await.unwrap_or_else(|error| panic!("seed {seed}: {sql}: {error}"));
            let expected = sorted(rows_as_text(&expected));
            let found = sorted(rows_as_text(&run(&session, &sql).await));
            if let Some(difference) = difference(&found, &expected) {
                failures
                    .push(format!("seed {seed}, {encoding:?}, round {round}: {sql}\n{difference}"));
                break;
            }
        }
    }
    assert!(workers.is_empty() || nodes::calls_served(&workers) > 0.0);
    nodes::close(&database, &workers).await;
    failures
}

/// Brings each slice of the rows in by a different path.
async fn fill(random: &mut StdRng, database: &Database, table: &Table, folder: &Path) {
    let session = database.session();
    let write = |name: &str, rows: &RecordBatch| write_parquet(&folder.join(name), rows);
    let empty = write("empty.parquet", &table.rows.slice(0, 0));
    run(&session, &format!("CREATE TABLE t {} AS SELECT * FROM {empty}", table.options)).await;
    let (mut start, total) = (0, table.rows.num_rows());
    while start < total {
        let length = random.random_range(1..=total).min(total - start);
        let rows = table.rows.slice(start, length);
        let path = random.random_range(0..5);
        if path == 0 {
            let file = write(&format!("{start}.parquet"), &rows);
            run(&session, &format!("ALTER TABLE t ADD FILES {file}")).await;
        } else {
            database.insert("t", [rows]).await.unwrap();
        }
        match path {
            1 | 2 => drop(run(&session, "CHECKPOINT").await),
            3 => drop(run(&session, "OPTIMIZE TABLE t").await),
            _ => {}
        }
        start += length;
    }
}

/// In small row groups and pages. Gives the path as a literal.
fn write_parquet(path: &Path, rows: &RecordBatch) -> String {
    let small = WriterProperties::builder().set_max_row_group_row_count(Some(3000));
    let small = small.set_data_page_row_count_limit(200).set_write_batch_size(100).build();
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(small)).unwrap();
    writer.write(rows).and_then(|()| writer.close()).unwrap();
    format!("'{}'", path.display())
}

/// Floats may differ in their last digits, since they are added in another order.
fn difference(found: &TextRows, expected: &TextRows) -> Option<String> {
    let same = |(a, b): (&String, &String)| {
        let close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-9 * a.abs().max(1.0);
        a == b || a.contains('.') && a.parse().ok().zip(b.parse().ok()).is_some_and(close)
    };
    match found.iter().zip(expected).find(|(a, b)| !a.iter().zip(b.iter()).all(same)) {
        Some((found, expected)) => Some(format!("found {found:?}\nexpected {expected:?}")),
        None => (found.len() != expected.len())
            .then(|| format!("found {} rows, expected {}", found.len(), expected.len())),
    }
}
