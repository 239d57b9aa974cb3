//! DataFusion turns `CAST(x AS t) = literal` into `x = literal`, even if the cast changes values.
//!
//! So `CAST(1.5 AS INT) = 1` is false, and a local time is compared with an instant without being
//! shifted by its zone. A filter can be pushed down onto any cast, so all such casts are hidden.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::logical_expr_common::casts::is_supported_type;
use fulmar_functions::keeps_instant;

use super::arithmetic::range_of_type;
use super::{as_written, is_constant};

/// Functions that the simplifier turns into casts of their first argument.
const CASTING_FUNCTIONS: [&str; 5] =
    ["arrow_cast", "arrow_try_cast", "cast_to_type", "date", "try_cast_to_type"];

pub(super) fn keep(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operand = match &expr {
        Expr::Cast(cast) => &cast.expr,
        Expr::TryCast(cast) => &cast.expr,
        Expr::ScalarFunction(call) if CASTING_FUNCTIONS.contains(&call.name()) => &call.args[0],
        _ => return Ok(Transformed::no(expr)),
    };
    if is_constant(operand) || may_be_removed(&operand.get_type(schema)?, &expr.get_type(schema)?) {
        return Ok(Transformed::no(expr));
    }
    Ok(Transformed::yes(as_written(expr)))
}

/// Whether DataFusion either leaves the cast in a comparison, or is right to remove it.
fn may_be_removed(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, from), to) => may_be_removed(from, to),
        (from, Dictionary(_, to)) => may_be_removed(from, to),
        _ if from == to || !is_supported_type(from) || !is_supported_type(to) => true,
        _ if from.is_string() || to.is_string() => true,
        // It leaves a cast to a coarser unit; for a finer one it truncates the literal.
        (Timestamp(from_unit, from_zone), Timestamp(to_unit, to_zone)) => {
            from_unit > to_unit
                || (from_unit == to_unit && keeps_instant(from_zone.as_deref(), to_zone.as_deref()))
        }
        _ if from.is_temporal() && to.is_temporal() => true,
        _ => match (range_of_type(from), range_of_type(to), digits(from), digits(to)) {
            (Some(from), Some(to), ..) => to.contains(from.start()) && to.contains(from.end()),
            (_, None, Some(from), Some(to)) => from.whole <= to.whole && from.scale <= to.scale,
            _ => false,
        },
    }
}

/// How many digits a number has before and after its point.
struct Digits {
    whole: i16,
    scale: i16,
}

fn digits(data_type: &DataType) -> Option<Digits> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => {
            Some(Digits { whole: i16::from(precision) - i16::from(scale), scale: scale.into() })
        }
        _ => Some(Digits { whole: range_of_type(data_type)?.end().ilog10() as i16 + 1, scale: 0 }),
    }
}
