//! `INSERT`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use fulmar_catalog::{ColumnDefinition, Definition};
use fulmar_functions::respelt;
use fulmar_provider::{Batches, Matching, Written};
use futures::{StreamExt, stream};

use super::{keys, values};
use crate::load::no_rows;
use crate::planning::Planner;
use crate::syntax::{Columns, Insert, Query, keep_selected_digits};
use crate::{Cause, Error, Result};

pub(crate) async fn insert(planner: &Planner<'_>, insert: Insert) -> Result<Written> {
    let (table, key) = (planner.table(&insert.table)?, keys::of_insert(planner, &insert)?);
    let tables = planner.tables();
    if let Some(key) = &key
        && let Some(repeat) = tables.repeat_of(table.id, key, no_rows).await?
    {
        return Ok(repeat);
    }
    let rows = match insert.columns {
        Columns::ByName => {
            let plan = planner.plan_query(insert.query).await?;
            let names = plan.schema().fields().iter().map(|field| field.name().clone());
            let columns = select(&table.definition, &Columns::Listed(names.collect()))?;
            assign(planner, plan, &columns).await?
        }
        listed => rows_for(planner, insert.query, &select(&table.definition, &listed)?).await?,
    };
    Ok(tables.insert_once(table, rows, Matching::ByName, key.as_ref()).await?)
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
        .because(Cause::NoSuchColumn)
}

/// Runs a query whose columns, by position, are to fill these.
pub(super) async fn rows_for(
    planner: &Planner<'_>,
    mut query: Query,
    columns: &[ColumnDefinition],
) -> Result<Batches> {
    match values::take_rows(&mut query.syntax) {
        Some(rows) => Ok(stream::iter([Ok(values::to_batch(planner, rows, columns)?)]).boxed()),
        None => {
            keep_selected_digits(&mut query.syntax, columns.iter().map(|it| it.field.data_type()));
            assign(planner, planner.plan_query(query).await?, columns).await
        }
    }
}

/// Runs a plan, with its columns named after those they fill.
pub(super) async fn assign(
    planner: &Planner<'_>,
    plan: LogicalPlan,
    columns: &[ColumnDefinition],
) -> Result<Batches> {
    check_width(plan.schema().fields().len(), columns)?;
    let values = converted(planner, &plan, columns)?;
    let plan = LogicalPlanBuilder::from(plan).project(values)?.build()?;
    Ok(planner.execute_in_order(plan).await?.boxed())
}

/// The plan's first columns, as these take them.
pub(super) fn converted(
    planner: &Planner<'_>,
    plan: &LogicalPlan,
    columns: &[ColumnDefinition],
) -> Result<Vec<Expr>> {
    let values = plan.schema().iter().zip(columns).map(
        |((table, given), ColumnDefinition { field, .. })| {
            let value = Expr::from((table, given));
            let value = match type_on_the_way(planner, given.data_type(), field.data_type()) {
                Some(between) => cast(value, between),
                None => respelt(value, given.data_type(), field.data_type())?,
            };
            Ok(value.alias(field.name()))
        },
    );
    values.collect()
}

/// A table refuses any value that converting would change. But SQL takes a local time to be in the
/// session's zone, and cuts a timestamp such as `now()` to the column's unit. This is the type to
/// cast to first, so that both happen.
pub(super) fn type_on_the_way(
    planner: &Planner,
    given: &DataType,
    wanted: &DataType,
) -> Option<DataType> {
    let DataType::Timestamp(unit, zone) = wanted else { return None };
    let session_zone = planner.context.options().execution.time_zone.as_deref();
    let is_time = given.is_string() || matches!(given, DataType::Timestamp(..) | DataType::Date32);
    let zone = zone.as_ref().and(session_zone).map(Into::into);
    is_time.then_some(DataType::Timestamp(*unit, zone))
}

pub(super) fn check_width(given: usize, columns: &[ColumnDefinition]) -> Result<()> {
    if given == columns.len() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a row has {given} values for {} columns; list the columns to fill, as in INSERT INTO t (a, b)",
        columns.len()
    )))
}
