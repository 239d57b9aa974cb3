//! Times each kernel over one segment of a million rows.

use std::hint::black_box;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fulmar_columns::{
    Axis, Coded, Column, Encoding, Grid, Intervals, Rows, Selection, Summaries, Value, ValueSet,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const ROWS: usize = 1 << 20;
const WINDOW_ROWS: usize = 1 << 15;

/// Numbers below `end`, the small ones far more often.
fn skewed(end: i64) -> Int64Array {
    let mut random = StdRng::seed_from_u64(end as u64);
    (0..ROWS).map(|_| (end as f64 * random.random::<f64>().powi(2)) as i64).collect()
}

fn text(end: i64) -> ArrayRef {
    let url = |n: &i64| format!("https://example.org/articles/{n}");
    Arc::new(StringViewArray::from_iter_values(skewed(end).values().iter().map(url)))
}

fn coded(array: Int64Array) -> Arc<Coded> {
    Column::encode(&(Arc::new(array) as ArrayRef), Encoding::Adaptive).coded().unwrap().clone()
}

fn values(ranges: impl IntoIterator<Item = (i64, i64)>) -> ValueSet {
    let value = |number: i64| Value::Ordinal(number.into());
    ValueSet::of(Intervals::of_sorted(ranges.into_iter().map(|(from, to)| value(from)..value(to))))
}

fn windows() -> impl Iterator<Item = Selection> {
    let window = |start| Selection::of(std::slice::from_ref(&(start..start + WINDOW_ROWS)));
    (0..ROWS).step_by(WINDOW_ROWS).map(window)
}

/// The windows, thinned to the rows whose value is below `end`.
fn thinned(column: &Coded, end: i64) -> Vec<Selection> {
    let set = column.codes_of(&values([(0, end)]));
    let mut windows: Vec<_> = windows().collect();
    windows.iter_mut().for_each(|window| column.keep(&set, window, true));
    windows
}

fn filter(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("filter");
    group.throughput(Throughput::Elements(ROWS as u64));
    let scattered = |end: i64| values((0..end).step_by(3).map(|n| (n, n + 1)));
    let cases = [
        ("range of 8 bits", 200, values([(20, 90)])),
        ("range of 16 bits", 60_000, values([(2_000, 9_000)])),
        ("range of 32 bits", 1 << 30, values([(1 << 20, 1 << 28)])),
        ("range of 40 bits", 1 << 40, values([(1 << 30, 1 << 38)])),
        ("set of 8 bits", 200, scattered(200)),
        ("set of 16 bits", 60_000, scattered(60_000)),
    ];
    for (name, end, values) in cases {
        let column = coded(skewed(end));
        let set = column.codes_of(&values);
        let keep = |mut window| column.keep(&set, black_box(&mut window), true);
        group.bench_function(name, |bencher| bencher.iter(|| windows().for_each(keep)));
    }
    let sorted = coded((0..ROWS as i64).map(|n| n * n).collect());
    let all = Intervals::of_sorted(std::iter::once(0..ROWS));
    let set = sorted.codes_of(&values([(1 << 30, 1 << 31)]));
    group.bench_function("seek", |bencher| bencher.iter(|| sorted.seek(&set, &all)));
}

fn aggregate(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("aggregate");
    group.throughput(Throughput::Elements(ROWS as u64));
    let amounts = coded(skewed(1 << 24));
    let axis = |end: i64| Axis::new(coded(skewed(end)), None);
    let mut by_time = axis(1 << 40);
    by_time.coarsen(10_000_000_000);
    let grids = [
        ("no key", None),
        ("one key", Grid::new(vec![axis(6)], 1 << 16)),
        ("two keys", Grid::new(vec![axis(50), axis(8)], 1 << 16)),
        ("time buckets", Grid::new(vec![by_time], 1 << 16)),
    ];
    for (share, windows) in [("all", 1 << 24), ("half", 1 << 22), ("1%", 1678)] {
        let windows = thinned(&amounts, windows);
        for (name, grid) in &grids {
            let sum_and_extremes = || {
                let mut summaries =
                    Summaries::new(amounts.clone(), grid.as_ref().map_or(1, Grid::cells));
                summaries.track_extremes();
                for rows in windows.iter().map(Selection::rows) {
                    summaries
                        .update(&rows, grid.as_ref().map(|grid| grid.locate(&rows)).as_deref());
                }
                summaries
            };
            group.bench_function(format!("{name}, {share}"), |bencher| {
                bencher.iter(sum_and_extremes)
            });
        }
    }
}

fn encode_and_decode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("column");
    group.throughput(Throughput::Elements(ROWS as u64)).sample_size(10);
    let cases: [(_, ArrayRef); 4] = [
        ("numbers", Arc::new(skewed(1 << 24))),
        ("few strings", text(50)),
        ("many strings", text(200_000)),
        ("unique strings", text(1 << 40)),
    ];
    for (name, array) in cases {
        let encode = || Column::encode(&array, Encoding::Adaptive);
        group.bench_function(format!("encode {name}"), |bencher| bencher.iter(encode));
        let column = encode();
        let batches = (0..ROWS).step_by(8192).map(|start| Rows::Range(start..start + 8192));
        let decode = || batches.clone().for_each(|rows| drop(black_box(column.take(&rows))));
        group.bench_function(format!("decode {name}"), |bencher| bencher.iter(decode));
    }
}

criterion_group!(kernels, filter, aggregate, encode_and_decode);
criterion_main!(kernels);
