//! Our functions as a host sees them: they have types, and do not run.
//!
//! The codec turns each back into the function itself. So the host calls only what is here, where a
//! panic becomes an error. In a function that it called directly, one would abort the process.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::function::{
    AccumulatorArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, PartitionEvaluator,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, WindowUDF,
    WindowUDFImpl,
};
use datafusion_ffi::udaf::FFI_AggregateUDF;
use datafusion_ffi::udf::FFI_ScalarUDF;
use datafusion_ffi::udwf::FFI_WindowUDF;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::without_panics;

/// A function's kind, its name, and its capsule.
pub(super) type Exported<'py> = (&'static str, String, Bound<'py, PyCapsule>);

pub(super) fn export<'py>(py: Python<'py>, ours: &TaskContext) -> PyResult<Vec<Exported<'py>>> {
    let scalars = each(py, ("udf", c"datafusion_scalar_udf"), ours.scalar_functions(), |it| {
        FFI_ScalarUDF::from(Arc::new(ScalarUDF::from(it)))
    });
    let aggregates =
        each(py, ("udaf", c"datafusion_aggregate_udf"), ours.aggregate_functions(), |it| {
            FFI_AggregateUDF::from(Arc::new(AggregateUDF::from(it)))
        });
    let windows = each(py, ("udwf", c"datafusion_window_udf"), ours.window_functions(), |it| {
        FFI_WindowUDF::from(Arc::new(WindowUDF::from(it)))
    });
    scalars.chain(aggregates).chain(windows).collect()
}

fn each<'py, F, Wrapped: Send + 'static>(
    py: Python<'py>,
    (kind, capsule): (&'static str, &'static CStr),
    functions: &HashMap<String, Arc<F>>,
    wrap: impl Fn(StandIn<F>) -> Wrapped,
) -> impl Iterator<Item = PyResult<Exported<'py>>> {
    functions.iter().map(move |(name, function)| {
        let wrapped = wrap(StandIn(function.clone()));
        Ok((kind, name.clone(), PyCapsule::new_with_value(py, wrapped, capsule)?))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn<F>(Arc<F>);

/// The methods that the three kinds have alike.
macro_rules! common_methods {
    () => {
        fn name(&self) -> &str {
            self.0.name()
        }

        fn aliases(&self) -> &[String] {
            self.0.aliases()
        }

        fn signature(&self) -> &Signature {
            self.0.signature()
        }

        fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
            without_panics(|| self.0.coerce_types(types))?
        }
    };
}

fn refuse<T>(name: &str) -> Result<T> {
    plan_err!("`{name}` runs only in the context that Database.session_context() gives")
}

impl ScalarUDFImpl for StandIn<ScalarUDF> {
    common_methods!();

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        without_panics(|| self.0.return_type(types))?
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        without_panics(|| self.0.return_field_from_args(arguments))?
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        refuse(self.0.name())
    }
}

impl AggregateUDFImpl for StandIn<AggregateUDF> {
    common_methods!();

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        without_panics(|| self.0.return_type(types))?
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        without_panics(|| self.0.return_field(arguments))?
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        refuse(self.0.name())
    }
}

impl WindowUDFImpl for StandIn<WindowUDF> {
    common_methods!();

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        without_panics(|| self.0.field(arguments))?
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        refuse(self.0.name())
    }
}
