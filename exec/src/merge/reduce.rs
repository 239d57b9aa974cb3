//! The merge functions.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray, UInt32Array,
    downcast_primitive_array, make_comparator,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
};
use arrow::error::ArrowError;
use fulmar_catalog::Merge;
use fulmar_functions::with_one_nan;

use super::{Groups, sketches};

/// One value for each group.
#[derive(Debug)]
pub(crate) struct Reduced {
    pub(crate) values: ArrayRef,
    /// The groups whose sums do not fit the type. Their values mean nothing.
    pub(crate) unfit: Vec<u32>,
}

/// `values` are in log order.
pub(crate) fn reduce(
    merge: Merge,
    values: &ArrayRef,
    groups: &Groups,
) -> Result<Reduced, ArrowError> {
    let rows = match merge {
        Merge::Sum => return sums(values.as_ref(), groups),
        Merge::Min => extremes(values.as_ref(), groups, Ordering::Less)?,
        Merge::Max => extremes(values.as_ref(), groups, Ordering::Greater)?,
        Merge::First => groups.firsts(),
        Merge::Last => groups.lasts(),
        Merge::Hll | Merge::Theta | Merge::Kll | Merge::TopK => {
            let kind = sketches::sketch_of(merge).expect("each of these has a kind");
            return sketches::unions(kind, values, groups);
        }
    };
    Ok(Reduced { values: take(values, &UInt32Array::from(rows), None)?, unfit: Vec::new() })
}

/// The row of each group's value that lies furthest to one `side`. A null loses to any value, and
/// NaN is above every number.
fn extremes(values: &dyn Array, groups: &Groups, side: Ordering) -> Result<Vec<u32>, ArrowError> {
    let options = SortOptions { descending: false, nulls_first: side == Ordering::Greater };
    let (compare, mut best) = (make_comparator(values, values, options)?, groups.firsts());
    for (row, &group) in groups.of_rows().iter().enumerate() {
        let best = &mut best[group as usize];
        if *best as usize != row && compare(row, *best as usize) == side {
            *best = row as u32;
        }
    }
    Ok(best)
}

fn sums(values: &dyn Array, groups: &Groups) -> Result<Reduced, ArrowError> {
    fn of_decimals<T: DecimalType>(values: &dyn Array, groups: &Groups, digits: u8) -> Reduced {
        let fits = |total| T::is_valid_decimal_precision(total, digits);
        add_up(values.as_primitive::<T>(), groups, fits)
    }
    Ok(match *values.data_type() {
        DataType::Decimal32(digits, _) => of_decimals::<Decimal32Type>(values, groups, digits),
        DataType::Decimal64(digits, _) => of_decimals::<Decimal64Type>(values, groups, digits),
        DataType::Decimal128(digits, _) => of_decimals::<Decimal128Type>(values, groups, digits),
        DataType::Decimal256(digits, _) => of_decimals::<Decimal256Type>(values, groups, digits),
        _ => downcast_primitive_array!(
            values => add_up(values, groups, |_| true),
            other => return Err(ArrowError::InvalidArgumentError(format!("{other} has no sum")))
        ),
    })
}

/// A total is exact if it has wrapped round as often upwards as downwards. So `MAX + 1 - 1` is `MAX`
/// in any order.
fn add_up<T: ArrowPrimitiveType>(
    values: &PrimitiveArray<T>,
    groups: &Groups,
    fits: impl Fn(T::Native) -> bool,
) -> Reduced {
    let (zero, can_wrap) = (T::Native::ZERO, !T::DATA_TYPE.is_floating());
    // Only a negative zero leaves every float as it is.
    let mut totals = vec![zero.neg_wrapping(); groups.count()];
    let mut wraps = BTreeMap::<u32, i64>::new();
    let mut add = |group: u32, value: T::Native| {
        let total = &mut totals[group as usize];
        let before = std::mem::replace(total, total.add_wrapping(value));
        if can_wrap && total.is_lt(before) != value.is_lt(zero) {
            *wraps.entry(group).or_default() += if value.is_lt(zero) { -1 } else { 1 };
        }
    };
    let (of_rows, numbers) = (groups.of_rows(), values.values());
    let nulls = match values.nulls() {
        None => {
            of_rows.iter().zip(numbers.iter()).for_each(|(&group, &value)| add(group, value));
            None
        }
        Some(nulls) => {
            let mut has_value = vec![false; groups.count()];
            for row in nulls.valid_indices() {
                add(of_rows[row], numbers[row]);
                has_value[of_rows[row] as usize] = true;
            }
            Some(NullBuffer::from(has_value))
        }
    };
    let wrapped = wraps.into_iter().filter(|&(_, times)| times != 0).map(|(group, _)| group);
    let too_long = (0..totals.len() as u32).filter(|&group| !fits(totals[group as usize]));
    let unfit = wrapped.chain(too_long).collect();
    let totals = PrimitiveArray::<T>::new(totals.into(), nulls);
    let totals = totals.with_data_type(values.data_type().clone());
    Reduced { values: with_one_nan(Arc::new(totals)), unfit }
}
