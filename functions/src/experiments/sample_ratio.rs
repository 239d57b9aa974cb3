//! Whether the arms got the shares of users that they were meant to.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;
use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::{figure_fields, figures};
use crate::declared::{About, Scalar, as_double};

const FIGURES: [&str; 2] = ["chi_squared", "p_value"];

pub(super) static SAMPLE_RATIO_TEST: Scalar = Scalar {
    about: About {
        usage: "sample_ratio_test(counts [, weights])",
        meaning: "Pearson's test of a list of the arms' sizes, against a list of their intended \
                  shares, which are otherwise equal.",
        coerce: |types| {
            let lists: Vec<_> = types.iter().map(as_list).collect::<Option<_>>()?;
            (1..=2).contains(&lists.len()).then_some(lists)
        },
    },
    result: |_, _| Ok(DataType::Struct(figure_fields(&FIGURES))),
    compute,
};

fn as_list(of: &DataType) -> Option<DataType> {
    let item = match of {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type()
        }
        DataType::Null => of,
        _ => return None,
    };
    Some(DataType::new_list(as_double(item)?, true))
}

fn compute(arguments: &[ColumnarValue], rows: usize, _: &DataType) -> Result<ArrayRef> {
    let lists: Vec<_> = arguments.iter().map(|it| it.to_array(rows)).collect::<Result<_>>()?;
    let at = |row: usize| {
        if lists.iter().any(|list| list.is_null(row)) {
            return Ok([f64::NAN; 2]);
        }
        let numbers = |list: &ArrayRef| {
            let numbers = list.as_list::<i32>().value(row);
            let numbers = numbers.as_primitive::<Float64Type>().iter();
            Vec::from_iter(numbers.map(|number| number.unwrap_or(f64::NAN)))
        };
        let counts = numbers(&lists[0]);
        test(&counts, &lists.get(1).map_or_else(|| vec![1.0; counts.len()], numbers))
    };
    Ok(figures(&FIGURES, &(0..rows).map(at).collect::<Result<Vec<_>>>()?))
}

fn test(counts: &[f64], weights: &[f64]) -> Result<[f64; 2]> {
    if counts.len() != weights.len() {
        return exec_err!(
            "`sample_ratio_test` has {} counts and {} weights; give one of each for every arm, \
             even an empty one",
            counts.len(),
            weights.len()
        );
    }
    let is_count = |count: &f64| count.is_finite() && *count >= 0.0;
    if !counts.iter().all(is_count) || !weights.iter().all(|it| is_count(it) && *it > 0.0) {
        return exec_err!("`sample_ratio_test` needs counts of 0 or more, and weights above 0");
    }
    let per_weight = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let expected = weights.iter().map(|weight| weight * per_weight);
    let chi_squared: f64 = expected.zip(counts).map(|(due, got)| (got - due).powi(2) / due).sum();
    Ok(match ChiSquared::new(counts.len() as f64 - 1.0) {
        Ok(chance) if chi_squared.is_finite() => [chi_squared, chance.sf(chi_squared)],
        _ => [f64::NAN; 2],
    })
}
