//! A number with a point is a float, and is cast to a wide decimal to be compared with one. That
//! cast adds digits, so DataFusion finds no `DECIMAL(9, 2)` that equals 1234567.89.

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use fulmar_functions::{FLOAT_PLACES_MAX, digits_of_floats, float_digits};

/// Makes a cast from a float to a decimal go by way of the float's digits.
pub(super) fn keep_digits(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operand, to) = match &mut expr {
        Expr::Cast(cast) => (cast.expr.as_mut(), cast.field.data_type()),
        Expr::TryCast(cast) => (cast.expr.as_mut(), cast.field.data_type()),
        _ => return Ok(Transformed::no(expr)),
    };
    if !is_made_from_text(to) || !matches!(operand.get_type(schema)?, Float32 | Float64) {
        return Ok(Transformed::no(expr));
    }
    *operand = match std::mem::take(operand) {
        // It stays a literal, for the corrections that follow.
        Expr::Literal(float, _) => {
            lit(ScalarValue::try_from_array(&digits_of_floats(&float.to_array()?), 0)?)
        }
        other => float_digits().call(vec![other]),
    };
    Ok(Transformed::yes(expr))
}

fn is_made_from_text(data_type: &DataType) -> bool {
    matches!(data_type,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale)
            if (0..FLOAT_PLACES_MAX).contains(scale))
}
