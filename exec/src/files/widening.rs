//! Which changes of a column's type need no new files.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::FieldRef;
use fulmar_catalog::may_overflow;

use super::types::{is_bytes, pair_fields, widens};

/// Whether each value of `from` is exactly one of `to`, and they sort alike. Times must also be seen
/// to lie in the range of a finer unit: see [`may_overflow`].
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to) | LargeList(to)) => {
            is_widening_within(from, to)
        }
        (FixedSizeList(from, have), FixedSizeList(to, length)) => {
            have == length && is_widening_within(from, to)
        }
        (Struct(from), Struct(to)) => pair_fields(from, to).is_ok_and(|sources| {
            sources.iter().zip(to).all(|(source, to)| match source {
                Some(source) => is_widening_within(&from[*source], to),
                None => to.is_nullable(),
            })
        }),
        (Map(from, _), Map(to, _)) => match (from.data_type(), to.data_type()) {
            (Struct(from), Struct(to)) => {
                from.iter().zip(to).all(|(from, to)| is_widening_within(from, to))
            }
            _ => false,
        },
        // A time that gains or changes its zone is another instant, or shows another clock.
        (Timestamp(_, have), Timestamp(_, zone)) => have == zone && widens(from, to),
        (Date32, Timestamp(_, zone)) => zone.is_none(),
        (Time32(_) | Time64(_) | Duration(_), _) => widens(from, to),
        _ if is_bytes(from) => is_bytes(to) && from.is_string() == to.is_string(),
        _ => from.is_numeric() && widens(from, to),
    }
}

/// Nested values have no zone maps to show their range.
fn is_widening_within(from: &FieldRef, to: &FieldRef) -> bool {
    (to.is_nullable() || !from.is_nullable())
        && is_widening(from.data_type(), to.data_type())
        && !may_overflow(from.data_type(), to.data_type())
}
