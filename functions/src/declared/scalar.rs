//! Scalar functions.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};

use super::{About, Declared};

pub(crate) struct Scalar {
    pub about: About,
    /// It is also given the arguments that are literals.
    pub result: fn(&[DataType], &[Option<&ScalarValue>]) -> Result<DataType>,
    /// It is also given the number of rows, and the result's type.
    pub compute: fn(&[ColumnarValue], usize, &DataType) -> Result<ArrayRef>,
}

impl Scalar {
    pub fn declare(&'static self) -> Arc<ScalarUDF> {
        Arc::new(Declared::new(self, &self.about).into())
    }
}

impl ScalarUDFImpl for Declared<Scalar> {
    fn name(&self) -> &str {
        self.about.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.coerce(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        (self.function.result)(&self.about.checked(types)?, &vec![None; types.len()])
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(args.arg_fields.iter().map(|it| it.data_type().clone()));
        let result = (self.function.result)(&self.about.checked(&types)?, args.scalar_arguments)?;
        Ok(Field::new(self.name(), result, true).into())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.function.compute)(&args.args, args.number_rows, args.return_type()).map(Into::into)
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.documentation)
    }
}
