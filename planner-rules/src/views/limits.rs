//! What a materialized view's query may not do.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, Volatility};

use super::terms::is_subquery;

const AFTERWARDS: &str =
    "leave that to the queries that read the view, or to an ordinary view over it";

/// Refuses what cannot be worked out for each file of one table, once and for all.
pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    plan.apply(|node| {
        let what = match node {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Aggregate(_) => None,
            LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => {
                None
            }
            LogicalPlan::Distinct(Distinct::All(_)) => None,
            LogicalPlan::Join(_) => {
                return plan_err!(
                    "a materialized view cannot have a join; group one table by the columns that \
                     it is joined on, and queries with the join will use that view"
                );
            }
            LogicalPlan::Distinct(_) => Some("DISTINCT ON"),
            LogicalPlan::Window(_) => Some("a window function"),
            LogicalPlan::Limit(_) => Some("LIMIT or OFFSET"),
            LogicalPlan::Unnest(_) => Some("unnest"),
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => Some("UNION"),
            _ => return plan_err!("a materialized view must read one table; name it after FROM"),
        };
        if let Some(what) = what {
            return plan_err!("a materialized view cannot have {what}; {AFTERWARDS}");
        }
        node.apply_expressions(|expr| expr.apply(check_term))
    })?;
    Ok(())
}

fn check_term(term: &Expr) -> Result<TreeNodeRecursion> {
    match term {
        _ if is_subquery(term) => {
            plan_err!("a materialized view cannot have a subquery; {AFTERWARDS}")
        }
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => {
            plan_err!("a materialized view cannot have a parameter; write its value")
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            let name = call.name();
            plan_err!("a materialized view cannot call `{name}`, whose value changes; {AFTERWARDS}")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
