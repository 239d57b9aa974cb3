//! Random events, crowded round a change of the clocks.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::differential::changes::reference;
use crate::text::rows_as_text;

/// A zone, and a second at which it changes its offset if it ever does.
const ZONES: [(Option<&str>, i64); 9] = [
    (None, 1_741_503_600),
    (Some("UTC"), 1_740_787_200),
    (Some("+05:45"), 1_740_787_200),
    (Some("America/New_York"), 1_741_503_600),
    (Some("America/New_York"), 1_762_063_200),
    // These skip and repeat midnight.
    (Some("America/Havana"), 1_741_496_400),
    (Some("America/Havana"), 1_762_059_600),
    // These move by half an hour.
    (Some("Australia/Lord_Howe"), 1_743_865_200),
    (Some("Australia/Lord_Howe"), 1_759_591_800),
];

const UNITS: [(TimeUnit, i64); 4] = [
    (TimeUnit::Second, 1),
    (TimeUnit::Millisecond, 1_000),
    (TimeUnit::Microsecond, 1_000_000),
    (TimeUnit::Nanosecond, 1_000_000_000),
];

pub const WORDS: [&str; 4] = ["", "a", "A", "a word too long to be held inline"];

/// The columns are the dimensions `at`, `a`, `b` and `c`, and the measures `v`, `w`, `m` and `f`.
pub struct Events {
    time_type: DataType,
    ticks_per_second: i64,
    pivot_s: i64,
    /// Whether some times lie a tick beside a quarter of an hour.
    has_jitter: bool,
    null_share: f64,
}

impl Events {
    pub fn draw(random: &mut StdRng) -> Self {
        let (zone, pivot_s) = *ZONES.choose(random).unwrap();
        let (unit, ticks_per_second) = *UNITS.choose(random).unwrap();
        Self {
            time_type: DataType::Timestamp(unit, zone.map(Into::into)),
            ticks_per_second,
            pivot_s,
            has_jitter: random.random(),
            null_share: *[0.0, 0.03, 0.3].choose(random).unwrap(),
        }
    }

    /// Those of `late_share` are from around 1970.
    pub fn rows(&self, random: &mut StdRng, count: usize, late_share: f64) -> RecordBatch {
        let at = self.times(random, count, late_share);
        let mut numbers = |range: std::ops::Range<i64>| -> Int64Array {
            let draw = |_| {
                (!random.random_bool(self.null_share)).then(|| random.random_range(range.clone()))
            };
            (0..count).map(draw).collect()
        };
        let typed = |numbers: Int64Array, to: DataType| cast(&numbers, &to).unwrap();
        let words: StringArray = numbers(0..4).iter().map(|n| Some(WORDS[n? as usize])).collect();
        // Quarters add up to the same in any order.
        let floats: Float64Array = numbers(-9..99).iter().map(|n| Some(n? as f64 / 4.0)).collect();
        let columns: [(&str, ArrayRef); 8] = [
            ("at", at),
            ("a", typed(numbers(0..4), DataType::Int16)),
            ("b", Arc::new(words)),
            ("c", typed(numbers(0..2), DataType::Boolean)),
            ("v", typed(numbers(-50..1000), DataType::Int32)),
            ("w", typed(numbers(-(1 << 30)..1 << 30), DataType::Int32)),
            ("m", typed(numbers(-500..5000), DataType::Decimal128(12, 2))),
            ("f", Arc::new(floats)),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
            .unwrap()
    }

    fn times(&self, random: &mut StdRng, count: usize, late_share: f64) -> ArrayRef {
        let draw = |_| {
            let reach = *[12, 12, 150, 2000].choose(random).unwrap();
            let centre_s = if random.random_bool(late_share) { 0 } else { self.pivot_s };
            let second = centre_s + 900 * random.random_range(-reach..=reach);
            let jitter = if self.has_jitter { random.random_range(-1..=1) } else { 0 };
            (!random.random_bool(self.null_share / 5.0))
                .then_some(second * self.ticks_per_second + jitter)
        };
        cast(&Int64Array::from_iter((0..count).map(draw)), &self.time_type).unwrap()
    }

    /// Times for queries to name: a list of any, and lists of the starts of ever longer buckets.
    pub async fn moments(&self, random: &mut StdRng) -> Vec<Vec<String>> {
        let sample = RecordBatch::try_from_iter([("at", self.times(random, 40, 0.0))]).unwrap();
        let starts = ["hour", "day", "week", "month"].map(|it| format!("date_trunc('{it}', at)"));
        let sql = format!("SELECT at, {} FROM t WHERE at IS NOT NULL", starts.join(", "));
        let rows = reference(&sample).sql(&sql).await.unwrap().collect().await.unwrap();
        let rows = rows_as_text(&rows);
        (0..=starts.len()).map(|at| rows.iter().map(|row| row[at].clone()).collect()).collect()
    }
}
