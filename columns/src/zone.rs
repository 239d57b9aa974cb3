//! Zone maps: what some rows of a column may hold, known without reading them.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ordinal::{Ordinal, natives, with_native};
use crate::strings::with_bytes;

/// Bounds on longer strings are cut, so that a catalog entry stays small.
const BOUND_BYTES_MAX: usize = 48;

/// A non-null value that sorts like its column's values. Only values of one type compare.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// A boolean, number, date or time. A float is its bits in IEEE total order.
    #[serde(rename = "o")]
    Ordinal(i128),
    /// A string or binary value.
    #[serde(rename = "b")]
    Bytes(Bytes),
}

impl Value {
    /// Whether the values of this type can be held.
    pub fn covers(data_type: &DataType) -> bool {
        use DataType::*;
        let is_binary = matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
        let is_number = with_native!(data_type, _N => true, _ => false);
        is_number || is_binary || data_type.is_string() || *data_type == Boolean
    }

    /// The least value that is above this one.
    #[must_use]
    pub fn next(&self) -> Self {
        match self {
            Self::Ordinal(ordinal) => Self::Ordinal(ordinal.saturating_add(1)),
            Self::Bytes(bytes) => Self::Bytes([&bytes[..], &[0]].concat().into()),
        }
    }

    /// The value in `row`; `None` for a null, and for types that zone maps do not cover.
    pub fn at(array: &dyn Array, row: usize) -> Option<Self> {
        if array.is_null(row) {
            return None;
        }
        if let Some(booleans) = array.as_boolean_opt() {
            return Some(Self::Ordinal(booleans.value(row).into()));
        }
        with_native!(
            array.data_type(),
            N => Some(Self::Ordinal(natives::<N>(array)[row].ordinal())),
            _ => with_bytes!(array, at => Some(Self::Bytes(Bytes::copy_from_slice(at(row)))), _ => None)
        )
    }

    /// The reverse of [`Self::at`] for a number, date or time: an array of one row.
    pub fn to_array(&self, data_type: &DataType) -> Option<ArrayRef> {
        let Self::Ordinal(ordinal) = *self else { return None };
        let value = with_native!(
            data_type,
            N => Buffer::from_vec(vec![N::from_ordinal(ordinal)]),
            _ => return None
        );
        ArrayData::builder(data_type.clone()).len(1).add_buffer(value).build().ok().map(make_array)
    }
}

/// What some rows of a column may hold. It may claim more than is there, never less, so a bound
/// is not known to be a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    /// No value is below this. `None` is no bound.
    pub min: Option<Value>,
    /// No value is above this. `None` is no bound.
    pub max: Option<Value>,
    pub may_hold_nulls: bool,
    pub may_hold_values: bool,
    /// NaN of either sign may lie outside the bounds, as in Parquet's statistics.
    pub may_hide_nan: bool,
}

impl Zone {
    /// Rows about which nothing is known.
    pub const UNKNOWN: Self = Self { may_hold_values: true, ..Self::NULLS };

    /// Rows that are all null.
    pub const NULLS: Self = Self {
        min: None,
        max: None,
        may_hold_nulls: true,
        may_hold_values: false,
        may_hide_nan: false,
    };

    /// Rows whose values lie between two bounds, which are loosened if they are long.
    pub fn between(min: Option<Value>, max: Option<Value>, may_hold_nulls: bool) -> Self {
        Self {
            min: min.map(shorten_min),
            max: max.and_then(shorten_max),
            may_hold_nulls,
            ..Self::UNKNOWN
        }
    }

    /// Reads the zone off the rows themselves.
    pub fn of(array: &dyn Array) -> Self {
        let null_count = array.logical_null_count();
        if null_count == array.len() {
            return Self { may_hold_nulls: null_count > 0, ..Self::NULLS };
        }
        let extremes = if let Some(booleans) = array.as_boolean_opt() {
            extremes(array, |row| booleans.value(row))
        } else {
            with_native!(
                array.data_type(),
                N => {
                    let values = natives::<N>(array);
                    extremes(array, |row| values[row].ordinal())
                },
                _ => with_bytes!(array, at => extremes(array, at), _ => None)
            )
        };
        let (min, max) = extremes.unzip();
        let value = |row: Option<usize>| Value::at(array, row?);
        Self::between(value(min), value(max), null_count > 0)
    }

    /// The zone of these rows and the other's together.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let (min, max) = match (self.may_hold_values, other.may_hold_values) {
            (true, true) => (
                self.min.as_ref().min(other.min.as_ref()),
                self.max.as_ref().zip(other.max.as_ref()).map(|(a, b)| a.max(b)),
            ),
            (true, false) => (self.min.as_ref(), self.max.as_ref()),
            (false, _) => (other.min.as_ref(), other.max.as_ref()),
        };
        Self {
            min: min.cloned(),
            max: max.cloned(),
            may_hold_nulls: self.may_hold_nulls || other.may_hold_nulls,
            may_hold_values: self.may_hold_values || other.may_hold_values,
            may_hide_nan: self.may_hide_nan || other.may_hide_nan,
        }
    }
}

/// The rows of the least and the greatest value.
fn extremes<K: Ord + Copy>(array: &dyn Array, key: impl Fn(usize) -> K) -> Option<(usize, usize)> {
    let nulls = array.nulls();
    let mut rows = (0..array.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
    let first = rows.next()?;
    let (mut min, mut max) = ((key(first), first), (key(first), first));
    for row in rows {
        let value = key(row);
        if value < min.0 {
            min = (value, row);
        } else if value > max.0 {
            max = (value, row);
        }
    }
    Some((min.1, max.1))
}

fn shorten_min(min: Value) -> Value {
    match min {
        Value::Bytes(bytes) if bytes.len() > BOUND_BYTES_MAX => {
            Value::Bytes(Bytes::copy_from_slice(&bytes[..BOUND_BYTES_MAX]))
        }
        short => short,
    }
}

/// A prefix sorts below the whole, so its last byte is raised.
fn shorten_max(max: Value) -> Option<Value> {
    match max {
        Value::Bytes(bytes) if bytes.len() > BOUND_BYTES_MAX => {
            let last = bytes[..BOUND_BYTES_MAX].iter().rposition(|&byte| byte < u8::MAX)?;
            let mut prefix = bytes[..=last].to_vec();
            prefix[last] += 1;
            Some(Value::Bytes(prefix.into()))
        }
        short => Some(short),
    }
}
