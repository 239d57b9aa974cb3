//! Turns what was gathered on codes into DataFusion's partial states.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::common::Result;
use fulmar_functions::exact_sum_state;

use super::plan::Call;
use super::shortcut::{Shortcut, Statistic};

/// What some groups come to, beside their counts.
pub(super) enum Found {
    Nothing,
    ExactSums(Vec<i128>),
    FloatSums(Vec<f64>),
    /// That of a group without values means nothing.
    Extremes(ArrayRef),
    Spreads {
        means: Vec<f64>,
        squared_errors: Vec<f64>,
    },
}

/// `counts` says how many values that are not null each group has.
pub(super) fn partial_state(
    call: &Call,
    shortcut: &Shortcut,
    counts: Vec<u64>,
    found: Found,
) -> Result<Vec<ArrayRef>> {
    let has_value = |at: usize| shortcut.else_zero || counts[at] > 0;
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), has_value));
    let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
    let doubles = |values: Vec<f64>, nulls| Arc::new(Float64Array::new(values.into(), nulls)) as _;
    let unsigned = |values: Vec<u64>, nulls| Arc::new(UInt64Array::new(values.into(), nulls)) as _;
    let exact = |sums, nulls| exact_sum_state(call.function.field().data_type(), sums, nulls);
    Ok(match (found, shortcut.statistic) {
        (Found::Nothing, _) if let Some(weight) = shortcut.weight => {
            let sums = counts.into_iter().map(|count| i128::from(count) * i128::from(weight));
            exact(sums.collect(), nulls)
        }
        (Found::Nothing, _) => {
            let counts = counts.into_iter().map(|count| count as i64);
            vec![Arc::new(Int64Array::from_iter_values(counts))]
        }
        (Found::Extremes(values), _) => match nulls {
            Some(nulls) => vec![arrow::compute::nullif(&values, &(!nulls.inner()).into())?],
            None => vec![values],
        },
        (Found::ExactSums(sums), Statistic::Sum) => exact(sums, nulls),
        (Found::ExactSums(sums), _) => {
            let sums = sums.into_iter().map(|sum| sum as f64).collect();
            vec![unsigned(counts, nulls.clone()), doubles(sums, nulls)]
        }
        (Found::FloatSums(sums), Statistic::Sum) => vec![doubles(sums, nulls)],
        (Found::FloatSums(sums), _) => vec![unsigned(counts, nulls.clone()), doubles(sums, nulls)],
        (Found::Spreads { means, squared_errors }, _) => {
            vec![unsigned(counts, None), doubles(means, None), doubles(squared_errors, None)]
        }
    })
}
