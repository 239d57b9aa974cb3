//! One NaN for all.
//!
//! Arrow orders floats by their bits, so a NaN whose sign bit is set sorts below every number and
//! differs from `'NaN'`. That is the NaN that x86 makes of `0.0 / 0.0`.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct OneNan(Signature);

/// `one_nan(x)` is `x`, with every NaN replaced by the one that sorts above every number.
pub fn one_nan() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(OneNan(Signature::any(1, Volatility::Immutable)).into()));
    FUNCTION.clone()
}

/// The array with every NaN replaced by the one that sorts above every number.
pub fn with_one_nan(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => replace::<Float32Type>(array, f32::is_nan, f32::NAN),
        DataType::Float64 => replace::<Float64Type>(array, f64::is_nan, f64::NAN),
        _ => array,
    }
}

fn replace<T: ArrowPrimitiveType>(
    array: ArrayRef,
    is_nan: impl Fn(T::Native) -> bool,
    nan: T::Native,
) -> ArrayRef {
    let floats = array.as_primitive::<T>();
    // Unlike `any`, a fold is vectorized.
    if !floats.values().iter().fold(false, |found, value| found | is_nan(*value)) {
        return array;
    }
    Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }))
}

impl ScalarUDFImpl for OneNan {
    fn name(&self) -> &str {
        "one_nan"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(args.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match args.args.swap_remove(0) {
            ColumnarValue::Array(array) => with_one_nan(array).into(),
            ColumnarValue::Scalar(value) => {
                ScalarValue::try_from_array(&with_one_nan(value.to_array()?), 0)?.into()
            }
        })
    }
}
