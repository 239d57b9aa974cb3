//! A step holds the values of all its expressions at once, and no memory pool hears of them. Where
//! it has many that may be large, each is counted as it is made.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use fulmar_functions::Identity;

/// This many values come to no more than a few times the step's input.
const UNCOUNTED_MAX: usize = 16;

/// They make nothing large, and the optimizer has rules for them.
const LEFT_BARE: [&str; 3] = ["as_written", "get_field", "make_array"];

pub(super) fn is_crowded(node: &LogicalPlan) -> Result<bool> {
    let mut makers = 0;
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            makers += usize::from(makes_values(part));
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(makers > UNCOUNTED_MAX)
}

pub(super) fn count(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        let may_be_large = makes_values(&part)
            && part
                .get_type(schema)
                .is_ok_and(|of| of.is_string() || of.is_binary() || of.is_nested());
        Ok(match may_be_large {
            true => Transformed::yes(Identity::Counted.of(part)),
            false => Transformed::no(part),
        })
    })
}

fn makes_values(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => !LEFT_BARE.contains(&call.name()),
        Expr::Case(_) | Expr::HigherOrderFunction(_) => true,
        _ => false,
    }
}
