//! SQL functions that fail where DataFusion's would wrap round.

mod arithmetic;
mod sum;

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

pub use arithmetic::Checked;
pub use sum::{ExactSum, exact_sum, exact_sum_state};

/// Every scalar function. A session that decodes our plans must have them too.
pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    Checked::ALL.map(Checked::function).into()
}

/// Every aggregate function. Each replaces DataFusion's of the same name.
pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    vec![exact_sum()]
}
