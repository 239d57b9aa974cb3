//! What functions have in common in taking their arguments.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

pub(crate) fn without_dictionary(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

pub(crate) fn is_constant_call(arguments: &[ColumnarValue]) -> bool {
    arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)))
}

/// `compute` is told how many rows to make, which is one if every argument is a constant.
pub(crate) fn result_of(
    call: &ScalarFunctionArgs,
    compute: impl FnOnce(usize) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    Ok(match is_constant_call(&call.args) {
        true => ScalarValue::try_from_array(&compute(1)?, 0)?.into(),
        false => compute(call.number_rows)?.into(),
    })
}
