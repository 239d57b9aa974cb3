//! DataFusion's integers wrap round, and its decimals outgrow their precision, in silence.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use fulmar_functions::Checked;

/// Replaces an operator that could overflow with its checked function.
pub(super) fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (checked, args) = match expr {
        // The simplifier also mistakes `-a` for the bitwise complement, which this hides.
        Expr::Negative(inner) if inner.get_type(schema)?.is_integer() => {
            (Checked::Negate, vec![*inner])
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) if may_overflow(&expr, op, schema)? => {
            match (Checked::of(op), expr) {
                (Some(checked), Expr::BinaryExpr(binary)) => {
                    (checked, vec![*binary.left, *binary.right])
                }
                (_, other) => return Ok(Transformed::no(other)),
            }
        }
        other => return Ok(Transformed::no(other)),
    };
    Ok(Transformed::yes(Expr::ScalarFunction(ScalarFunction::new_udf(checked.function(), args))))
}

fn may_overflow(expr: &Expr, operator: Operator, schema: &DFSchema) -> Result<bool> {
    if Checked::of(operator).is_none() {
        return Ok(false);
    }
    let result = expr.get_type(schema)?;
    Ok(match result {
        // A decimal result is given all the digits it needs, until its type has no more.
        DataType::Decimal32(9, _) | DataType::Decimal64(18, _) => true,
        DataType::Decimal128(38, _) | DataType::Decimal256(76, _) => true,
        // Arrow checks integer division itself.
        _ if operator == Operator::Divide => false,
        _ => range_of_type(&result).is_some_and(|limits| {
            let Expr::BinaryExpr(binary) = expr else { return false };
            // The difference of two dates is an integer too.
            let is_of_integers = binary.left.get_type(schema).is_ok_and(|left| left.is_integer());
            let fits = |range: RangeInclusive<i128>| {
                limits.contains(range.start()) && limits.contains(range.end())
            };
            is_of_integers && !range_of(expr, schema).is_some_and(fits)
        }),
    })
}

/// The values that an integer expression can take. `small_int * 1000` needs no check, because it
/// is computed in 64 bits.
fn range_of(expr: &Expr, schema: &DFSchema) -> Option<RangeInclusive<i128>> {
    match expr {
        Expr::Literal(ScalarValue::Int64(Some(value)), _) => {
            Some(i128::from(*value)..=i128::from(*value))
        }
        Expr::Cast(cast) => {
            let limits = range_of_type(cast.field.data_type())?;
            let inner = range_of(&cast.expr, schema).unwrap_or(limits.clone());
            Some(*inner.start().max(limits.start())..=*inner.end().min(limits.end()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let apply = match op {
                Operator::Plus => i128::checked_add,
                Operator::Minus => i128::checked_sub,
                Operator::Multiply => i128::checked_mul,
                _ => return range_of_type(&expr.get_type(schema).ok()?),
            };
            let (a, b) = range_of(left, schema)?.into_inner();
            let (c, d) = range_of(right, schema)?.into_inner();
            let corners = [apply(a, c)?, apply(a, d)?, apply(b, c)?, apply(b, d)?];
            Some(corners.into_iter().min()?..=corners.into_iter().max()?)
        }
        _ => range_of_type(&expr.get_type(schema).ok()?),
    }
}

pub(super) fn range_of_type(data_type: &DataType) -> Option<RangeInclusive<i128>> {
    if let DataType::Dictionary(_, values) = data_type {
        return range_of_type(values);
    }
    let bits = 8 * data_type.primitive_width().filter(|_| data_type.is_integer())?;
    Some(match data_type.is_signed_integer() {
        true => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        false => 0..=(1 << bits) - 1,
    })
}
