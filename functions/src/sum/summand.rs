//! The types that are summed exactly, and the wider types that hold their totals.

use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, PrimitiveArray};
use datafusion::arrow::datatypes::*;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

use crate::arithmetic::check_precision;

/// A running total of `T`s.
pub(super) type Total<T> = <<T as Summand>::Wide as ArrowPrimitiveType>::Native;

pub(super) trait Summand:
    ArrowPrimitiveType<Native: Eq + Hash> + std::fmt::Debug + Send + Sync
{
    type Wide: ArrowPrimitiveType + Send;

    fn widen(value: Self::Native) -> Total<Self>;

    fn narrow(total: Total<Self>) -> Option<Self::Native>;

    /// Adds to a total, or sets `overflowed`.
    fn add(total: &mut Total<Self>, more: Total<Self>, overflowed: &mut bool);
}

/// It would take 2^63 rows to overflow these totals.
macro_rules! widened {
    ($wide:ty, $widen:expr, $narrow:expr; $($summand:ty),*) => {$(
        impl Summand for $summand {
            type Wide = $wide;

            #[inline(always)]
            fn widen(value: Self::Native) -> Total<Self> {
                $widen(value)
            }

            #[inline(always)]
            fn narrow(total: Total<Self>) -> Option<Self::Native> {
                $narrow(total)
            }

            #[inline(always)]
            fn add(total: &mut Total<Self>, more: Total<Self>, _: &mut bool) {
                *total = total.add_wrapping(more);
            }
        }
    )*};
}
widened!(
    Decimal128Type, i128::from, |total: i128| total.try_into().ok();
    Int64Type, UInt64Type, Decimal32Type, Decimal64Type, DurationSecondType,
    DurationMillisecondType, DurationMicrosecondType, DurationNanosecondType
);
widened!(Decimal256Type, i256::from_i128, i256::to_i128; Decimal128Type);

/// Arrow has nothing wider than these, so every step is checked.
macro_rules! widest {
    ($($summand:ty),*) => {$(
        impl Summand for $summand {
            type Wide = Self;

            fn widen(value: Self::Native) -> Total<Self> {
                value
            }

            fn narrow(total: Total<Self>) -> Option<Self::Native> {
                Some(total)
            }

            fn add(total: &mut Total<Self>, more: Total<Self>, overflowed: &mut bool) {
                match total.checked_add(more) {
                    Some(sum) => *total = sum,
                    None => *overflowed = true,
                }
            }
        }
    )*};
}
widest!(Decimal256Type, IntervalYearMonthType, IntervalDayTimeType, IntervalMonthDayNanoType);

/// Runs `$then` with `$summand` naming the [`Summand`] for `$data_type`, or else `$otherwise`.
macro_rules! with_summand {
    ($data_type:expr, $summand:ident => $then:expr, _ => $otherwise:expr) => {{
        use datafusion::arrow::datatypes::{self, DataType::*, IntervalUnit::*, TimeUnit::*};
        macro_rules! run {
            ($chosen:ident) => {{
                type $summand = datatypes::$chosen;
                $then
            }};
        }
        match $data_type {
            Int64 => run!(Int64Type),
            UInt64 => run!(UInt64Type),
            Decimal32(..) => run!(Decimal32Type),
            Decimal64(..) => run!(Decimal64Type),
            Decimal128(..) => run!(Decimal128Type),
            Decimal256(..) => run!(Decimal256Type),
            Duration(Second) => run!(DurationSecondType),
            Duration(Millisecond) => run!(DurationMillisecondType),
            Duration(Microsecond) => run!(DurationMicrosecondType),
            Duration(Nanosecond) => run!(DurationNanosecondType),
            Interval(YearMonth) => run!(IntervalYearMonthType),
            Interval(DayTime) => run!(IntervalDayTimeType),
            Interval(MonthDayNano) => run!(IntervalMonthDayNanoType),
            _ => $otherwise,
        }
    }};
}
pub(super) use with_summand;

/// The type of the partial state of a sum that returns `result`.
pub(super) fn state_type(result: &DataType) -> DataType {
    match with_summand!(result, T => <T as Summand>::Wide::DATA_TYPE, _ => result.clone()) {
        DataType::Decimal128(digits, _) => DataType::Decimal128(digits, 0),
        DataType::Decimal256(digits, _) => DataType::Decimal256(digits, 0),
        other => other,
    }
}

pub(crate) fn overflow(result: &DataType) -> DataFusionError {
    exec_datafusion_err!(
        "arithmetic overflow: the sum does not fit in {result}; cast its argument to a wider \
         type, such as DECIMAL(38, 0) or DOUBLE"
    )
}

/// Turns totals into results.
pub(super) fn narrow_all<T: Summand>(
    totals: &PrimitiveArray<T::Wide>,
    result: &DataType,
) -> Result<ArrayRef> {
    let sums = totals.try_unary::<_, T, _>(|total| T::narrow(total).ok_or(()));
    let sums = sums.map_err(|()| overflow(result))?.with_data_type(result.clone());
    check_precision(&sums).map_err(|_| overflow(result))?;
    Ok(Arc::new(sums))
}
