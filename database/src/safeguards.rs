//! The limits on queries, for one that a protocol plans in a DataFusion session of its own.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
pub use fulmar_functions::bounded_by_arguments;

pub use crate::guard::execute_stream;
pub use crate::planning::{check_lists, check_types};

/// Holds the session's functions and operators to the limits on the size of a value.
pub fn install(state: &mut SessionState) -> Result<()> {
    for function in fulmar_functions::bounded_functions() {
        state.register_udf(function)?;
    }
    state.register_udaf(fulmar_functions::bounded_string_agg())?;
    state.register_function_rewrite(Arc::new(Bound))
}

#[derive(Debug)]
struct Bound;

impl FunctionRewrite for Bound {
    fn name(&self) -> &str {
        "bound"
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        fulmar_functions::bound(expr, schema)
    }
}
