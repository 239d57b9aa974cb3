//! The values that a condition on one column accepts.

use std::ops::Range;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use crate::ordinal::{Ordinal, natives, with_native};
use crate::strings::with_bytes;
use crate::{Intervals, Value, Verdict, Zone};

/// The values for which a condition is true, and what it gives for a null. For any other value it
/// is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueSet {
    pub values: Intervals<Value>,
    pub for_null: Option<bool>,
}

impl ValueSet {
    /// A comparison, which is null for a null.
    pub fn of(values: Intervals<Value>) -> Self {
        Self { values, for_null: None }
    }

    /// The values in these arrays. `None` for floats, whose NaNs a join may hold equal, and for
    /// types without an order.
    pub fn of_arrays<'a>(arrays: impl Iterator<Item = &'a dyn Array>) -> Option<Self> {
        let (mut ordinals, mut ranges) = (Vec::new(), Vec::new());
        for array in arrays {
            let valid = (0..array.len()).filter(|&row| array.is_valid(row));
            with_native!(
                Some(array.data_type()).filter(|of| !of.is_floating())?,
                N => {
                    let values = natives::<N>(array);
                    ordinals.extend(valid.map(|row| values[row].ordinal()));
                },
                _ => for row in valid {
                    ranges.push(Self::equals_of(array, row)?);
                }
            );
        }
        ordinals.sort_unstable();
        ordinals.dedup();
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        for ordinal in ordinals {
            ranges.push(Value::Ordinal(ordinal)..Value::Ordinal(ordinal.checked_add(1)?));
        }
        Some(Self::of(Intervals::of_sorted(ranges)))
    }

    /// The values that SQL holds equal to the one in `row`. Zero has two.
    pub fn equals_of(array: &dyn Array, row: usize) -> Option<Range<Value>> {
        Some(match Value::at(array, row)? {
            Value::Ordinal(-1 | 0) if array.data_type().is_floating() => {
                Value::Ordinal(-1)..Value::Ordinal(1)
            }
            Value::Ordinal(ordinal) => {
                Value::Ordinal(ordinal)..Value::Ordinal(ordinal.checked_add(1)?)
            }
            bytes => {
                let next = bytes.next();
                bytes..next
            }
        })
    }

    pub fn holds_null(&self) -> bool {
        self.for_null == Some(true)
    }

    /// Which of an array's values are in the set.
    pub fn holds(&self, array: &dyn Array) -> BooleanBuffer {
        let (rows, set) = (array.len(), &self.values);
        let held = with_native!(
            array.data_type(),
            N => self.holds_numbers::<N>(&natives::<N>(array)),
            _ => with_bytes!(
                array,
                at => BooleanBuffer::collect_bool(rows, |row| {
                    set.contains_by(|edge| matches!(edge, Value::Bytes(it) if &it[..] <= at(row)))
                }),
                _ => BooleanBuffer::collect_bool(rows, |row| {
                    set.contains_by(|edge| Some(edge) <= Value::at(array, row).as_ref())
                })
            )
        );
        match array.logical_nulls() {
            Some(nulls) if self.holds_null() => &held | &!nulls.inner(),
            Some(nulls) => &held & nulls.inner(),
            None => held,
        }
    }

    fn holds_numbers<N: Ordinal>(&self, values: &[N]) -> BooleanBuffer {
        let (ordinal, mut bounds) = (|row: usize| values[row].ordinal(), self.values.bounds());
        match (bounds.next(), bounds.next()) {
            (Some((Some(&Value::Ordinal(start)), Some(&Value::Ordinal(end)))), None) => {
                BooleanBuffer::collect_bool(values.len(), |row| {
                    (start..end).contains(&ordinal(row))
                })
            }
            _ => BooleanBuffer::collect_bool(values.len(), |row| {
                self.values.contains(&Value::Ordinal(ordinal(row)))
            }),
        }
    }

    /// SQL's `NOT`.
    #[must_use]
    pub fn negate(self) -> Self {
        Self { values: self.values.complement(), for_null: self.for_null.map(|result| !result) }
    }

    /// SQL's `AND`.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let for_null = self.for_null_with(other, false);
        Self { values: self.values.intersection(&other.values), for_null }
    }

    /// SQL's `OR`.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        Self { values: self.values.union(&other.values), for_null: self.for_null_with(other, true) }
    }

    fn for_null_with(&self, other: &Self, deciding: bool) -> Option<bool> {
        let results = [self.for_null, other.for_null];
        if results.contains(&Some(deciding)) { Some(deciding) } else { results[0].and(results[1]) }
    }

    /// How many of the rows in a zone of a column of this type are in the set.
    pub fn judge(&self, zone: &Zone, data_type: &DataType) -> Verdict {
        let of_nulls = if self.holds_null() { Verdict::All } else { Verdict::None };
        let of_values = || self.values.judge(zone.min.as_ref(), zone.max.as_ref());
        let verdicts = [
            zone.may_hold_nulls.then_some(of_nulls),
            zone.may_hold_values.then(of_values),
            zone.may_hide_nan.then(|| self.judge_nan(data_type)),
        ];
        verdicts.into_iter().flatten().reduce(Verdict::with).unwrap_or(Verdict::None)
    }

    /// NaN sorts above every number, since its sign is dropped wherever it is stored or read.
    fn judge_nan(&self, data_type: &DataType) -> Verdict {
        let infinity = match data_type {
            DataType::Float32 => f32::INFINITY.ordinal(),
            _ => f64::INFINITY.ordinal(),
        };
        self.values.judge(Some(&Value::Ordinal(infinity + 1)), None)
    }
}
