//! Filters that operators above the scan tighten while it runs: a top-N's threshold, a join's keys.
//! A comparison with a scalar subquery is one too: its value is known only once the query runs.
//!
//! Those operators check every row anyway, so only the parts that run on codes are applied.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use parking_lot::Mutex;

use super::simplify::simplify_now;
use super::{Filter, Tree, parse};

/// Changes whenever the filter does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(u64);

#[derive(Debug)]
pub(crate) struct DynamicFilter {
    /// Over `schema`, which is the table's.
    expr: PhysicalExprRef,
    schema: SchemaRef,
    parsed: Mutex<Option<(Generation, Arc<Filter>)>>,
}

impl DynamicFilter {
    pub(crate) fn new(expr: PhysicalExprRef, schema: SchemaRef) -> Self {
        Self { expr, schema, parsed: Mutex::default() }
    }

    pub(crate) fn current(&self) -> Result<(Generation, Arc<Filter>)> {
        let generation = Generation(snapshot_generation(&self.expr));
        let mut parsed = self.parsed.lock();
        if let Some(known) = parsed.as_ref().filter(|(known, _)| *known == generation) {
            return Ok(known.clone());
        }
        let mut expr = snapshot_physical_expr(self.expr.clone())?;
        if has_subquery(&expr) {
            // The operator above reports a failure, if any row gets that far.
            expr = simplify_now(&expr, &self.schema).unwrap_or_else(|_| lit(true));
        }
        let filter = parse(&expr, &self.schema)?;
        Ok(parsed.insert((generation, Arc::new(loosen(filter)))).clone())
    }
}

pub(crate) fn has_subquery(expr: &PhysicalExprRef) -> bool {
    expr.exists(|part| Ok(part.downcast_ref::<ScalarSubqueryExpr>().is_some())).unwrap_or(false)
}

/// A filter that keeps at least as much, and tests only values.
fn loosen(filter: Filter) -> Filter {
    match filter {
        Tree::Join(connective, children) => {
            Tree::join(connective, children.into_iter().map(loosen))
        }
        Tree::Leaf(ref leaf) if leaf.values().is_some() => filter,
        Tree::Leaf(_) | Tree::If(_) => Tree::EVERYTHING,
    }
}
