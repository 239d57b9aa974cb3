//! A place in a result's order, given by values for its first keys. No row need have them.

use std::cmp::Ordering;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, make_array, make_comparator,
    new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{CastOptions, SortOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator::{Gt, GtEq, Lt, LtEq};
use datafusion::logical_expr::{Expr, binary_expr, lit};
use serde::{Deserialize, Serialize};

use super::token::damaged;
use crate::Result;

/// These keep a token small.
pub(super) const KEYS_MAX: usize = 8;
const BYTES_MAX: usize = 256;

/// A key of the `ORDER BY`.
#[derive(Clone)]
pub(super) struct Key {
    pub column: usize,
    pub data_type: DataType,
    pub options: SortOptions,
}

impl Key {
    /// `None` unless the type's values can be kept, and compare as they sort.
    pub fn new(column: usize, data_type: &DataType, options: SortOptions) -> Option<Self> {
        match data_type {
            DataType::Dictionary(_, values) => Self::new(column, values, options),
            DataType::Float16 | DataType::Interval(_) => None,
            plain => (plain.is_primitive() || *plain == DataType::Boolean || is_long(plain))
                .then(|| Self { column, data_type: plain.clone(), options }),
        }
    }
}

fn is_long(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, LargeBinary};
    data_type.is_string() || matches!(data_type, Binary | LargeBinary | BinaryView)
}

/// Each value's bytes, or `None` for null. Without any, it is the start.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bound(Vec<Option<Bytes>>);

impl Bound {
    /// As near to the row as fits. `columns` are those of the keys.
    pub fn near(keys: &[Key], columns: &[ArrayRef], row: usize) -> Result<Self> {
        let (mut values, mut room) = (Vec::new(), BYTES_MAX);
        for (key, column) in keys.iter().zip(columns) {
            let value = column.slice(row, 1);
            if value.is_null(0) {
                values.push(None);
                continue;
            } else if has_twins(&value)? {
                break;
            }
            let bytes = bytes_of(&value)?;
            let Some(left) = room.checked_sub(bytes.len()) else {
                values.extend(is_long(&key.data_type).then(|| Some(shortened(key, &bytes, room))));
                break;
            };
            room = left;
            values.push(Some(bytes));
        }
        Ok(Self(values))
    }

    /// How many rows of the keys' `columns`, which are in order, come before it.
    pub fn rows_before(&self, keys: &[Key], columns: &[ArrayRef]) -> Result<usize> {
        let mut comparators = Vec::new();
        for ((key, value), column) in self.values(keys)?.into_iter().zip(columns) {
            comparators.push(make_comparator(column, &value, key.options)?);
        }
        let is_before = |row: usize| {
            let mut orderings = comparators.iter().map(|compare| compare(row, 0));
            orderings.find(|ordering| ordering.is_ne()) == Some(Ordering::Less)
        };
        let rows = columns.first().map_or(0, |column| column.len());
        Ok((0..rows).rfind(|row| is_before(*row)).map_or(0, |last| last + 1))
    }

    /// The condition that a row does not come before it: `a >= 1 AND (a > 1 OR b >= 2)`.
    pub fn condition(&self, keys: &[Key], column: impl Fn(usize) -> Expr) -> Result<Option<Expr>> {
        let mut later: Option<Expr> = None;
        for (key, value) in self.values(keys)?.into_iter().rev() {
            let (column, SortOptions { descending, nulls_first }) =
                (column(key.column), key.options);
            let (from, past) = match ScalarValue::try_from_array(&value, 0)? {
                null if null.is_null() && nulls_first => (lit(true), column.is_not_null()),
                null if null.is_null() => (column.is_null(), lit(false)),
                value => {
                    let (from, past) = if descending { (LtEq, Lt) } else { (GtEq, Gt) };
                    let with_nulls = |operator| {
                        let compared = binary_expr(column.clone(), operator, lit(value.clone()));
                        if nulls_first { compared } else { compared.or(column.clone().is_null()) }
                    };
                    (with_nulls(from), with_nulls(past))
                }
            };
            later = Some(match later {
                Some(later) => from.and(past.or(later)),
                None => from,
            });
        }
        Ok(later)
    }

    fn values<'a>(&self, keys: &'a [Key]) -> Result<Vec<(&'a Key, ArrayRef)>> {
        if self.0.len() > keys.len() {
            return Err(damaged());
        }
        let value = |(key, bytes): (&'a Key, &Option<Bytes>)| match bytes {
            Some(bytes) => Ok((key, value_of(bytes, &key.data_type).ok_or_else(damaged)?)),
            None => Ok((key, new_null_array(&key.data_type, 1))),
        };
        keys.iter().zip(&self.0).map(value).collect()
    }
}

/// Whether it equals values that sort apart from it, as zeros and NaNs do.
fn has_twins(value: &ArrayRef) -> Result<bool> {
    if !value.data_type().is_floating() {
        return Ok(false);
    }
    let number = cast(value, &DataType::Float64)?.as_primitive::<Float64Type>().value(0);
    Ok(number == 0.0 || number.is_nan())
}

/// A value of about `room` bytes that sorts just before this one.
fn shortened(key: &Key, bytes: &[u8], room: usize) -> Bytes {
    let (end, highest) = match str::from_utf8(bytes) {
        Ok(text) if key.data_type.is_string() => {
            (text.floor_char_boundary(room), "\u{10ffff}".as_bytes())
        }
        _ => (room, &[u8::MAX; 4][..]),
    };
    [&bytes[..end], if key.options.descending { highest } else { &[] }].concat().into()
}

fn bytes_of(value: &ArrayRef) -> Result<Bytes> {
    Ok(match (value.as_boolean_opt(), value.data_type().primitive_width()) {
        (Some(flag), _) => vec![u8::from(flag.value(0))].into(),
        (_, Some(width)) => {
            let data = value.to_data();
            Bytes::copy_from_slice(&data.buffers()[0][data.offset() * width..][..width])
        }
        _ => Bytes::copy_from_slice(cast(value, &DataType::BinaryView)?.as_binary_view().value(0)),
    })
}

/// `None` if the bytes are no value of the type.
fn value_of(bytes: &[u8], data_type: &DataType) -> Option<ArrayRef> {
    match (data_type, data_type.primitive_width()) {
        (DataType::Boolean, _) => Some(make_array(BooleanArray::from(vec![bytes == [1]]).into())),
        (_, Some(_)) => {
            let data = ArrayData::builder(data_type.clone()).len(1);
            data.add_buffer(Buffer::from(bytes)).build().ok().map(make_array)
        }
        _ => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(&BinaryArray::from_vec(vec![bytes]), data_type, &strict).ok()
        }
    }
}
