//! Finds text that a column must hold in every row for which a test is true.
//!
//! | Test | Needle |
//! |---|---|
//! | `url LIKE '%/cart/%s'` | `/cart/` |
//! | `doc ->> 'plan' = 'pro'` | `"pro"` |
//! | `doc ->> 'seats' = '12'` | `12` |
//! | `(doc ->> 'seats')::INT > 3` | `"seats"` |

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, LikeExpr, TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_functions::JsonAccess;

use super::literal;

#[derive(Debug)]
pub(super) struct Needle {
    pub(super) position: usize,
    pub(super) text: String,
    /// A row with this byte may spell the text in another way.
    pub(super) escape: Option<u8>,
}

impl Needle {
    pub(super) fn of(expr: &PhysicalExprRef, negated: bool) -> Option<Self> {
        Self::of_like(expr, negated)
            .or_else(|| Self::of_json_value(expr, negated))
            .or_else(|| Self::of_json_key(expr, negated))
    }

    fn of_like(expr: &PhysicalExprRef, negated: bool) -> Option<Self> {
        let like = expr.downcast_ref::<LikeExpr>()?;
        let pattern = text(like.pattern())?;
        if like.negated() != negated || like.case_insensitive() || pattern.contains('\\') {
            return None;
        }
        let text = pattern.split(['%', '_']).max_by_key(|text| text.len())?.to_owned();
        match like.expr().downcast_ref::<Column>() {
            Some(column) => Some(Self { position: column.index(), text, escape: None }),
            None => Self::in_document(access(like.expr(), JsonAccess::Text)?, text),
        }
    }

    fn of_json_value(expr: &PhysicalExprRef, negated: bool) -> Option<Self> {
        let (operand, operator, value) = comparison(expr)?;
        let equality = if negated { Operator::NotEq } else { Operator::Eq };
        let value = text(value).filter(|_| operator == equality)?;
        let may_be_bare = matches!(value, "true" | "false")
            || value.starts_with(|first: char| first.is_ascii_digit() || "-[{".contains(first));
        let text = if may_be_bare { value.to_owned() } else { format!("\"{value}\"") };
        Self::in_document(access(operand, JsonAccess::Text)?, text)
    }

    fn of_json_key(expr: &PhysicalExprRef, negated: bool) -> Option<Self> {
        let call = match expr.downcast_ref::<IsNotNullExpr>() {
            Some(test) if !negated => null_without(test.arg()),
            _ => access(expr, JsonAccess::Exists).filter(|_| !negated).or(null_without(expr)),
        }?;
        // A key that spells a number also indexes an array.
        let mut keys = call.args().iter().skip(1).filter_map(text);
        let key = keys.rfind(|key| key.parse::<isize>().is_err())?;
        Self::in_document(call, format!("\"{key}\""))
    }

    fn in_document(call: &ScalarFunctionExpr, text: String) -> Option<Self> {
        let position = call.args().first()?.downcast_ref::<Column>()?.index();
        Some(Self { position, text, escape: Some(b'\\') })
    }
}

fn text(expr: &PhysicalExprRef) -> Option<&str> {
    literal(expr)?.try_as_str()?
}

fn access(expr: &PhysicalExprRef, wanted: JsonAccess) -> Option<&ScalarFunctionExpr> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>();
    call.filter(|call| JsonAccess::of(call.fun()) == Some(wanted))
}

/// An operand, how it is compared, and the literal on either side of it.
fn comparison(expr: &PhysicalExprRef) -> Option<(&PhysicalExprRef, Operator, &PhysicalExprRef)> {
    use Operator::*;
    let binary = expr.downcast_ref::<BinaryExpr>()?;
    let operator =
        Some(*binary.op()).filter(|it| matches!(it, Eq | NotEq | Lt | LtEq | Gt | GtEq))?;
    match literal(binary.left()) {
        Some(_) => Some((binary.right(), operator.swap()?, binary.left())),
        None => literal(binary.right()).map(|_| (binary.left(), operator, binary.right())),
    }
}

/// A reading of JSON such that the expression is null wherever its path leads to nothing.
fn null_without(expr: &PhysicalExprRef) -> Option<&ScalarFunctionExpr> {
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        return match JsonAccess::of(call.fun()) {
            Some(access) => (access != JsonAccess::Exists).then_some(call),
            // These are the corrections of a cast.
            None if matches!(call.name(), "as_written" | "one_nan" | "respell" | "try_respell") => {
                null_without(call.args().first()?)
            }
            None => None,
        };
    }
    let list = expr.downcast_ref::<InListExpr>().filter(|list| !list.is_empty());
    let operand = (comparison(expr).map(|(operand, ..)| operand))
        .or(list.map(InListExpr::expr))
        .or(expr.downcast_ref::<CastExpr>().map(CastExpr::expr))
        .or(expr.downcast_ref::<TryCastExpr>().map(TryCastExpr::expr));
    null_without(operand?)
}
