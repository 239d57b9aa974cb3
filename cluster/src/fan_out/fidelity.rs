//! Finds out whether a plan would mean the same on a worker.
//!
//! Functions travel by name, and DataFusion's encoding drops a few details without a word. So the
//! plan is decoded again, and compared with what it was.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use fulmar_exec::{ScanAggregateExec, ScanExec};

use super::fragment::{decode, encode};
use crate::{Plan, Spread};

impl Spread {
    pub fn can_send(&self, plan: &Plan) -> bool {
        let storage = self.coordinator.worker.storage();
        let copy = encode(plan, storage).and_then(|bytes| decode(&bytes, storage, &self.task));
        let is_faithful = copy.as_ref().is_ok_and(|copy| same_plans(plan, copy));
        if !is_faithful {
            let cause = copy.err().map(|error| error.to_string());
            tracing::debug!(step = plan.name(), cause, "a step cannot be sent to other nodes");
        }
        is_faithful
    }
}

fn same_plans(plan: &Plan, copy: &Plan) -> bool {
    plan.name() == copy.name()
        && plan.fetch() == copy.fetch()
        && same_types(plan.schema().fields(), copy.schema().fields())
        && pairwise(&expressions(plan), &expressions(copy), same_expressions)
        && pairwise(calls(plan), calls(copy), |call, copy| same_calls(call, copy))
        && pairwise(&plan.children(), &copy.children(), |plan, copy| same_plans(plan, copy))
}

fn pairwise<T>(these: &[T], those: &[T], is_same: impl Fn(&T, &T) -> bool) -> bool {
    these.len() == those.len() && these.iter().zip(those).all(|(this, that)| is_same(this, that))
}

fn same_types(these: &[FieldRef], those: &[FieldRef]) -> bool {
    pairwise(these, those, |this, that| this.data_type() == that.data_type())
}

/// Without dynamic filters, which each worker makes for itself.
fn expressions(plan: &Plan) -> Vec<PhysicalExprRef> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return scan.spec().predicate.iter().cloned().collect();
    }
    let mut found = Vec::new();
    let listed = plan.apply_expressions(&mut |expr| {
        if expr.downcast_ref::<DynamicFilterPhysicalExpr>().is_none() {
            found.push(expr.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    listed.map_or_else(|_| Vec::new(), |_| found)
}

/// A scalar subquery travels as its value.
fn same_expressions(expr: &PhysicalExprRef, copy: &PhysicalExprRef) -> bool {
    let is_subquery = |expr: &PhysicalExprRef| expr.downcast_ref::<ScalarSubqueryExpr>().is_some();
    if !expr.exists(|part| Ok(is_subquery(part))).unwrap_or(false) {
        return expr == copy;
    }
    let [function, copied] =
        [expr, copy].map(|it| it.downcast_ref::<ScalarFunctionExpr>().map(|call| call.fun()));
    function == copied
        && pairwise(&expr.children(), &copy.children(), |a, b| same_expressions(a, b))
}

fn calls(plan: &Plan) -> &[std::sync::Arc<AggregateFunctionExpr>] {
    let in_scan = plan.downcast_ref::<ScanAggregateExec>().map(ScanAggregateExec::aggregate);
    in_scan.or(plan.downcast_ref::<AggregateExec>()).map_or(&[], AggregateExec::aggr_expr)
}

fn same_calls(call: &AggregateFunctionExpr, copy: &AggregateFunctionExpr) -> bool {
    let states = call.state_fields().ok().zip(copy.state_fields().ok());
    call.fun() == copy.fun()
        && call.field().data_type() == copy.field().data_type()
        && states.is_some_and(|(states, copied)| same_types(&states, &copied))
}
