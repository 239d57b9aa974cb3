//! The policy's bounds, over thousands of flushes of files that exist only in a catalog.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use fulmar_catalog::{
    Catalog, Change, ColumnId, ColumnSource, DataFile, Definition, FileColumn, FileId, Layout,
    Location, SortKey, Table, TableId, Value, Version, Zone,
};
use fulmar_database::{Policy, WriteOptions};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const TABLE: TableId = TableId(1);
const KEY: ColumnId = ColumnId(1);
const FILE_ROWS: u64 = 1 << 20;
const KEYS: i128 = 1 << 40;

struct Model {
    catalog: Catalog,
    policy: Policy,
    version: u64,
    files: u128,
    flushed_rows: u64,
    rewritten_rows: u64,
    /// The most times that any row of each file has been rewritten.
    rewrites: BTreeMap<FileId, u32>,
}

fn layout() -> Layout {
    Layout { sort_by: vec![SortKey { column: KEY, descending: false }], ..Layout::default() }
}

fn keys(file: &DataFile) -> RangeInclusive<i128> {
    match (&file.zone(KEY).min, &file.zone(KEY).max) {
        (Some(Value::Ordinal(min)), Some(Value::Ordinal(max))) => *min..=*max,
        _ => unreachable!(),
    }
}

impl Model {
    fn new() -> Self {
        let policy = Policy::new(&WriteOptions::default());
        let (catalog, version, files, flushed_rows, rewritten_rows, rewrites) = Default::default();
        let mut model =
            Self { catalog, policy, version, files, flushed_rows, rewritten_rows, rewrites };
        let fields = [Arc::new(Field::new("key", DataType::Int64, false))];
        let definition = Arc::new(Definition { layout: layout(), ..Definition::new(fields) });
        model.apply(Change::CreateTable { table: TABLE, name: "t".into(), definition });
        model
    }

    fn apply(&mut self, change: Change) {
        self.version += 1;
        self.catalog.apply(&change, Version(self.version)).unwrap();
    }

    fn table(&self) -> &Table {
        self.catalog.table(TABLE).unwrap()
    }

    /// Files of even size that divide the keys among them.
    fn write(&mut self, rows: u64, keys: RangeInclusive<i128>, rewrites: u32) -> Vec<DataFile> {
        let count = rows.div_ceil(FILE_ROWS);
        let key =
            |at: u64| keys.start() + (keys.end() + 1 - keys.start()) * at as i128 / count as i128;
        let file = |at: u64| {
            self.files += 1;
            self.rewrites.insert(FileId(self.files), rewrites);
            let rows = rows * (at + 1) / count - rows * at / count;
            let (min, max) = (Value::Ordinal(key(at)), Value::Ordinal(key(at + 1) - 1));
            let zone = Zone::between(Some(min), Some(max), false);
            DataFile {
                id: FileId(self.files),
                location: Location::Owned(String::new()),
                rows,
                deleted: None,
                readers: Default::default(),
                seal: None,
                bytes: rows,
                decoded_bytes: rows * 40,
                columns: vec![FileColumn { id: KEY, source: ColumnSource::Field(0), zone }],
                revision: 0,
                layout: layout(),
                partition: Vec::new(),
                versions: Version(0)..=Version(0),
                merged_at: None,
                place: Default::default(),
                has_unique_keys: false,
                generation: 0,
            }
        };
        (0..count).map(file).collect()
    }

    fn flush(&mut self, rows: u64, keys: RangeInclusive<i128>) {
        self.flushed_rows += rows;
        let files = self.write(rows, keys, 0);
        self.apply(Change::AddFiles { table: TABLE, files });
    }

    /// Does all that is due.
    fn compact(&mut self, is_cold: bool) {
        while let Some(merge) = (self.policy.small(self.table(), |_| is_cold).pop())
            .or_else(|| self.policy.large(self.table(), |_| is_cold).pop())
        {
            let inputs = || merge.files.iter().map(|id| &self.table().files[id]);
            let rows = inputs().map(|file| file.rows).sum();
            let low = inputs().map(|file| *keys(file).start()).min().unwrap();
            let high = inputs().map(|file| *keys(file).end()).max().unwrap();
            let rewrites = merge.files.iter().map(|id| self.rewrites[id]).max().unwrap() + 1;
            let outputs = self.write(rows, low..=high, rewrites);
            self.rewritten_rows += rows;
            self.apply(Change::Compact { table: TABLE, inputs: merge.files, outputs, deleted: 0 });
        }
    }

    fn files_met_by(&self, key: i128) -> usize {
        self.table().files.values().filter(|file| keys(file).contains(&key)).count()
    }

    fn most_rewrites(&self) -> f64 {
        self.table().files.keys().map(|id| self.rewrites[id]).max().unwrap().into()
    }

    fn mean_rewrites(&self) -> f64 {
        self.rewritten_rows as f64 / self.flushed_rows as f64
    }
}

#[test]
fn rewrites_and_look_ups_are_logarithmic() {
    let sizes = [1_000..=1_000, 100..=200_000, 50_000..=50_000, 600_000..=600_000, 1..=FILE_ROWS];
    for (seed, sizes) in (0..).zip(sizes) {
        let (mut model, mut rng) = (Model::new(), StdRng::seed_from_u64(seed));
        let flushes = if *sizes.end() > 200_000 { 1100 } else { 4000 };
        let (mut smallest, mut most_met) = (u64::MAX, 0);
        for _ in 0..flushes {
            let rows = rng.random_range(sizes.clone());
            smallest = smallest.min(rows);
            model.flush(rows, 0..=KEYS);
            model.compact(false);
            let growth = model.flushed_rows as f64 / smallest as f64;
            let met = model.files_met_by(rng.random_range(0..KEYS));
            most_met = most_met.max(met);
            assert!(model.most_rewrites() <= growth.log(4.0) + 1e-9, "{sizes:?}");
            assert!(met as f64 <= 10.0 + growth.log(4.0 / 3.0), "{sizes:?}");
        }
        let (files, full) = (model.table().files.size() as u64, model.flushed_rows / FILE_ROWS);
        assert!(files <= 2 * full + 30 && most_met <= 32, "{sizes:?}: {files}, {most_met}");
        let rewrites = model.mean_rewrites();
        model.compact(true);
        let settled = model.files_met_by(0);
        assert!(settled <= 3, "{sizes:?}: {settled}");
        println!(
            "{flushes} of {sizes:?}: {rewrites:.1} rewrites, {most_met} met, {settled} when cold"
        );
    }
}

#[test]
fn large_files_that_arrive_in_order_are_never_rewritten() {
    let mut model = Model::new();
    for start in (0..300_000).step_by(1000) {
        // Each has a few rows that came late.
        model.flush(FILE_ROWS, start - 10..=start + 1000);
        model.compact(start % 7 == 0);
    }
    assert_eq!(model.rewritten_rows, 0);
}

#[test]
fn late_rows_do_not_rewrite_a_cold_partition_each_time() {
    let mut model = Model::new();
    for flushes in 1..=3000 {
        model.flush(10_000, 0..=KEYS);
        model.compact(true);
        assert!(model.most_rewrites() <= f64::from(flushes).log(1.25) + 1e-9);
        assert!(model.files_met_by(0) as f64 <= 2.0 + f64::from(flushes).log(5.0));
    }
    println!("always cold: {:.1} rewrites", model.mean_rewrites());
}
