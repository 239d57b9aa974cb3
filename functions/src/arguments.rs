//! What functions have in common in taking their arguments.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

/// The types to which a call's arguments are converted, or what is wrong with them.
///
/// DataFusion buries an error of `coerce_types` in its own words. So there a function lets wrong
/// types pass, with [`or_as_given`], and it refuses them in `return_type`, with [`refuse_misfits`].
pub(crate) type Coerced = Result<Vec<DataType>, String>;

pub(crate) fn or_as_given(coerced: Coerced, given: &[DataType]) -> Result<Vec<DataType>> {
    Ok(coerced.unwrap_or_else(|_| given.to_vec()))
}

pub(crate) fn refuse_misfits(function: &str, coerced: Coerced) -> Result<()> {
    coerced.map(drop).map_err(|problem| plan_datafusion_err!("`{function}` {problem}"))
}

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
