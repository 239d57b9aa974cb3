//! The parser takes all that follows `IS [NOT] DISTINCT FROM` for its operand. In SQL, that ends at
//! an `AND` or `OR`:
//!
//! ```text
//! x AND (a IS DISTINCT FROM (b OR c))  ─►  (x AND (a IS DISTINCT FROM b)) OR c
//! ```

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::expressions::take;

/// Operators, from the one that binds least tightly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Or,
    And,
    Not,
    Distinct,
}

/// Regroups an expression that ends in such an operand. Returns whether it did.
pub(super) fn regroup(expression: &mut Expr) -> bool {
    let Some((binding, operand)) = last_operand(expression) else { return false };
    let is_regrouped = regroup(operand);
    let is_too_wide = |operand: &mut Expr| {
        last_operand(operand).is_some_and(|(inner, _)| inner <= binding.min(Binding::And))
    };
    if !(is_regrouped || binding == Binding::Distinct) || !is_too_wide(operand) {
        return is_regrouped;
    }
    let mut whole = take(operand);
    let mut first = &mut whole;
    while is_too_wide(first) {
        let Expr::BinaryOp { left, .. } = first else { unreachable!("it is an AND or an OR") };
        first = left;
    }
    *operand = take(first);
    *first = take(expression);
    *expression = whole;
    true
}

fn last_operand(expression: &mut Expr) -> Option<(Binding, &mut Expr)> {
    let (binding, operand) = match expression {
        Expr::BinaryOp { op: BinaryOperator::Or, right, .. } => (Binding::Or, right),
        Expr::BinaryOp { op: BinaryOperator::And, right, .. } => (Binding::And, right),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => (Binding::Not, expr),
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
            (Binding::Distinct, right)
        }
        _ => return None,
    };
    Some((binding, operand.as_mut()))
}
