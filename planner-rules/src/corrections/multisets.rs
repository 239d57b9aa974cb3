//! `EXCEPT ALL` and `INTERSECT ALL` count copies. DataFusion plans them as joins that only look
//! whether the other side has one.
//!
//! So each side numbers its copies of a row, and the join matches the numbers too.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, col};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(crate) struct CountCopies;

impl AnalyzerRule for CountCopies {
    fn name(&self) -> &str {
        "count_copies"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let counted = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if is_of_multisets(&join) => count(join).map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        });
        Ok(counted?.data)
    }
}

/// Until it is optimized, a join that is written out has its condition in `filter`. The optimizer
/// also makes such joins of subqueries, and may be given its own result.
fn is_of_multisets(join: &Join) -> bool {
    let is_subquery = matches!(&*join.right, LogicalPlan::SubqueryAlias(right)
        if right.alias.table().starts_with("__correlated_sq"));
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.left.schema().fields().len()
        && !matches!(*join.left, LogicalPlan::Distinct(_))
        && !is_subquery
}

fn count(mut join: Join) -> Result<LogicalPlan> {
    let columns = join.schema.columns().into_iter().map(Expr::Column);
    let (left_keys, right_keys) = join.on.iter().cloned().unzip();
    let numbered = |side: Arc<LogicalPlan>, keys: Vec<Expr>, name: &str| {
        let number = row_number().partition_by(keys).build()?.alias(name);
        LogicalPlanBuilder::from(side).window([number])?.build().map(Arc::new)
    };
    let names = ["left", "right"].map(|side| format!("__{side}_copy_{}", join.on.len()));
    join.left = numbered(join.left, left_keys, &names[0])?;
    join.right = numbered(join.right, right_keys, &names[1])?;
    join.on.push(names.map(col).into());
    LogicalPlanBuilder::from(LogicalPlan::Join(join).recompute_schema()?).project(columns)?.build()
}
