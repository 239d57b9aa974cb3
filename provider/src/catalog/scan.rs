//! Turns DataFusion's request for a scan into our scan node.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr::Placeholder;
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
        let mut fields = table.definition.schema().fields().to_vec();
        let filter = parameters_as_columns(filter, &mut fields)?;
        let schema = DFSchema::try_from(Schema::new(fields))?;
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

/// Which of a plan's parameters this is, counting from zero.
pub fn parameter_index(expr: &Expr) -> Option<usize> {
    let Expr::Placeholder(placeholder) = expr else { return None };
    placeholder.id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// Physical expressions have no parameters, so the scan takes them as columns after the table's.
fn parameters_as_columns(filter: Expr, fields: &mut Vec<FieldRef>) -> Result<Expr> {
    let first = fields.len();
    let field =
        |index: usize, data_type| Arc::new(Field::new(format!("\0{index}"), data_type, true));
    let replaced = filter.transform_up(|expr| {
        let (Some(index), Expr::Placeholder(Placeholder { field: Some(typed), .. })) =
            (parameter_index(&expr), &expr)
        else {
            return Ok(Transformed::no(expr));
        };
        fields.extend((fields.len() - first..=index).map(|unused| field(unused, DataType::Null)));
        fields[first + index] = field(index, typed.data_type().clone());
        Ok(Transformed::yes(Expr::Column(Column::new_unqualified(fields[first + index].name()))))
    });
    Ok(replaced?.data)
}
