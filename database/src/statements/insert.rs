//! `INSERT`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::sql::sqlparser::ast::{self, SetExpr, Value};
use fulmar_catalog::{ColumnDefinition, Definition};
use fulmar_provider::Matching;
use futures::StreamExt;

use crate::planning::Planner;
use crate::syntax::{Columns, Insert, Query, keep_digits, parse_expression};
use crate::{Error, Result};

pub(crate) async fn insert(planner: &Planner<'_>, insert: Insert) -> Result<u64> {
    let table = planner.table(&insert.table)?;
    let plan = match insert.columns {
        Columns::ByName => {
            let plan = planner.plan_query(insert.query, None).await?;
            let names = plan.schema().fields().iter().map(|field| field.name().clone());
            assign(
                planner,
                plan.clone(),
                &select(&table.definition, &Columns::Listed(names.collect()))?,
            )?
        }
        listed => plan_rows(planner, insert.query, &select(&table.definition, &listed)?).await?,
    };
    let rows = planner.execute(plan).await?.boxed();
    Ok(planner.database.tables.insert(table, rows, Matching::ByName).await?)
}

/// The columns that a statement lists.
pub(crate) fn select(definition: &Definition, columns: &Columns) -> Result<Vec<ColumnDefinition>> {
    let Columns::Listed(names) = columns else { return Ok(definition.columns.clone()) };
    let mut selected: Vec<ColumnDefinition> = Vec::new();
    for name in names {
        let column =
            definition.column_named(name).ok_or_else(|| no_such_column(definition, name))?;
        if selected.iter().any(|earlier| earlier.id == column.id) {
            return Err(Error::invalid(format!("the column `{name}` is listed twice")));
        }
        selected.push(column.clone());
    }
    Ok(selected)
}

pub(super) fn no_such_column(definition: &Definition, name: &str) -> Error {
    let names: Vec<_> =
        definition.columns.iter().map(|column| column.field.name().as_str()).collect();
    Error::invalid(format!("there is no column `{name}`; the table has {}", names.join(", ")))
}

/// Plans a query whose columns, by position, are to fill these.
pub(super) async fn plan_rows(
    planner: &Planner<'_>,
    mut query: Query,
    columns: &[ColumnDefinition],
) -> Result<LogicalPlan> {
    let SetExpr::Values(values) = query.syntax.body.as_mut() else {
        return assign(planner, planner.plan_query(query, None).await?, columns);
    };
    for row in &mut values.rows {
        check_width(row.content.len(), columns)?;
        for (value, column) in row.content.iter_mut().zip(columns) {
            prepare_value(value, column)?;
        }
    }
    // Nulls are let through, so that the table refuses them by the column's name.
    let fields = columns.iter().map(|column| {
        Field::new(column.field.name(), in_session_zone(planner, column.field.data_type()), true)
    });
    let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
    assign(planner, planner.plan_query(query, Some(Arc::new(schema))).await?, columns)
}

fn prepare_value(value: &mut ast::Expr, column: &ColumnDefinition) -> Result<()> {
    if matches!(value, ast::Expr::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
    {
        *value = parse_expression(column.default.as_deref().unwrap_or("NULL"))?;
    }
    let data_type = column.field.data_type();
    if data_type.is_decimal() {
        keep_digits(value);
    } else if data_type.is_integer() && has_fraction(value) {
        return Err(Error::invalid(format!(
            "the column `{}` holds whole numbers, not {value}; round it, or CAST it",
            column.field.name()
        )));
    }
    Ok(())
}

fn has_fraction(value: &ast::Expr) -> bool {
    match value {
        ast::Expr::UnaryOp { expr, .. } => has_fraction(expr),
        ast::Expr::Value(value) => matches!(&value.value, Value::Number(digits, _)
            if digits.parse().is_ok_and(|number: f64| number.fract() != 0.0)),
        _ => false,
    }
}

/// A default's text, changed if need be so that a decimal keeps all its digits.
pub(super) fn exact_text(default: String, field: &Field) -> Result<String> {
    let mut value = parse_expression(&default)?;
    let written = value.clone();
    if field.data_type().is_decimal() {
        keep_digits(&mut value);
    }
    Ok(if value == written { default } else { value.to_string() })
}

/// Names the plan's columns after those they fill. The table converts their types, and refuses a
/// value that would change; only the zone of a local time is the session's to give.
fn assign(
    planner: &Planner,
    plan: LogicalPlan,
    columns: &[ColumnDefinition],
) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    check_width(schema.fields().len(), columns)?;
    let values =
        schema.iter().zip(columns).map(|((table, given), ColumnDefinition { field, .. })| {
            let mut value = Expr::from((table, given));
            let is_local = given.data_type().is_string()
                || matches!(given.data_type(), DataType::Timestamp(_, None) | DataType::Date32);
            if is_local && matches!(field.data_type(), DataType::Timestamp(_, Some(_))) {
                value = cast(value, in_session_zone(planner, field.data_type()));
            }
            value.alias(field.name())
        });
    Ok(LogicalPlanBuilder::from(plan).project(values)?.build()?)
}

fn in_session_zone(planner: &Planner, data_type: &DataType) -> DataType {
    match (data_type, &planner.context.options().execution.time_zone) {
        (DataType::Timestamp(unit, Some(_)), Some(zone)) => {
            DataType::Timestamp(*unit, Some(zone.as_str().into()))
        }
        _ => data_type.clone(),
    }
}

fn check_width(given: usize, columns: &[ColumnDefinition]) -> Result<()> {
    if given == columns.len() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a row has {given} values for {} columns; list the columns to fill, as in INSERT INTO t (a, b)",
        columns.len()
    )))
}
