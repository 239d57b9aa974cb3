//! Finds the stretches of time that an expression cannot see into.
//!
//! `date_trunc('hour', t)` gives the same for every `t` in one hour, and so does any expression
//! built on it. It need be evaluated only once an hour.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Offset, TimeZone};
use datafusion::common::ScalarValue;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_columns::greatest_common_divisor;
use fulmar_functions::bucket_granule_ns;
use fulmar_functions::gap_filling::time_bucket;

use crate::filter::literal;

const SECOND_NS: u64 = 1_000_000_000;
const DAY_S: u64 = 86_400;

/// Looking for changes of offset costs a step a day, which is not worth it beyond this span.
const ZONED_DAYS_MAX: i64 = 100 * 365;

/// Stretches of this length, laid end to end from the epoch.
#[derive(Clone, Debug)]
pub(super) struct Granule {
    length_ns: u64,
    /// The zones on whose clocks they are laid, besides UTC's. `None` is the column's own.
    zones: Vec<Option<Arc<str>>>,
}

impl Granule {
    /// The longest granule that lies within one of each of two.
    pub(super) fn common((a, b): (Self, Self)) -> Self {
        let length_ns = greatest_common_divisor(a.length_ns, b.length_ns);
        Self { length_ns, zones: [a.zones, b.zones].concat() }
    }

    /// A width, in a timestamp column's units, such that `times` that round down to one multiple of
    /// it share a granule.
    pub(super) fn width(&self, data_type: &DataType, times: RangeInclusive<i64>) -> Option<u64> {
        let DataType::Timestamp(unit, zone) = data_type else { return None };
        let unit_ns = match unit {
            TimeUnit::Second => SECOND_NS,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let mut length_ns = self.length_ns;
        for zone in self.zones.iter().filter_map(|named| named.as_ref().or(zone.as_ref())) {
            let second = |time: &i64| time.div_euclid((SECOND_NS / unit_ns) as i64);
            let seconds = second(times.start())..=second(times.end());
            let aligned_s = alignment_s(&zone.parse().ok()?, seconds)?;
            length_ns = greatest_common_divisor(length_ns, aligned_s * SECOND_NS);
        }
        length_ns.is_multiple_of(unit_ns).then_some(length_ns / unit_ns)
    }
}

/// The longest part of a day that divides each of the zone's offsets and each moment when one
/// changes. No zone has changed its offset twice in a day.
fn alignment_s(zone: &Tz, seconds: RangeInclusive<i64>) -> Option<u64> {
    let offset = |second: i64| {
        let moment = DateTime::from_timestamp(second, 0)?.naive_utc();
        Some(zone.offset_from_utc_datetime(&moment).fix().local_minus_utc())
    };
    let (mut second, end) = seconds.into_inner();
    if end.checked_sub(second)? / DAY_S as i64 > ZONED_DAYS_MAX {
        return None;
    }
    let mut current = offset(second)?;
    let mut aligned = greatest_common_divisor(current.unsigned_abs().into(), DAY_S);
    while second < end {
        let mut next = end.min(second + DAY_S as i64);
        if offset(next)? != current {
            while next - second > 1 {
                let middle = second.midpoint(next);
                *if offset(middle)? == current { &mut second } else { &mut next } = middle;
            }
            current = offset(next)?;
            aligned = greatest_common_divisor(current.unsigned_abs().into(), aligned);
            aligned = greatest_common_divisor(next.unsigned_abs(), aligned);
        }
        second = next;
    }
    Some(aligned)
}

/// Reports each use of a column by its index, with the granule through which it is seen, if any.
pub(super) fn find_uses(expr: &PhysicalExprRef, report: &mut impl FnMut(usize, Option<Granule>)) {
    let (seen, granule) = rounding(expr).map_or((expr, None), |(time, by)| (time, Some(by)));
    match seen.downcast_ref::<Column>() {
        Some(column) => report(column.index(), granule),
        None => expr.children().into_iter().for_each(|child| find_uses(child, report)),
    }
}

/// The time that `expr` rounds down, and to what. Its other arguments are literals.
fn rounding(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, Granule)> {
    let local = |seconds: u64| Granule { length_ns: seconds * SECOND_NS, zones: vec![None] };
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        return (cast.cast_type() == &DataType::Date32).then(|| (cast.expr(), local(DAY_S)));
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let function = call.fun().inner();
    let [first, time, rest @ ..] = call.args() else { return None };
    if function.downcast_ref::<DateBinFunc>().is_some() {
        let origin = match rest.first().map(literal) {
            None => 0,
            Some(Some(ScalarValue::TimestampNanosecond(Some(origin), _))) => origin.unsigned_abs(),
            Some(_) => return None,
        };
        let length_ns = greatest_common_divisor(origin, stride_ns(literal(first)?)?);
        return Some((time, Granule { length_ns, zones: Vec::new() }));
    }
    if *call.fun() == *time_bucket() {
        let ScalarValue::IntervalMonthDayNano(Some(width)) = literal(first)? else { return None };
        let [length_ns, origin_ns] = bucket_granule_ns(*width)?;
        let zone = match rest.first() {
            Some(zone) => Some(literal(zone)?.try_as_str()??.into()),
            None => None,
        };
        let length_ns = greatest_common_divisor(length_ns, origin_ns);
        return Some((time, Granule { length_ns, zones: vec![zone] }));
    }
    let truncates = function.downcast_ref::<DateTruncFunc>().is_some();
    if !truncates && function.downcast_ref::<DatePartFunc>().is_none() {
        return None;
    }
    let seconds = match literal(first)?.try_as_str()??.to_lowercase().as_str() {
        "second" if truncates => 1,
        "minute" => 60,
        "hour" => 3600,
        "day" | "week" | "month" | "quarter" | "year" | "isoyear" | "doy" | "dow" | "isodow" => {
            DAY_S
        }
        _ => return None,
    };
    Some((time, local(seconds)))
}

fn stride_ns(stride: &ScalarValue) -> Option<u64> {
    let ScalarValue::IntervalMonthDayNano(Some(stride)) = stride else { return None };
    let days_ns = u64::try_from(stride.days).ok()?.checked_mul(DAY_S * SECOND_NS)?;
    let length_ns = days_ns.checked_add(stride.nanoseconds.try_into().ok()?)?;
    (stride.months == 0 && length_ns > 0).then_some(length_ns)
}
