//! Respelling within an expression: `CAST(x AS t)` becomes `CAST(respell(x, NULL::t) AS t)`.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};

use super::{respell_or_null, respelt_type, rewriter};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Respell {
    signature: Signature,
    /// For `TRY_CAST`.
    is_lenient: bool,
}

/// The strict one, and then the lenient one.
pub(crate) fn functions() -> [Arc<ScalarUDF>; 2] {
    static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 2]> = LazyLock::new(|| {
        [false, true].map(|is_lenient| {
            let signature = Signature::any(2, Volatility::Immutable);
            Arc::new(Respell { signature, is_lenient }.into())
        })
    });
    FUNCTIONS.clone()
}

/// If the expression is a cast, respells its operand.
///
/// A cast to bytes that was written out has a field with a name. Those that coercion adds have
/// none, and leave a column's text as it is, so that `encode(s, 'hex')` encodes all of `s`.
pub fn respell_cast(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (operand, field, is_lenient) = match &mut expr {
        Expr::Cast(cast) => (cast.expr.as_mut(), &cast.field, false),
        Expr::TryCast(cast) => (cast.expr.as_mut(), &cast.field, true),
        Expr::ScalarFunction(call) if call.name() == "array_to_string" => {
            // It casts the items to text.
            let from = call.args[0].get_type(schema)?;
            let is_changed = !from.is_string() && respelt_type(&from, &DataType::Utf8).is_some();
            if is_changed {
                call.args[0] = respelt(std::mem::take(&mut call.args[0]), &from, &DataType::Utf8)?;
            }
            return Ok(Transformed::new_transformed(expr, is_changed));
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let to = field.data_type();
    let is_value = matches!(operand, Expr::Literal(..) | Expr::Placeholder(_));
    if to.is_binary() && field.name().is_empty() && !is_value
        || respelt_type(&operand.get_type(schema)?, to).is_none()
    {
        return Ok(Transformed::no(expr));
    }
    // A literal stays one, for the corrections that follow.
    if let Expr::Literal(value, _) = operand
        && let Ok(respelt) = respell_scalar(value.clone(), to, is_lenient)
    {
        let is_changed = std::mem::replace(value, respelt) != *value;
        return Ok(Transformed::new_transformed(expr, is_changed));
    }
    *operand = call(std::mem::take(operand), to, is_lenient)?;
    Ok(Transformed::yes(expr))
}

/// An expression of the type `from`, ready to be converted to `to`.
pub fn respelt(expr: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
    // Until it is coerced, a `UNION` of integers and floats seems to have only the first.
    if to.is_decimal() || respelt_type(from, to).is_some() {
        call(expr, to, false)
    } else {
        Ok(expr)
    }
}

fn call(operand: Expr, to: &DataType, is_lenient: bool) -> Result<Expr> {
    let arguments = vec![operand, lit(ScalarValue::try_new_null(to)?)];
    Ok(functions()[usize::from(is_lenient)].call(arguments))
}

fn respell_scalar(value: ScalarValue, to: &DataType, is_lenient: bool) -> Result<ScalarValue> {
    // A kept plan does this for each date that it is run with.
    if let (ScalarValue::Utf8(Some(text)), Some(rewrite)) = (&value, rewriter(to))
        && matches!(rewrite(text), Cow::Borrowed(_))
    {
        return Ok(value);
    }
    ScalarValue::try_from_array(&respell_or_null(&value.to_array()?, to, is_lenient)?, 0)
}

impl ScalarUDFImpl for Respell {
    fn name(&self) -> &str {
        if self.is_lenient { "try_respell" } else { "respell" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [from, to] = take_function_args(self.name(), types)?;
        Ok(respelt_type(from, to).unwrap_or_else(|| from.clone()))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [from, to] = take_function_args(self.name(), args.arg_fields)?;
        let data_type = self.return_type(&[from.data_type().clone(), to.data_type().clone()])?;
        Ok(Field::new(self.name(), data_type, self.is_lenient || from.is_nullable()).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, example] = take_function_args(self.name(), args.args)?;
        let to = example.data_type();
        Ok(match value {
            ColumnarValue::Array(values) => respell_or_null(&values, &to, self.is_lenient)?.into(),
            ColumnarValue::Scalar(value) => respell_scalar(value, &to, self.is_lenient)?.into(),
        })
    }
}
