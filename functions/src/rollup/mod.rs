//! What a query calls when it is answered from a materialized view.

mod resumed;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, Scalar};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::sum::overflow;
pub use resumed::{Resumed, Yield};

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsResult(Signature);

/// `as_result(x, otherwise)` is `x`, or `otherwise` where that is null. It has the type of
/// `otherwise`, is nullable only if that is, and fails as a sum does if `x` does not fit.
pub fn as_result() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(AsResult(Signature::any(2, Volatility::Immutable)).into()));
    FUNCTION.clone()
}

impl ScalarUDFImpl for AsResult {
    fn name(&self) -> &str {
        "as_result"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[1].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [_, otherwise] = take_function_args(self.name(), args.arg_fields)?;
        Ok(Field::new(self.name(), otherwise.data_type().clone(), otherwise.is_nullable()).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [values, otherwise] = take_function_args(self.name(), &args.args)?;
        let (values, wanted) = (values.to_array(args.number_rows)?, args.return_type());
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let values = cast_with_options(&values, wanted, &strict).map_err(|_| overflow(wanted))?;
        Ok(ColumnarValue::Array(match otherwise {
            _ if values.logical_null_count() == 0 => values,
            ColumnarValue::Scalar(one) if one.is_null() => values,
            ColumnarValue::Scalar(one) => {
                zip(&is_not_null(&values)?, &values, &Scalar::new(one.to_array()?))?
            }
            ColumnarValue::Array(each) => zip(&is_not_null(&values)?, &values, each)?,
        }))
    }
}
