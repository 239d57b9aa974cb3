//! Times as plain numbers, in their column's unit.

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};

use crate::declared::Call;

pub(crate) const SECOND_NS: i64 = 1_000_000_000;
pub(crate) const DAY_NS: i64 = 86_400 * SECOND_NS;

/// A timestamp, a date, or an integer in the caller's own unit.
pub(crate) fn as_time(of: &DataType) -> Option<DataType> {
    match of {
        DataType::Timestamp(..) | DataType::Date32 => Some(of.clone()),
        DataType::Date64 => Some(DataType::Date32),
        DataType::Null => Some(DataType::Timestamp(TimeUnit::Nanosecond, None)),
        _ => of.is_integer().then_some(DataType::Int64),
    }
}

pub(crate) fn as_interval(of: &DataType) -> Option<DataType> {
    let suits = matches!(of, DataType::Interval(_) | DataType::Duration(_)) || of.is_string();
    suits.then_some(DataType::Interval(IntervalUnit::MonthDayNano))
}

/// A length of time, and a time that it suits.
pub(super) fn as_span_and_time(span: &DataType, time: &DataType) -> Option<Vec<DataType>> {
    let span = match time.is_integer() {
        true => span.is_integer().then_some(DataType::Int64),
        false => as_interval(span),
    };
    Some(vec![span?, as_time(time)?])
}

/// An integer is taken to count seconds.
pub(crate) fn unit_ns(of: &DataType) -> i64 {
    match of {
        DataType::Date32 => DAY_NS,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        _ => SECOND_NS,
    }
}

/// Without its months, and with days of 24 hours.
pub(crate) fn length_ns(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.days) * i128::from(DAY_NS) + i128::from(interval.nanoseconds)
}

pub(crate) fn numbers(times: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?.as_primitive().clone())
}

pub(crate) fn times_of(numbers: Int64Array, of: &DataType) -> Result<ArrayRef> {
    Ok(cast(&numbers, of)?)
}

/// The call's first argument, in the unit of its second.
pub(super) fn span(call: &Call, what: &str) -> Result<u64> {
    let units = match call.constant(0, what)? {
        ScalarValue::Int64(Some(units)) => units.into(),
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            length_ns(interval).div_euclid(unit_ns(&call.types[1]).into())
        }
        _ => return plan_err!("months vary in length; give the {what} of `{}` in days", call.name),
    };
    if units < 0 {
        return plan_err!("the {what} of `{}` cannot be negative", call.name);
    }
    Ok(units.try_into().unwrap_or(u64::MAX))
}
