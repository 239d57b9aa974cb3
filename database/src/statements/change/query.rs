//! A `DELETE` or an `UPDATE` runs as an ordinary query that also gives the address of every row that
//! it finds:
//!
//! ```text
//! UPDATE t SET n = n + 1 FROM u WHERE t.id = u.id
//! SELECT t.id, n + 1 AS n, <address in t> FROM t, u WHERE t.id = u.id
//! ```
//!
//! One record then deletes those addresses and, for an update, adds those rows.
//!
//! In an aggregating table the query gives each merged row's key in the place of an address.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr};
use fulmar_catalog::{ColumnDefinition, Table};

use crate::planning::Planner;
use crate::statements::insert::converted;
use crate::statements::values;
use crate::syntax::Query;
use crate::{Error, Result};

/// `query` selects the values of the `assigned` columns.
pub(super) async fn plan(
    planner: &Planner<'_>,
    table: &Table,
    query: Query,
    assigned: &[ColumnDefinition],
) -> Result<LogicalPlan> {
    let plan = planner.plan_query(with_values(query, assigned)?).await?;
    let (plan, columns) = new_rows(planner, table, plan, assigned)?;
    let identity = plan.schema().columns().into_iter().skip(columns.len()).map(Expr::Column);
    let values = converted(planner, &plan, &columns)?.into_iter().chain(identity);
    Ok(LogicalPlanBuilder::from(plan).project(values)?.build()?)
}

/// Reads each value as `INSERT` would read it for its column.
fn with_values(mut query: Query, assigned: &[ColumnDefinition]) -> Result<Query> {
    if let SetExpr::Select(select) = query.syntax.body.as_mut() {
        for (item, column) in select.projection.iter_mut().zip(assigned) {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                *expr = values::prepare(expr.clone(), column)?;
            }
        }
    }
    Ok(query)
}

/// Turns the plan of the assigned values into one of whole rows, or for a delete of no columns, and
/// then of what tells the old rows apart. Also returns the columns that come before that.
fn new_rows(
    planner: &Planner,
    table: &Table,
    plan: LogicalPlan,
    assigned: &[ColumnDefinition],
) -> Result<(LogicalPlan, Vec<ColumnDefinition>)> {
    let LogicalPlan::Projection(values) = plan else { return Err(not_row_by_row()) };
    let (tables, definition) = (&planner.database.tables, &table.definition);
    let (provider, identity) = match definition.is_aggregating() {
        true => (tables.scan_provider(table), definition.key_positions().collect()),
        false => (tables.address_provider(table), vec![definition.columns.len()]),
    };
    let input = with_source(Arc::unwrap_or_clone(values.input), &provider_as_source(provider))?;
    // The table's columns come first in its joins.
    let old = input.schema().columns();
    let columns = if assigned.is_empty() { Vec::new() } else { definition.columns.clone() };
    let new = columns.iter().zip(&old).map(|(column, old)| {
        let position = assigned.iter().position(|set| set.id == column.id);
        let value = position.map(|at| values.expr[at].clone().unalias());
        value.unwrap_or_else(|| Expr::Column(old.clone())).alias(column.field.name())
    });
    let apart = |at: usize| Expr::Column(old[at].clone()).alias(format!("\0old {at}"));
    let expressions: Vec<_> = new.chain(identity.into_iter().map(apart)).collect();
    Ok((LogicalPlanBuilder::from(input).project(expressions)?.build()?, columns))
}

/// Has the plan's first table read from `source`. The statement was planned without the address,
/// so that its text cannot name it.
fn with_source(plan: LogicalPlan, source: &Arc<dyn TableSource>) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            Ok(LogicalPlanBuilder::scan(scan.table_name, source.clone(), None)?.build()?)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_) => {
            let mut is_first = true;
            let plan = plan.map_children(|input| match std::mem::take(&mut is_first) {
                true => Ok(Transformed::yes(with_source(input, source)?)),
                false => Ok(Transformed::no(input)),
            });
            Ok(plan?.data.recompute_schema()?)
        }
        _ => Err(not_row_by_row()),
    }
}

fn not_row_by_row() -> Error {
    Error::invalid("SET cannot hold an aggregate, a window function or unnest; use a subquery")
}
