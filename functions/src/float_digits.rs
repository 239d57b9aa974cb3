//! The digits that a float stands for.
//!
//! Arrow makes a decimal of a float by multiplying it, so that 19.99 becomes
//! 19.98999999999999737856. From text it makes one exactly.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// Places after the point beyond these are cut off, since Arrow overflows on parsing many more.
pub const FLOAT_PLACES_MAX: i8 = 60;

#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatDigits(Signature);

/// `float_digits(x)` is [`digits_of_floats`] in SQL.
pub fn float_digits() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        let floats = vec![DataType::Float64, DataType::Float32];
        Arc::new(FloatDigits(Signature::uniform(1, floats, Volatility::Immutable)).into())
    });
    FUNCTION.clone()
}

/// The shortest text that reads back as each 32-bit or 64-bit float, never with an exponent.
pub fn digits_of_floats(floats: &dyn Array) -> ArrayRef {
    let texts: StringArray = match floats.as_primitive_opt::<Float32Type>() {
        Some(narrow) => narrow.iter().map(|float| float.map(digits)).collect(),
        None => floats.as_primitive::<Float64Type>().iter().map(|it| it.map(digits)).collect(),
    };
    Arc::new(texts)
}

fn digits(float: impl Display) -> String {
    let mut text = float.to_string();
    if let Some(point) = text.find('.') {
        text.truncate(point + 1 + FLOAT_PLACES_MAX as usize);
    }
    text
}

impl ScalarUDFImpl for FloatDigits {
    fn name(&self) -> &str {
        "float_digits"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Field::new(self.name(), DataType::Utf8, args.arg_fields[0].is_nullable()).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &args.args[0] {
            ColumnarValue::Array(floats) => digits_of_floats(floats).into(),
            ColumnarValue::Scalar(float) => {
                ScalarValue::try_from_array(&digits_of_floats(&float.to_array()?), 0)?.into()
            }
        })
    }
}
