//! Values for the rows of a series that have none.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err, plan_err};

use super::gaps::ADDED_MIB_MAX;
use crate::declared::{About, Scalar, Window, as_double};
use crate::events::time;
use crate::{array_bytes, supervision};

pub(super) static FILL_LAST: Window = Window {
    about: About {
        usage: "fill_last(value) OVER (… ORDER BY time)",
        meaning: "The value, or if it is null the last one before it that is not.",
        coerce: any_one,
    },
    result: |types| types[0].clone(),
    start: |_| Ok(Box::new(|arguments| fill_last(&arguments[0]))),
};

pub(super) static FILL_LINEAR: Window = Window {
    about: About {
        usage: "fill_linear(value, time) OVER (… ORDER BY time)",
        meaning: "The number, or if it is null the point on the line between its nearest \
                  neighbours that are not.",
        coerce: as_value_and_time,
    },
    result: |_| DataType::Float64,
    start: |_| Ok(Box::new(fill_linear)),
};

pub(super) static LOCF: Scalar = Scalar {
    about: About {
        usage: "locf(value)",
        meaning: "With time_bucket_gapfill, it carries each series' last value into its gaps.",
        coerce: any_one,
    },
    result: |types, _| Ok(types[0].clone()),
    compute: |_, _, _| misplaced("locf", "fill_last"),
};

pub(super) static INTERPOLATE: Scalar = Scalar {
    about: About {
        usage: "interpolate(value)",
        meaning: "With time_bucket_gapfill, it draws a line through each series' gaps.",
        coerce: |types| Some(vec![as_double(&any_one(types)?[0])?]),
    },
    result: |_, _| Ok(DataType::Float64),
    compute: |_, _, _| misplaced("interpolate", "fill_linear"),
};

fn misplaced(name: &str, instead: &str) -> Result<ArrayRef> {
    plan_err!("`{name}` needs GROUP BY time_bucket_gapfill(…); elsewhere use {instead}")
}

fn any_one(types: &[DataType]) -> Option<Vec<DataType>> {
    (types.len() == 1).then(|| types.to_vec())
}

pub(super) fn as_value_and_time(types: &[DataType]) -> Option<Vec<DataType>> {
    let [value, time] = types else { return None };
    Some(vec![as_double(value)?, time::as_time(time)?])
}

fn fill_last(values: &ArrayRef) -> Result<ArrayRef> {
    let Some(valid) = values.logical_nulls() else { return Ok(values.clone()) };
    let mut last = 0;
    let sources = valid.iter().zip(0..).map(|(is_valid, row)| {
        last = if is_valid { row } else { last };
        last
    });
    let sources = Vec::from_iter(sources);
    if !values.data_type().is_primitive() {
        let copies = |run: &[u64]| (run.len() - 1) * array_bytes(&values.slice(run[0] as usize, 1));
        let bytes = sources.chunk_by(u64::eq).filter(|run| run.len() > 1).map(copies).sum();
        if bytes > ADDED_MIB_MAX << 20 {
            return exec_err!(
                "carrying these values into a series' gaps would take more than {ADDED_MIB_MAX} \
                 MiB; carry smaller ones, or use fewer buckets"
            );
        }
        supervision::claim(bytes)?;
    }
    Ok(take(values, &UInt64Array::from(sources), None)?)
}

fn fill_linear(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (values, times) =
        (arguments[0].as_primitive::<Float64Type>(), time::numbers(&arguments[1])?);
    let known = (0..values.len()).filter(|&row| values.is_valid(row) && times.is_valid(row));
    let mut filled = Vec::from_iter(values);
    for (before, after) in known.clone().zip(known.skip(1)) {
        let since = |row| (i128::from(times.value(row)) - i128::from(times.value(before))) as f64;
        let rise = values.value(after) - values.value(before);
        for row in (before + 1..after).filter(|&row| times.is_valid(row)) {
            let share = if since(after) == 0.0 { 0.0 } else { since(row) / since(after) };
            filled[row] = Some(values.value(before) + rise * share);
        }
    }
    Ok(Arc::new(Float64Array::from(filled)))
}
