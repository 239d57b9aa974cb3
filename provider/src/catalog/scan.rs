//! Turns DataFusion's request for a scan into our scan node.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::Table;
use fulmar_exec::ScanExec;

use crate::Tables;

/// The scan applies, exactly, every filter whose result depends on the row alone.
pub(crate) fn filter_support(filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
    let needs_more_than_the_row = |part: &Expr| {
        Ok(match part {
            Expr::ScalarFunction(call) if call.func.as_async().is_some() => true,
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) => true,
            Expr::SetComparison(_) | Expr::OuterReferenceColumn(..) => true,
            _ => part.is_volatile_node(),
        })
    };
    let support = filters.iter().map(|filter| match filter.exists(needs_more_than_the_row)? {
        true => Ok(TableProviderFilterPushDown::Unsupported),
        false => Ok(TableProviderFilterPushDown::Exact),
    });
    support.collect()
}

pub(crate) fn plan_scan(
    tables: &Tables,
    table: &Table,
    session: &dyn Session,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    // A foreign session's `create_physical_expr` gives an expression that we cannot look into.
    let predicate = conjunction(unnormalize_cols(filters.iter().cloned())).map(|filter| {
        let schema = DFSchema::try_from(table.definition.schema())?;
        let context = PhysicalPlanningContext::default();
        create_physical_expr(&filter, &schema, session.execution_props(), &context)
    });
    let every_column = || (0..table.definition.columns.len()).collect();
    let scan = ScanExec::plan(
        tables.storage.clone(),
        table,
        projection.map_or_else(every_column, Vec::clone),
        predicate.transpose()?,
        limit,
        session.config().target_partitions(),
    )?;
    tables
        .scan_rules
        .iter()
        .try_fold(scan, |scan, rule| rule.optimize(scan, session.config_options()))
}
