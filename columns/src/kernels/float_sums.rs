//! Sums of a column of floats, for each of a number of groups.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use crate::coded::Meaning;
use crate::lanes::{Lane, with_lanes};
use crate::ordinal::Ordinal;
use crate::{Coded, Rows};

#[derive(Debug)]
pub struct FloatSums {
    column: Arc<Coded>,
    /// The value of each code, if the column has a dictionary.
    entries: Vec<f64>,
    /// Each group's sum, and its count of values.
    groups: Vec<(f64, u64)>,
}

impl FloatSums {
    /// `None` unless the column is of doubles, or has a dictionary of numbers.
    pub fn new(column: Arc<Coded>, groups: usize) -> Option<Self> {
        let entries = match &column.meaning {
            Meaning::Frame(frame) => (frame.data_type == DataType::Float64).then(Vec::new)?,
            Meaning::Dictionary(dictionary) => {
                let doubles = cast(&dictionary.entries, &DataType::Float64).ok()?;
                doubles.as_primitive::<Float64Type>().values().to_vec()
            }
        };
        Some(Self { column, entries, groups: vec![(0.0, 0); groups] })
    }

    pub fn has_nulls(&self) -> bool {
        self.column.has_nulls()
    }

    pub fn update(&mut self, rows: &Rows, groups: &[u32]) {
        let (first, entries) = (u64::from(self.column.has_nulls()), &self.entries[..]);
        let sums = &mut self.groups[..];
        with_lanes!(&self.column.codes.read(rows), codes => match &self.column.meaning {
            Meaning::Frame(frame) => {
                let frame = frame.clone();
                add(sums, codes, groups, first, |code| f64::from_ordinal(frame.ordinal(code)));
            }
            Meaning::Dictionary(_) => add(sums, codes, groups, first, |code| entries[code as usize]),
        });
    }

    /// The group's sum, and how many values that are not null it has.
    pub fn sum_and_count(&self, group: u32) -> (f64, u64) {
        self.groups[group as usize]
    }
}

/// Codes below `first` are null.
fn add<L: Lane>(
    sums: &mut [(f64, u64)],
    codes: &[L],
    groups: &[u32],
    first: u64,
    value: impl Fn(u64) -> f64,
) {
    for (&group, code) in groups.iter().zip(codes) {
        let (sum, count) = &mut sums[group as usize];
        let is_value = u64::from(code.code() >= first);
        // Nulls fall at random, so a mask beats a branch.
        *sum += f64::from_bits(value(code.code()).to_bits() & is_value.wrapping_neg());
        *count += is_value;
    }
}
