//! Compares a decimal with a literal or a parameter in the decimal's own type, and exactly.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, Operator, cast};
use fulmar_functions::{Nearest, numeral_text};

use super::{Scope, given_type};

/// It holds any integer.
const WHOLE: DataType = DataType::Decimal128(20, 0);

pub(super) fn keep(mut expr: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
    let is_changed = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            match side(*op).zip(op.swap().and_then(side)) {
                Some((side, swapped)) => {
                    settle(left, vec![(right.as_mut(), side)], scope)?
                        || settle(right, vec![(left.as_mut(), swapped)], scope)?
                }
                None => false,
            }
        }
        Expr::Between(Between { expr, low, high, .. }) => {
            let ends = vec![(low.as_mut(), Nearest::Above), (high.as_mut(), Nearest::Below)];
            settle(expr, ends, scope)?
        }
        Expr::InList(list) => {
            let items = list.list.iter_mut().map(|item| (item, Nearest::Equal));
            settle(&mut list.expr, items.collect(), scope)?
        }
        Expr::Case(Case { expr: Some(subject), when_then_expr, .. }) => {
            let items = when_then_expr.iter_mut().map(|(when, _)| (when.as_mut(), Nearest::Equal));
            settle(subject, items.collect(), scope)?
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// Which decimal stands for the right side of a comparison. `None` for other operators.
pub(super) fn side(operator: Operator) -> Option<Nearest> {
    use Operator::*;
    match operator {
        Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => Some(Nearest::Equal),
        Lt | GtEq => Some(Nearest::Above),
        LtEq | Gt => Some(Nearest::Below),
        _ => None,
    }
}

/// Returns whether it has changed any of the values that `subject` is compared with.
fn settle(subject: &mut Expr, values: Vec<(&mut Expr, Nearest)>, scope: &Scope) -> Result<bool> {
    let may_be_rounded = |of: DataType| of.is_floating() || of.is_string() || of.is_decimal();
    if !values.iter().any(|(value, _)| given_type(value).is_some_and(may_be_rounded)) {
        return Ok(false);
    }
    let has_numeral = values.iter().any(|(value, _)| numeral_text(value).is_some());
    let decimal = match scope.type_of(subject) {
        Some(own) if own.is_decimal() => own,
        Some(own) if own.is_integer() && has_numeral => {
            *subject = cast(std::mem::take(subject), WHOLE);
            WHOLE
        }
        _ => return Ok(false),
    };
    let is_other_number = |of: DataType| of != decimal && (of.is_numeric() || of.is_string());
    let mut is_changed = false;
    for (value, side) in values {
        if given_type(value).is_some_and(is_other_number) {
            *value = side.of(std::mem::take(value), &decimal)?;
            is_changed = true;
        }
    }
    Ok(is_changed)
}
