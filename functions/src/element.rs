//! `list[n]` as one gather. DataFusion copies each row's element by itself.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions_nested::extract::array_element_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Element(Arc<ScalarUDF>);

pub(crate) fn function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(Element(array_element_udf()).into()));
    FUNCTION.clone()
}

/// A subscript is planned without asking the session for the function.
pub fn gather_elements(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && call.func == array_element_udf()
    {
        call.func = function();
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

impl ScalarUDFImpl for Element {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Array(lists), ColumnarValue::Scalar(place)] = &args.args[..]
            && let Some(lists) = lists.as_list_opt::<i32>().filter(|it| !it.values().is_empty())
            && let ScalarValue::Int64(Some(place @ 1..)) = place
            && let Ok(skipped) = i32::try_from(place - 1)
        {
            let (starts, ends) = (lists.value_offsets(), &lists.value_offsets()[1..]);
            let has_it = |row: usize| ends[row] - starts[row] > skipped;
            let valid = NullBuffer::new(BooleanBuffer::collect_bool(lists.len(), has_it));
            let valid = NullBuffer::union(Some(&valid), lists.nulls());
            let position = |row| if has_it(row) { (starts[row] + skipped) as u32 } else { 0 };
            let positions = UInt32Array::new((0..lists.len()).map(position).collect(), valid);
            return Ok(take(lists.values(), &positions, None)?.into());
        }
        self.0.inner().invoke_with_args(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
