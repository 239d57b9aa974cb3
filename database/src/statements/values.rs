//! The rows of `INSERT … VALUES`, made without a plan.
//!
//! That is quicker, and it keeps each value's own type until the column refuses or takes it.
//! DataFusion would cast them, and so put 1 in an integer column for 1.9.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr};
use fulmar_catalog::ColumnDefinition;
use fulmar_exec::files::convert;
use fulmar_functions::respell;

use super::insert::{check_width, type_on_the_way};
use crate::planning::Planner;
use crate::syntax::{keep_digits, parameter, parse_expression};
use crate::{Cause, Error, Result};

/// Takes the rows out of a query that is nothing but `VALUES`.
pub(super) fn take_rows(query: &mut Query) -> Option<Vec<Vec<Expr>>> {
    let has_clauses = query.with.is_some()
        || query.order_by.is_some()
        || query.limit_clause.is_some()
        || query.fetch.is_some()
        || !query.pipe_operators.is_empty();
    match query.body.as_mut() {
        SetExpr::Values(values) if !has_clauses => {
            Some(values.rows.drain(..).map(|row| row.content).collect())
        }
        _ => None,
    }
}

pub(super) fn to_batch(
    planner: &Planner,
    rows: Vec<Vec<Expr>>,
    columns: &[ColumnDefinition],
) -> Result<RecordBatch> {
    let mut values = vec![Vec::with_capacity(rows.len()); columns.len()];
    // Parameters need none, and it takes longer to set up than to insert a row.
    let (mut evaluator, has_several) = (None, rows.len() > 1);
    for (number, row) in (1..).zip(rows) {
        let in_row = |cause: Error| match has_several {
            true => cause.within(format_args!("row {number}")),
            false => cause,
        };
        check_width(row.len(), columns).map_err(in_row)?;
        for ((value, column), values) in row.into_iter().zip(columns).zip(&mut values) {
            values.push(match parameter(&value).and_then(|name| planner.parameter(name)) {
                Some(given) => given.clone(),
                None => {
                    let evaluate = evaluator.get_or_insert_with(|| planner.evaluator());
                    evaluate(prepare(value, column)?).map_err(|cause| in_row(cause.into()))?
                }
            });
        }
    }
    let arrays = columns
        .iter()
        .zip(values)
        .map(|(column, values)| Ok((column.field.name(), to_array(planner, &values, column)?)));
    Ok(RecordBatch::try_from_iter(arrays.collect::<Result<Vec<_>>>()?)?)
}

pub(super) fn prepare(mut value: Expr, column: &ColumnDefinition) -> Result<Expr> {
    if matches!(&value, Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
    {
        value = parse_expression(column.default.as_deref().unwrap_or("NULL"))?;
    }
    keep_digits(&mut value, column.field.data_type());
    Ok(value)
}

/// Converts the values to the column's type, a run of one type at a time.
fn to_array(
    planner: &Planner,
    values: &[ScalarValue],
    column: &ColumnDefinition,
) -> Result<ArrayRef> {
    let (name, wanted) = (column.field.name(), column.field.data_type());
    let (mut parts, mut rows_before) = (Vec::new(), 0);
    for run in values.chunk_by(|value, next| value.data_type() == next.data_type()) {
        let array = match run {
            [only] => only.to_array()?,
            _ => ScalarValue::iter_to_array(run.iter().cloned())?,
        };
        let array = as_sql_reads(planner, &array, wanted).map_err(|cause| {
            let is_bad =
                |&row: &usize| as_sql_reads(planner, &array.slice(row, 1), wanted).is_err();
            let row = rows_before + (0..array.len()).find(is_bad).unwrap_or(0) + 1;
            Error::invalid(format!("column `{name}`, row {row}: {}", Error::from(cause)))
                .because(Cause::BadValue)
        })?;
        parts.push(convert(&array, wanted).map_err(|misfit| {
            let row = rows_before + misfit.row.unwrap_or(0) + 1;
            Error::invalid(format!(
                "column `{name}`, row {row}: {misfit}; correct or cast it (no rows were added)"
            ))
            .because(Cause::BadValue)
        })?);
        rows_before += run.len();
    }
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    Ok(concat(&parts.iter().map(Arc::as_ref).collect::<Vec<&dyn Array>>())?)
}

/// Reads text and local times as SQL does, on their way to the type `wanted`.
fn as_sql_reads(
    planner: &Planner,
    array: &ArrayRef,
    wanted: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let array = respell(array, wanted)?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    match type_on_the_way(planner, array.data_type(), wanted) {
        Some(between) => cast_with_options(&array, &between, &strict),
        None => Ok(array),
    }
}
