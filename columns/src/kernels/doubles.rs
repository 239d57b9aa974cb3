//! Sums and variances of a column that is taken as doubles, for each of a number of groups.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use crate::coded::Meaning;
use crate::lanes::{Lane, with_lanes};
use crate::ordinal::Ordinal;
use crate::{Coded, Rows, roll_up};

/// What is gathered for one group.
pub trait Statistic: Clone + Default {
    /// Nulls fall at random, so they are passed too, which saves a branch.
    fn add(&mut self, value: f64, is_value: bool);

    fn merge(&mut self, other: &Self);
}

#[derive(Debug)]
pub struct Doubles<S> {
    column: Arc<Coded>,
    /// The value of each code, if the column has a dictionary.
    entries: ScalarBuffer<f64>,
    groups: Vec<S>,
}

impl<S: Statistic> Doubles<S> {
    /// `None` unless the column is of doubles or integers, or has a dictionary of numbers.
    pub fn new(column: Arc<Coded>, groups: usize) -> Option<Self> {
        let entries = match &column.meaning {
            Meaning::Frame(frame) => match &frame.data_type {
                DataType::UInt64 => return None,
                of => (of.is_integer() || *of == DataType::Float64).then(|| Vec::new().into())?,
            },
            Meaning::Dictionary(dictionary) => {
                let doubles = cast(&dictionary.entries, &DataType::Float64).ok()?;
                doubles.as_primitive::<Float64Type>().values().clone()
            }
        };
        Some(Self { column, entries, groups: vec![S::default(); groups] })
    }

    pub fn has_nulls(&self) -> bool {
        self.column.has_nulls()
    }

    pub fn update(&mut self, rows: &Rows, groups: &[u32]) {
        let (first, entries) = (u64::from(self.column.has_nulls()), &self.entries[..]);
        let all = &mut self.groups[..];
        with_lanes!(&self.column.codes.read(rows), codes => match &self.column.meaning {
            Meaning::Frame(frame) => {
                let (origin, step) = (frame.origin as i64, frame.step);
                let ordinal = |code: u64| origin.wrapping_add(code.wrapping_mul(step) as i64);
                match frame.data_type.is_integer() {
                    true => add(all, codes, groups, first, |code| ordinal(code) as f64),
                    false => add(all, codes, groups, first, |code| f64::from_ordinal(ordinal(code).into())),
                }
            }
            Meaning::Dictionary(_) => add(all, codes, groups, first, |code| entries[code as usize]),
        });
    }

    /// Its groups taken as layers of `width`, and some of those added up.
    #[must_use]
    pub fn rolled_up(&self, layers: &[u16], width: usize) -> Self {
        let groups = roll_up(&self.groups, layers, vec![S::default(); width], S::merge);
        Self { column: self.column.clone(), entries: self.entries.clone(), groups }
    }

    pub fn group(&self, group: u32) -> &S {
        &self.groups[group as usize]
    }
}

/// Codes below `first` are null.
fn add<L: Lane, S: Statistic>(
    all: &mut [S],
    codes: &[L],
    groups: &[u32],
    first: u64,
    value: impl Fn(u64) -> f64,
) {
    for (&group, code) in groups.iter().zip(codes) {
        all[group as usize].add(value(code.code()), code.code() >= first);
    }
}

#[inline(always)]
fn or_zero(value: f64, is_value: bool) -> f64 {
    f64::from_bits(value.to_bits() & u64::from(is_value).wrapping_neg())
}

#[derive(Clone, Debug, Default)]
pub struct Sum {
    pub sum: f64,
    pub count: u64,
}

impl Statistic for Sum {
    #[inline(always)]
    fn add(&mut self, value: f64, is_value: bool) {
        self.sum += or_zero(value, is_value);
        self.count += u64::from(is_value);
    }

    fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.count += other.count;
    }
}

/// Sums of distances from a centre, and of their squares. The centre moves to the mean each time
/// that the count doubles, which keeps the digits that Welford's method would, without its division
/// for every row.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    pub count: u64,
    /// Once the count is past this, the centre moves.
    settled_count: u64,
    centre: f64,
    distances: f64,
    squares: f64,
}

impl Spread {
    pub fn mean(&self) -> f64 {
        self.centre + self.distances / self.count.max(1) as f64
    }

    /// The sum of the squared distances from the mean.
    pub fn squared_error(&self) -> f64 {
        let error = self.squares - self.distances / self.count.max(1) as f64 * self.distances;
        if error < 0.0 { 0.0 } else { error }
    }

    #[cold]
    fn move_centre(&mut self, latest: f64) {
        self.settled_count = 2 * self.count - 1;
        if self.count == 1 {
            // As in any other order, an infinity or a NaN makes the variance NaN.
            let none = if latest.is_finite() { 0.0 } else { f64::NAN };
            (self.centre, self.distances, self.squares) = (latest, 0.0, none);
            return;
        }
        let (mean, error, count) = (self.mean(), self.squared_error(), self.count as f64);
        // The mean is rounded, so the distances from it need not cancel.
        let left = self.distances - (mean - self.centre) * count;
        (self.centre, self.distances, self.squares) = (mean, left, error + left / count * left);
    }
}

impl Statistic for Spread {
    #[inline(always)]
    fn add(&mut self, value: f64, is_value: bool) {
        let distance = or_zero(value - self.centre, is_value);
        self.distances += distance;
        self.squares += distance * distance;
        self.count += u64::from(is_value);
        if self.count > self.settled_count {
            self.move_centre(value);
        }
    }

    /// Chan's formula, with the means kept as centres and distances so as to lose no digits.
    fn merge(&mut self, other: &Self) {
        if self.count == 0 || other.count == 0 {
            if other.count > 0 {
                self.clone_from(other);
            }
            return;
        }
        let (ours, theirs) = (self.count as f64, other.count as f64);
        let (all, apart) = (ours + theirs, other.centre - self.centre);
        let gap = apart + (other.distances / theirs - self.distances / ours);
        let error =
            self.squared_error() + other.squared_error() + gap * gap * (ours * theirs / all);
        let distances = self.distances + other.distances;
        let centre = self.centre + (distances + theirs * apart) / all;
        let left = distances + ours * (self.centre - centre) + theirs * (other.centre - centre);
        self.count += other.count;
        (self.centre, self.distances, self.squares) = (centre, left, error + left / all * left);
    }
}
