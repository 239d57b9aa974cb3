//! Random tables.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type, TimeUnit};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// What queries may do with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Float,
    Decimal,
    Boolean,
    Text,
    Date,
    Time,
    List,
}

pub struct Table {
    /// The columns are `c0`, `c1` and so on.
    pub rows: RecordBatch,
    pub kinds: Vec<Kind>,
    /// Its `WITH` clause.
    pub options: String,
}

impl Table {
    pub fn draw(random: &mut StdRng) -> Self {
        let rows = *[1, 70, 900, 900, 5000, 5000, 20_000].choose(random).unwrap();
        Self::with_rows(random, rows)
    }

    pub fn with_rows(random: &mut StdRng, rows: usize) -> Self {
        use Kind::*;
        let others = [Integer, Integer, Float, Decimal, Boolean, Text, Text, Date, Time, List];
        let mut kinds = vec![Integer, Text, Time];
        kinds.extend((0..random.random_range(1..6)).map(|_| *others.choose(random).unwrap()));
        let columns = kinds.iter().enumerate();
        let columns = columns.map(|(n, &kind)| (format!("c{n}"), column(random, kind, rows), true));
        let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let options = [
            "",
            "WITH (sort_by = 'c0')",
            "WITH (sort_by = 'c1, c2')",
            "WITH (sort_by = 'c2 DESC, c0')",
            "WITH (sort_by = 'c0, c2', partition_by = 'bucket(3, c1)')",
            "WITH (partition_by = 'month(c2)')",
        ];
        Self { rows, kinds, options: options.choose(random).unwrap().to_string() }
    }
}

/// Numbers from zero to `end`: scattered, in order or in runs, with any share of nulls.
fn numbers(random: &mut StdRng, rows: usize, end: i64) -> Vec<Option<i64>> {
    let nulls = *[0.0, 0.0, 0.0, 0.02, 0.02, 0.6, 0.6, 1.0].choose(random).unwrap();
    let run = *[1, 1, 1, 100].choose(random).unwrap();
    let mut numbers = Vec::new();
    while numbers.len() < rows {
        let number = (!random.random_bool(nulls)).then(|| random.random_range(0..end));
        numbers.extend(std::iter::repeat_n(number, random.random_range(1..=run)));
    }
    numbers.truncate(rows);
    if random.random_bool(0.25) {
        numbers.sort();
    }
    numbers
}

fn column(random: &mut StdRng, kind: Kind, rows: usize) -> ArrayRef {
    let integers = |numbers: Vec<Option<i64>>, scale: i64, offset: i64, to: DataType| {
        let array: Int64Array = numbers.iter().map(|n| Some((*n)? * scale + offset)).collect();
        cast(&array, &to).unwrap()
    };
    let few_or_many = *[1, 4, 40, 300, 30_000].choose(random).unwrap();
    match kind {
        Kind::Integer => {
            let shapes = [
                (DataType::Int8, 100, 1, -50),
                (DataType::UInt16, few_or_many, 2, 0),
                (DataType::Int32, few_or_many, 7, -20),
                (DataType::Int64, few_or_many, 1, 0),
                (DataType::Int64, 1 << 35, 1, -(1 << 34)),
            ];
            let (to, end, scale, offset) = shapes.choose(random).unwrap().clone();
            integers(numbers(random, rows, end), scale, offset, to)
        }
        Kind::Float => {
            let quarters = numbers(random, rows, few_or_many);
            let floats: Float64Array =
                quarters.iter().map(|n| Some((*n)? as f64 / 4.0 - 0.5)).collect();
            cast(&floats, [DataType::Float32, DataType::Float64].choose(random).unwrap()).unwrap()
        }
        Kind::Decimal => {
            integers(numbers(random, rows, few_or_many), 3, -9, DataType::Decimal128(20, 2))
        }
        Kind::Boolean => integers(numbers(random, rows, 2), 1, 0, DataType::Boolean),
        Kind::Text => {
            let stems = ["", "a", "Ab", "abc", "é", "a string too long to be held inline "];
            let word = |n: i64| match n / 6 {
                0 => stems[n as usize].to_owned(),
                suffix => format!("{}{suffix}", stems[n as usize % 6]),
            };
            let words: StringArray =
                numbers(random, rows, few_or_many).iter().map(|n| n.map(word)).collect();
            let types = [DataType::Utf8, DataType::Utf8View, DataType::LargeUtf8];
            cast(&words, types.choose(random).unwrap()).unwrap()
        }
        Kind::Date => {
            let days = integers(numbers(random, rows, few_or_many), 1, -200, DataType::Int32);
            cast(&days, &DataType::Date32).unwrap()
        }
        Kind::Time => {
            // Before the epoch; and over the spring and the autumn changes of the clocks.
            let start_s = *[-200_000, 1_741_000_000, 1_759_000_000].choose(random).unwrap();
            let span_s = *[5_000, 400_000, 4_000_000].choose(random).unwrap();
            let units = [
                (TimeUnit::Millisecond, 1_000),
                (TimeUnit::Microsecond, 1_000_000),
                (TimeUnit::Nanosecond, 1_000_000_000),
            ];
            let (unit, per_second) = *units.choose(random).unwrap();
            let step = *[1, per_second, 60 * per_second].choose(random).unwrap();
            let zones = [
                None,
                Some("UTC"),
                Some("+05:45"),
                Some("America/New_York"),
                Some("Australia/Lord_Howe"),
            ];
            let to = DataType::Timestamp(unit, zones.choose(random).unwrap().map(Into::into));
            integers(
                numbers(random, rows, span_s * per_second / step),
                step,
                start_s * per_second,
                to,
            )
        }
        Kind::List => {
            let lengths = numbers(random, rows, 5);
            let mut item = |_| random.random_bool(0.9).then(|| random.random_range(0..12));
            let lists =
                lengths.iter().map(|length| Some(Vec::from_iter((0..(*length)?).map(&mut item))));
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists.collect::<Vec<_>>()))
        }
    }
}
