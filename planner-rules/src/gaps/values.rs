//! Turns `locf` and `interpolate` into window functions over each series. They stand straight above
//! `HAVING`, so the query's own windows can use them, and its `QUALIFY` hides no row from them.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, col,
};
use fulmar_functions::gap_filling::{INTERPOLATE, LOCF, fill_last, fill_linear};

use super::{bucket, mark};
use crate::rewrite_expressions;

/// `node` is a select list.
pub(super) fn fill(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let Some((at, aggregate)) = grouping(node.inputs()[0]) else {
        return Ok(Transformed::no(node));
    };
    let keys = aggregate.schema.columns().into_iter().take(aggregate.group_expr.len());
    let mut series = Vec::from_iter(keys.map(Expr::Column));
    let time = series.remove(at);
    // Rows without a time belong to no series.
    series.push(time.clone().is_null());
    Fills { series, time, windows: Vec::new() }.rewrite(node).map(Transformed::yes)
}

struct Fills {
    series: Vec<Expr>,
    time: Expr,
    /// Each may use those before it.
    windows: Vec<Expr>,
}

impl Fills {
    fn rewrite(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        if is_grouped(&node) {
            let mut windows = self.windows.iter().enumerate();
            let plan = windows.try_fold(LogicalPlanBuilder::from(node), |plan, (index, window)| {
                // The optimizer takes windows that nothing parts to be independent.
                let columns = plan.schema().columns().into_iter().map(Expr::Column);
                let columns = columns.chain([col("gap_window").alias(name(index))]);
                plan.window([window.clone().alias("gap_window")])?.project(columns)
            });
            return plan?.build();
        }
        let node = rewrite_expressions(node, |expr| expr.transform_up(|it| self.replace(it)))?;
        let node = node.data.map_children(|input| self.rewrite(input).map(Transformed::yes))?;
        node.data.recompute_schema()
    }

    fn replace(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        let call = match mark(&expr) {
            Some((LOCF, value)) => fill_last().call(value.to_vec()),
            Some((INTERPOLATE, value)) => {
                fill_linear().call([value, std::slice::from_ref(&self.time)].concat())
            }
            _ => return Ok(Transformed::no(expr)),
        };
        let order = vec![self.time.clone().sort(true, false)];
        let window = call.partition_by(self.series.clone()).order_by(order).build()?;
        let index = self.windows.iter().position(|known| *known == window).unwrap_or_else(|| {
            self.windows.push(window);
            self.windows.len() - 1
        });
        Ok(Transformed::yes(Expr::Column(Column::from_name(name(index)))))
    }
}

fn name(index: usize) -> String {
    format!("gap_value_{index}")
}

/// Whether it is an aggregate or its `HAVING`.
fn is_grouped(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_grouped(&filter.input),
        _ => matches!(plan, LogicalPlan::Aggregate(_)),
    }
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
