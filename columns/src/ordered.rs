//! Searches in rows that are known to be in order, with nulls first, in any encoding.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::error::ArrowError;

use crate::intervals::partition_point;
use crate::lanes::{Lane, with_lanes};
use crate::ordinal::{Ordinal, natives, with_native};
use crate::strings::with_bytes;
use crate::{Coded, Column, Rows, Value};

/// With fewer rows than this for each key that is sought, all their codes are read at once.
const ROWS_PER_KEY_READ: usize = 256;

/// The same for compressed strings, each of which has to be decompressed.
const ROWS_PER_KEY_DECOMPRESSED: usize = 16;

/// Compares a row of a column with one of some other values.
type Comparator<'a> = Box<dyn Fn(usize, usize) -> Ordering + 'a>;

impl Column {
    /// The value in a row; `None` for a null, and for types that [`Value`] does not cover.
    pub fn value(&self, row: usize) -> Option<Value> {
        Value::at(&self.take(&Rows::Range(row..row + 1)), 0)
    }

    /// Those of some ascending rows that are null.
    pub fn null_rows(&self, rows: Range<usize>) -> Range<usize> {
        rows.start..self.searching(None, |is_below| partition_point(rows, is_below))
    }

    /// Those of some ascending rows whose values are at least `start` and below `end`. `None` is no
    /// bound. If there are none, the range is where they would be.
    pub fn rows_between(
        &self,
        rows: Range<usize>,
        start: Option<&Value>,
        end: Option<&Value>,
    ) -> Range<usize> {
        let first = self.searching(start, |is_below| partition_point(rows.clone(), is_below));
        match end {
            Some(_) => first..self.searching(end, |is_below| gallop(first..rows.end, is_below)),
            None => first..rows.end,
        }
    }

    /// Calls `search` with a test of whether a row is null or below `value`.
    fn searching(
        &self,
        value: Option<&Value>,
        search: impl FnOnce(&dyn Fn(usize) -> bool) -> usize,
    ) -> usize {
        let is_below = |row| self.value(row).is_none_or(|own| Some(&own) < value);
        match (self, value) {
            (Self::Coded(coded), _) => {
                let code = value.map_or(coded.has_nulls().into(), |it| coded.first_at_least(it));
                search(&|row| coded.codes.is_below(row, code))
            }
            (Self::Plain(array), Some(Value::Ordinal(wanted))) => with_native!(
                array.data_type(),
                N => {
                    let values = natives::<N>(array);
                    search(&|row| array.is_null(row) || values[row].ordinal() < *wanted)
                },
                _ => search(&is_below)
            ),
            (Self::Plain(array), Some(Value::Bytes(wanted))) => with_bytes!(
                array,
                at => search(&|row| array.is_null(row) || at(row) < &wanted[..]),
                _ => search(&is_below)
            ),
            (Self::Fsst(fsst), Some(Value::Bytes(wanted))) => {
                search(&|row| fsst.text(row).is_none_or(|text| text[..] < wanted[..]))
            }
            _ => search(&is_below),
        }
    }

    fn comparator<'a>(
        &'a self,
        rows: Range<usize>,
        keys: &'a ArrayRef,
    ) -> Result<Comparator<'a>, ArrowError> {
        let first = rows.start;
        match self {
            Self::Coded(coded) if keys.len() <= rows.len() => {
                let equals = coded.codes_of_each(keys);
                let compare = move |code: u64, key: usize| match &equals[key] {
                    codes if code < codes.start => Ordering::Less,
                    codes if code < codes.end => Ordering::Equal,
                    _ => Ordering::Greater,
                };
                if rows.len() > keys.len() * ROWS_PER_KEY_READ {
                    return Ok(Box::new(move |row: usize, key: usize| {
                        compare(coded.codes.at(row), key)
                    }));
                }
                return with_lanes!(coded.codes.read(&Rows::Range(rows)), codes => {
                    Ok(Box::new(move |row: usize, key: usize| compare(codes[row - first].code(), key)))
                });
            }
            Self::Fsst(fsst) if rows.len() > keys.len() * ROWS_PER_KEY_DECOMPRESSED => {
                with_bytes!(keys, at => return Ok(Box::new(move |row: usize, key: usize| {
                    fsst.text(row).as_deref().cmp(&keys.is_valid(key).then(|| at(key)))
                })), _ => ())
            }
            _ => {}
        }
        let compare =
            make_comparator(&self.take(&Rows::Range(rows)), keys, SortOptions::default())?;
        Ok(Box::new(move |row: usize, key: usize| compare(row - first, key)))
    }
}

impl Coded {
    /// For each value, its code, or else the empty range where that would be.
    fn codes_of_each(&self, values: &dyn Array) -> Vec<Range<u64>> {
        let mut all = Vec::<Range<u64>>::with_capacity(values.len());
        let mut before = None;
        let mut push = |value: Option<Value>| {
            let codes = match (&value, all.last()) {
                (_, Some(codes)) if value == before => codes.clone(),
                (Some(value), _) => self.first_at_least(value)..self.first_at_least(&value.next()),
                (None, _) => 0..self.has_nulls().into(),
            };
            all.push(codes);
            before = value;
        };
        with_native!(
            values.data_type(),
            N => for (row, value) in natives::<N>(values).iter().enumerate() {
                push(values.is_valid(row).then(|| Value::Ordinal(value.ordinal())));
            },
            _ => (0..values.len()).for_each(|row| push(Value::at(values, row)))
        );
        all
    }
}

/// Each row whose `columns` equal one of `keys`, and which one. The rows and the keys both ascend,
/// without repeats. There is an array of `keys` for each column, of its type.
pub fn find_keys(
    columns: &[&Column],
    rows: Range<usize>,
    keys: &[ArrayRef],
) -> Result<Vec<(u32, u32)>, ArrowError> {
    let comparators = columns.iter().zip(keys);
    let comparators = comparators.map(|(column, keys)| column.comparator(rows.clone(), keys));
    let comparators: Vec<_> = comparators.collect::<Result<_, _>>()?;
    let compare = |row: usize, key: usize| {
        let mut orders = comparators.iter().map(|compare| compare(row, key));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let count = keys.first().map_or(0, |keys| keys.len());
    let (mut row, mut key, mut found) = (rows.start, 0, Vec::new());
    while row < rows.end && key < count {
        match compare(row, key) {
            Ordering::Less => row = gallop(row + 1..rows.end, |row| compare(row, key).is_lt()),
            Ordering::Greater => key = gallop(key + 1..count, |key| compare(row, key).is_gt()),
            Ordering::Equal => {
                found.push((row as u32, key as u32));
                (row, key) = (row + 1, key + 1);
            }
        }
    }
    Ok(found)
}

/// As [`partition_point`], but quicker the nearer that is to the start.
fn gallop(range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut start, mut step) = (range.start, 1);
    while start + step <= range.end && is_before(start + step - 1) {
        (start, step) = (start + step, step * 4);
    }
    partition_point(start..range.end.min(start + step - 1), is_before)
}
