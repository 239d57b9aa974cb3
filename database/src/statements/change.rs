//! `DELETE` and `UPDATE`.
//!
//! Each runs as an ordinary query that also gives the address of every row that it finds:
//!
//! ```text
//! UPDATE t SET n = n + 1 FROM u WHERE t.id = u.id
//! SELECT t.id, n + 1 AS n, <address in t> FROM t, u WHERE t.id = u.id
//! ```
//!
//! One record then deletes those addresses and, for an update, adds those rows.

use std::pin::pin;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};
use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr};
use fulmar_catalog::{ColumnDefinition, Table};
use fulmar_exec::address_column;
use fulmar_provider::Replacement;
use fulmar_realtime::Keeping;

use super::insert::{assign, select};
use super::values;
use crate::planning::Planner;
use crate::syntax::{Insert, Query};
use crate::{Cause, Error, Result, Session};

/// Once it has its turn, only another session's `TRUNCATE`, `ALTER` and the like can overtake it.
const ATTEMPTS_MAX: usize = 8;

/// Returns the number of rows that it deleted or updated.
pub(super) async fn change(
    session: &Session,
    planner: &Planner<'_>,
    change: Insert,
) -> Result<u64> {
    if planner.standing.transaction().is_some() {
        let replacement = prepare(planner, &change).await?;
        return Ok(planner.tables().replace(replacement).await?);
    }
    let (store, id) = (&planner.database.tables.store, planner.table(&change.table)?.id);
    store.become_leader().await?;
    let _moves = store.watch_moves(Keeping::All);
    // The first attempt holds nobody back, so that changes to different rows share their syncs.
    let (mut turn, mut attempts) = (None, 1);
    loop {
        let mut fresh = session.planner().await?.for_statement(planner.parameters().to_vec());
        fresh.ticket = planner.ticket;
        let replacement = prepare(&fresh, &change).await?;
        let shared = match turn {
            None if replacement.rows() > 0 => wait(planner, store.share_turn([id])).await?,
            _ => Vec::new(),
        };
        match fresh.tables().replace(replacement).await.map_err(Error::from) {
            Err(lost) if lost.cause() == Cause::Conflict && attempts < ATTEMPTS_MAX => {
                attempts += 1
            }
            outcome => return outcome,
        }
        drop(shared);
        if turn.is_none() {
            turn = Some(wait(planner, store.take_turn(id)).await?);
        }
    }
}

/// Waits, unless the statement is stopped.
pub(super) async fn wait<T>(planner: &Planner<'_>, work: impl Future<Output = T>) -> Result<T> {
    match planner.ticket {
        Some(ticket) => ticket.unless_stopped(pin!(async { Ok(work.await) })).await,
        None => Ok(work.await),
    }
}

/// Does all but commit.
async fn prepare(planner: &Planner<'_>, change: &Insert) -> Result<Replacement> {
    let table = planner.writable(&change.table)?;
    let assigned = select(&table.definition, &change.columns)?;
    let plan = planner.plan_query(with_values(change.query.clone(), &assigned)?).await?;
    let (plan, columns) = new_rows(planner, table, plan, &assigned)?;
    let matches = assign(planner, plan, &columns).await?;
    Ok(planner.tables().prepare_replacement(planner.snapshot(), table, matches).await?)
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

/// Turns the plan of the assigned values into one of whole rows and their addresses, or for a
/// delete, of the addresses alone. Also returns its columns.
fn new_rows(
    planner: &Planner,
    table: &Table,
    plan: LogicalPlan,
    assigned: &[ColumnDefinition],
) -> Result<(LogicalPlan, Vec<ColumnDefinition>)> {
    let LogicalPlan::Projection(values) = plan else { return Err(not_row_by_row()) };
    let source = provider_as_source(planner.database.tables.address_provider(table));
    let input = with_addresses(Arc::unwrap_or_clone(values.input), &source)?;
    // The table's columns come first in its joins.
    let columns = table.definition.columns.iter().cloned().chain([address_column()]);
    let columns = columns.zip(input.schema().columns()).map(|(column, old)| {
        let position = assigned.iter().position(|set| set.id == column.id);
        let value = position.map_or(Expr::Column(old), |at| values.expr[at].clone().unalias());
        (value.alias(column.field.name()), column)
    });
    let left_out = if assigned.is_empty() { table.definition.columns.len() } else { 0 };
    let (expressions, columns): (Vec<_>, Vec<_>) = columns.skip(left_out).unzip();
    Ok((LogicalPlanBuilder::from(input).project(expressions)?.build()?, columns))
}

/// Has the plan's first table read from `source`. The statement was planned without the address,
/// so that its text cannot name it.
fn with_addresses(plan: LogicalPlan, source: &Arc<dyn TableSource>) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            Ok(LogicalPlanBuilder::scan(scan.table_name, source.clone(), None)?.build()?)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_) => {
            let mut is_first = true;
            let plan = plan.map_children(|input| match std::mem::take(&mut is_first) {
                true => Ok(Transformed::yes(with_addresses(input, source)?)),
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
