//! Gap filling, rewritten as ordinary operators, so that it runs wherever they do.

mod buckets;
mod values;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use fulmar_functions::gap_filling::{INTERPOLATE, LOCF, TIME_BUCKET_GAPFILL};

#[derive(Debug)]
pub(crate) struct FillGaps;

impl AnalyzerRule for FillGaps {
    fn name(&self) -> &str {
        "fill_gaps"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if find_mark(&plan)?.is_none() {
            return Ok(plan);
        }
        // From the top, so that a select list still finds its aggregate as it was written.
        let plan = plan.transform_down_with_subqueries(|node| match &node {
            LogicalPlan::Projection(_) | LogicalPlan::Distinct(Distinct::On(_)) => {
                values::fill(node)
            }
            LogicalPlan::Aggregate(aggregate) if let Some((at, arguments)) = bucket(aggregate) => {
                buckets::fill(aggregate, at, arguments).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        match find_mark(&plan.data)? {
            None => Ok(plan.data),
            Some(TIME_BUCKET_GAPFILL) => plan_err!(
                "`time_bucket_gapfill` must be a whole key of a plain GROUP BY, which can have \
                 only one and takes a name for a column before an alias; elsewhere use time_bucket"
            ),
            Some(name) => plan_err!(
                "`{name}` belongs in the select list of a query that is grouped by \
                 time_bucket_gapfill(…); elsewhere use the window functions fill_last and \
                 fill_linear"
            ),
        }
    }
}

/// The name and the arguments of a call that only this rule gives a meaning.
fn mark(expr: &Expr) -> Option<(&'static str, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let name =
        [TIME_BUCKET_GAPFILL, LOCF, INTERPOLATE].into_iter().find(|it| *it == call.name())?;
    Some((name, &call.args))
}

fn find_mark(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut found = None;
    let mut look = |part: &Expr| {
        found = mark(part).map(|(name, _)| name);
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut look)))?;
    Ok(found)
}

/// Which of the keys asks for gaps to be filled, and its arguments.
fn bucket(aggregate: &Aggregate) -> Option<(usize, &[Expr])> {
    let mut keys = aggregate.group_expr.iter().enumerate().filter_map(|(at, key)| {
        let key = if let Expr::Alias(alias) = key { &alias.expr } else { key };
        mark(key).filter(|(name, _)| *name == TIME_BUCKET_GAPFILL).map(|(_, it)| (at, it))
    });
    keys.next().filter(|_| keys.next().is_none())
}
