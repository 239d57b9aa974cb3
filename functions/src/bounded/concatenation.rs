//! The operator `||` as a function, so that it can be bounded like one.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::concat_elements::concat_elements_dyn;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, utils::take_function_args};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

pub(super) const NAME: &str = "||";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Concatenation(Signature);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(Concatenation(Signature::user_defined(Volatility::Immutable)).into())
}

impl ScalarUDFImpl for Concatenation {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [left, right] = take_function_args(NAME, types)?;
        let coercer = BinaryTypeCoercer::new(left, &Operator::StringConcat, right);
        coercer.get_input_types().map(|(left, right)| vec![left, right])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [left, right] = take_function_args(NAME, types)?;
        BinaryTypeCoercer::new(left, &Operator::StringConcat, right).get_result_type()
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = args.arg_fields.iter().map(|it| it.data_type().clone()).collect();
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Field::new(NAME, self.return_type(&types)?, is_nullable).into())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(NAME, ColumnarValue::values_to_arrays(&args.args)?)?;
        let joined = concat_elements_dyn(&left, &right)?;
        Ok(match args.args[..] {
            [ColumnarValue::Scalar(_), ColumnarValue::Scalar(_)] => {
                ColumnarValue::Scalar(ScalarValue::try_from_array(&joined, 0)?)
            }
            _ => ColumnarValue::Array(joined),
        })
    }
}
