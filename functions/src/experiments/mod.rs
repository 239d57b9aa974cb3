//! Tests of whether the arms of an experiment differ.

mod arms;
mod differences;
mod sample_ratio;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields};

use crate::declared::{Aggregate, Scalar};

pub(crate) static AGGREGATES: [&Aggregate; 2] =
    [&differences::PROPORTION_TEST, &differences::WELCH_TEST];

pub(crate) static SCALARS: [&Scalar; 1] = [&sample_ratio::SAMPLE_RATIO_TEST];

fn figure_fields(names: &[&str]) -> Fields {
    names.iter().map(|name| Field::new(*name, DataType::Float64, true)).collect()
}

/// A struct of figures for each row. One that is not finite could not be computed, and is null.
fn figures<const N: usize>(names: &[&str; N], rows: &[[f64; N]]) -> ArrayRef {
    let column = |index: usize| -> ArrayRef {
        let values = rows.iter().map(|row| Some(row[index]).filter(|it| it.is_finite()));
        Arc::new(Float64Array::from_iter(values))
    };
    Arc::new(StructArray::new(figure_fields(names), (0..N).map(column).collect(), None))
}
