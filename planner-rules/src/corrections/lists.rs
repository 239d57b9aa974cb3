//! DataFusion combines two `IN` lists of one expression as if they were sets of distinct values.
//!
//! So `x IN (a) AND x IN (b)` is false although `a` may equal `b`; a null in a list is forgotten;
//! and `x NOT IN (1) OR x NOT IN (2)` is true where `x` is null.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::as_written;

pub(super) fn keep(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::InList(ref list) if !list.list.iter().all(is_plain_value) => {
            // A lone subquery is a form of `IN (SELECT …)`, which the simplifier must see.
            match list.list.as_slice() {
                [Expr::ScalarSubquery(_)] => Transformed::no(expr),
                _ => Transformed::yes(as_written(expr)),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_miscombined(&left, op, &right) => {
            let right = Box::new(as_written(*right));
            Transformed::yes(Expr::BinaryExpr(BinaryExpr { left, op, right }))
        }
        other => Transformed::no(other),
    })
}

/// Whether it will fold into a literal that is not null.
fn is_plain_value(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(value, _) => !value.is_null(),
        Expr::Cast(cast) => is_plain_value(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "one_nan" => is_plain_value(&call.args[0]),
        _ => false,
    }
}

fn is_miscombined(left: &Expr, operator: Operator, right: &Expr) -> bool {
    if !matches!(operator, Operator::And | Operator::Or) {
        return false;
    }
    let (Some(right), Some(left)) = (as_list(right), as_list(left)) else { return false };
    // Only the union of two plain lists is right. `NOT` above turns it into its dual.
    let is_union = match operator {
        Operator::And => left.is_negated && right.is_negated,
        _ => !left.is_negated && !right.is_negated,
    };
    !is_union && !left.is_single && !right.is_single && left.subject == right.subject
}

/// An expression that the simplifier may turn into one list.
struct List<'a> {
    subject: &'a Expr,
    is_negated: bool,
    /// A lone comparison, which joins a list only in a union.
    is_single: bool,
}

fn as_list(expr: &Expr) -> Option<List<'_>> {
    match expr {
        Expr::InList(list) => {
            let subject = without_cast(&list.expr);
            Some(List { subject, is_negated: list.negated, is_single: false })
        }
        Expr::Not(inner) => {
            as_list(inner).map(|list| List { is_negated: !list.is_negated, ..list })
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
            let subject = without_cast(if is_plain_value(left) { right } else { left });
            Some(List { subject, is_negated: *op == Operator::NotEq, is_single: true })
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let right = as_list(right).filter(|list| list.is_negated == (*op == Operator::And))?;
            (as_list(left)?.subject == right.subject).then_some(List { is_single: false, ..right })
        }
        _ => None,
    }
}

fn without_cast(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr { without_cast(&cast.expr) } else { expr }
}
