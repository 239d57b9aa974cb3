//! DataFusion moves the left side of `n > ANY (SELECT n FROM t)` into the subquery. If both read a
//! table under one name, it then compares `t.n` with itself.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};

/// Gives the column of the subquery of `ANY` or `ALL` a name that nothing outside it has.
pub(super) fn keep_apart(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::SetComparison(comparison) = &mut expr else { return Ok(Transformed::no(expr)) };
    let plan = &mut comparison.subquery.subquery;
    let column = plan.schema().iter().take(1).map(|column| Expr::from(column).alias("__compared"));
    *plan = Arc::new(LogicalPlanBuilder::from(plan.clone()).project(column)?.build()?);
    Ok(Transformed::yes(expr))
}
