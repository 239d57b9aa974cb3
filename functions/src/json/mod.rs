//! JSON documents, which are plain text.

mod access;
mod conversion;
mod operators;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub use access::JsonAccess;
pub use conversion::JsonConversion;
pub use operators::JsonOperators;

pub(crate) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let accesses = JsonAccess::ALL.map(JsonAccess::function);
    accesses.into_iter().chain(JsonConversion::ALL.map(JsonConversion::function))
}
