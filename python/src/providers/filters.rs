//! A host's filters call the host's functions, which our scan can run but not recognise.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_nested::array_has::{
    array_has_all_udf, array_has_any_udf, array_has_udf,
};
use datafusion::logical_expr::Expr;

/// The same filters, with our copies of the functions that an inverted index answers.
pub(super) fn for_indexes(filters: &[Expr]) -> Result<Vec<Expr>> {
    filters.iter().map(|filter| filter.clone().transform_up(with_our_copy).data()).collect()
}

fn with_our_copy(mut expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    // A user's function may take one of these names, but it has no aliases.
    let ours = [array_has_udf(), array_has_any_udf(), array_has_all_udf()]
        .into_iter()
        .find(|ours| ours.name() == call.name() && ours.aliases() == call.func.aliases());
    let Some(ours) = ours else { return Ok(Transformed::no(expr)) };
    call.func = ours;
    Ok(Transformed::yes(expr))
}
