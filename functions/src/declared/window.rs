//! Window functions that see a whole partition at once, whatever the frame.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Documentation, PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl,
};

use super::{About, Call, Declared};

/// From the arguments of a partition's rows, in their order, to its results.
pub(crate) type Pass = Box<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send>;

pub(crate) struct Window {
    pub about: About,
    pub result: fn(&[DataType]) -> DataType,
    pub start: fn(&Call) -> Result<Pass>,
}

impl Window {
    pub fn declare(&'static self) -> Arc<WindowUDF> {
        Arc::new(Declared::new(self, &self.about).into())
    }
}

impl Declared<Window> {
    fn types(&self, fields: &[FieldRef]) -> Result<Vec<DataType>> {
        self.about.checked(&Vec::from_iter(fields.iter().map(|it| it.data_type().clone())))
    }
}

impl WindowUDFImpl for Declared<Window> {
    fn name(&self) -> &str {
        self.about.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.coerce(types)
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let result = (self.function.result)(&self.types(args.input_fields())?);
        Ok(Field::new(args.name(), result, true).into())
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let types = self.types(args.input_fields())?;
        let call = Call { name: self.about.name(), types, exprs: args.input_exprs() };
        Ok(Box::new(Evaluator((self.function.start)(&call)?)))
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.documentation)
    }
}

struct Evaluator(Pass);

impl fmt::Debug for Evaluator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Evaluator")
    }
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, values: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        self.0(values)
    }
}
