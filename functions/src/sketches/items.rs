//! The bytes by which a value is hashed. Stored sketches depend on them, so they cannot change.
//!
//! Those of integers, floats and text are the ones that other DataSketches libraries hash.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, Decimal128Type, Float64Type, Int64Type, TimeUnit, UInt64Type,
};
use datafusion::common::Result;

const MILLISECONDS_A_DAY: i64 = 86_400_000;

pub(super) fn is_hashed(of: &DataType) -> bool {
    of.is_string()
        || of.is_binary()
        || of.is_numeric() && !matches!(of, Decimal256(..))
        || matches!(of, Boolean | Date32 | Date64 | Timestamp(..))
}

/// Visits each value that is not null.
pub(super) fn each<T>(
    values: impl IntoIterator<Item = Option<T>>,
    mut visit: impl FnMut(usize, T),
) {
    for (row, value) in values.into_iter().enumerate() {
        if let Some(value) = value {
            visit(row, value);
        }
    }
}

pub(super) fn for_each_hashed(
    values: &ArrayRef,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<()> {
    let mut whole = |row: usize, number: i128| match i64::try_from(number) {
        Ok(small) => visit(row, &small.to_le_bytes()),
        Err(_) => visit(row, &number.to_le_bytes()),
    };
    let mut integers = |convert: &dyn Fn(i64) -> i128| {
        let numbers = cast(values, &Int64)?;
        each(numbers.as_primitive::<Int64Type>(), |row, number| whole(row, convert(number)));
        Result::<()>::Ok(())
    };
    match *values.data_type() {
        Date64 => integers(&|instant| instant.div_euclid(MILLISECONDS_A_DAY).into())?,
        Timestamp(unit, _) => integers(&|ticks| i128::from(ticks) * nanoseconds(unit))?,
        UInt64 => each(values.as_primitive::<UInt64Type>(), |row, it| whole(row, it.into())),
        Float16 | Float32 | Float64 => {
            each(cast(values, &Float64)?.as_primitive::<Float64Type>(), |row, number| {
                let one_of_its_kind = if number.is_nan() { f64::NAN } else { number + 0.0 };
                visit(row, &one_of_its_kind.to_le_bytes());
            });
        }
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
            let wide = cast(values, &Decimal128(DECIMAL128_MAX_PRECISION, scale.max(0)))?;
            each(wide.as_primitive::<Decimal128Type>(), |row, digits| {
                visit(row, &decimal_bytes(digits, scale.max(0) as u8));
            });
        }
        Utf8 | LargeUtf8 | Utf8View => {
            each(cast(values, &Utf8View)?.as_string_view(), |row, it| visit(row, it.as_bytes()));
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            each(cast(values, &LargeBinary)?.as_binary::<i64>(), visit);
        }
        _ => integers(&i128::from)?,
    }
    Ok(())
}

fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The same at any scale, and those of the integer if it is whole.
fn decimal_bytes(mut digits: i128, mut scale: u8) -> Vec<u8> {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    match (i64::try_from(digits), scale) {
        (Ok(small), 0) => small.to_le_bytes().into(),
        (_, 0) => digits.to_le_bytes().into(),
        _ => [&digits.to_le_bytes()[..], &[scale]].concat(),
    }
}
