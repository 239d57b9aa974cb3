//! Makes parameters of `now()` and its kin, which the optimizer would fold into the plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, Volatility};
use datafusion::optimizer::OptimizerConfig;
use fulmar_planner_rules::rewrite_expressions;

use crate::planning::Planner;

const FUNCTIONS: [&str; 3] = ["now", "current_date", "current_time"];

/// The functions that a query calls, in the order of their parameters.
#[derive(Default)]
pub(super) struct Clock(Vec<Arc<ScalarUDF>>);

impl Clock {
    /// Numbers the new parameters after the `known` ones. Fails if the plan has some other function
    /// that is the same only within a statement.
    pub fn lift(
        &mut self,
        plan: LogicalPlan,
        known: usize,
        planner: &Planner,
    ) -> Result<LogicalPlan> {
        let mut replace = |expr: Expr| {
            let Expr::ScalarFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
            if call.func.signature().volatility != Volatility::Stable {
                return Ok(Transformed::no(expr));
            } else if !FUNCTIONS.contains(&call.name()) || !call.args.is_empty() {
                return not_impl_err!("keeping a plan with `{}`", call.name());
            }
            let index = self.0.iter().position(|known| *known == call.func).unwrap_or_else(|| {
                self.0.push(call.func.clone());
                self.0.len() - 1
            });
            let field =
                arrow::datatypes::Field::new("", read(&call.func, planner)?.data_type(), false);
            let id = format!("${}", known + index + 1);
            Ok(Transformed::yes(Expr::Placeholder(Placeholder::new_with_field(
                id,
                Some(field.into()),
            ))))
        };
        let lifted = plan.transform_up_with_subqueries(|node| {
            rewrite_expressions(node, |expr| expr.transform_up(&mut replace))
        });
        Ok(lifted?.data)
    }

    /// The parameters' values for one statement.
    pub fn values(&self, planner: &Planner) -> impl Iterator<Item = Result<ScalarValue>> {
        self.0.iter().map(|function| read(function, planner))
    }
}

fn read(function: &ScalarUDF, planner: &Planner) -> Result<ScalarValue> {
    let context = SimplifyContext::builder()
        .with_config_options(planner.options())
        .with_query_execution_start_time(planner.query_execution_start_time());
    match function.simplify(Vec::new(), &context.build())? {
        ExprSimplifyResult::Simplified(Expr::Literal(value, _)) => Ok(value),
        _ => not_impl_err!("keeping a plan with `{}`", function.name()),
    }
}
