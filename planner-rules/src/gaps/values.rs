//! Turns `locf` and `interpolate` into window functions over each series.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Projection,
};
use fulmar_functions::gap_filling::{INTERPOLATE, LOCF, fill_last, fill_linear};

use super::{bucket, mark};
use crate::rewrite_expressions;

pub(super) fn fill(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut input = node.inputs()[0].clone();
    let Some((at, aggregate)) = grouping(&input) else { return Ok(Transformed::no(node)) };
    let keys = aggregate.schema.columns().into_iter().take(aggregate.group_expr.len());
    let mut series = Vec::from_iter(keys.map(Expr::Column));
    let time = series.remove(at);
    // Rows without a time belong to no series.
    series.push(time.clone().is_null());
    let mut replace = |expr: Expr| {
        let call = match mark(&expr) {
            Some((LOCF, value)) => fill_last().call(value.to_vec()),
            Some((INTERPOLATE, value)) => {
                fill_linear().call([value, std::slice::from_ref(&time)].concat())
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let call = call.partition_by(series.clone()).order_by(vec![time.clone().sort(true, false)]);
        let name = format!("gap_value_{}", input.schema().fields().len());
        let window = [call.build()?.alias(&name)];
        input = LogicalPlanBuilder::from(std::mem::take(&mut input)).window(window)?.build()?;
        Ok(Transformed::yes(Expr::Column(Column::from_name(name))))
    };
    let node = rewrite_expressions(node, |expr| expr.transform_up(&mut replace))?;
    node.map_data(|node| match node {
        LogicalPlan::Projection(Projection { expr, schema, .. }) => {
            Projection::try_new_with_schema(expr, Arc::new(input), schema)
                .map(LogicalPlan::Projection)
        }
        other => Ok(other),
    })
}

/// The aggregate of a select list, beneath any `HAVING`, windows and `QUALIFY`, if it fills gaps.
fn grouping(plan: &LogicalPlan) -> Option<(usize, &Aggregate)> {
    match plan {
        LogicalPlan::Filter(filter) => grouping(&filter.input),
        LogicalPlan::Window(window) => grouping(&window.input),
        LogicalPlan::Aggregate(aggregate) => Some((bucket(aggregate)?.0, aggregate)),
        _ => None,
    }
}
