//! Cuts a plan above each large scan, as high as the steps can still run on some of the rows.
//!
//! ```text
//! Final aggregate          Final aggregate            Top 10          Top 10
//!   Partial aggregate  ─►    FanOut                     Scan    ─►      FanOut
//!     Scan                     Partial aggregate                          Top 10
//!                                Scan                                       Scan
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::Partitioning;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions,
};
use fulmar_exec::{ScanExec, WideAggregateExec};

use super::FanOutExec;
use crate::{Plan, Spread};

/// These run on the cluster already.
const SPREAD: [&str; 2] = ["FanOutExec", "StagesExec"];

impl Spread {
    /// Puts a [`FanOutExec`] over each large scan. A step that cannot be sent stays above it.
    pub fn leaves(&self, plan: Plan) -> Result<Plan> {
        Ok(self.cut(plan)?.data)
    }

    fn cut(&self, plan: Plan) -> Result<Transformed<Plan>> {
        if SPREAD.contains(&plan.name()) {
            return Ok(Transformed::no(plan));
        }
        if is_fragment(&plan) {
            if !self.is_large(&plan) {
                return Ok(Transformed::no(plan));
            }
            if let Some(spread) = self.spread(&plan)? {
                return Ok(Transformed::yes(spread));
            }
        }
        let plan = plan.map_children(|child| self.cut(child))?;
        // It needs all the rows in one process.
        Ok(match plan.transformed && plan.data.is::<WideAggregateExec>() {
            true => plan.update_data(|wide| wide.children()[0].clone()),
            false => plan,
        })
    }

    /// A limit holds for each call, and is applied again to them all.
    fn spread(&self, fragment: &Plan) -> Result<Option<Plan>> {
        let fan_out = |fragment| FanOutExec::try_new(fragment, self).map(|it| Arc::new(it) as Plan);
        if let Some(sort) = fragment.downcast_ref::<SortExec>() {
            // The original keeps the threshold that the scan prunes by.
            let copy = SortExec::new(sort.expr().clone(), sort.input().clone())
                .with_preserve_partitioning(sort.preserve_partitioning())
                .with_fetch(sort.fetch());
            let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
            let again = |input| fragment.clone().replace_children(vec![input], options);
            return fan_out(Arc::new(copy) as Plan).map(again).transpose();
        }
        Ok(fan_out(fragment.clone()).map(|spread| match fragment.fetch() {
            Some(rows) => Arc::new(LocalLimitExec::new(spread, rows)) as Plan,
            None => spread,
        }))
    }
}

/// Only its last step may have a limit.
fn is_fragment(plan: &Plan) -> bool {
    match plan.name() {
        "SortExec(TopK)" | "LocalLimitExec" | "FilterExec" => is_divisible(plan.children()[0]),
        _ => is_divisible(plan),
    }
}

/// Whether it gives all its rows, in no order, if it is run on each share of its scan's.
fn is_divisible(plan: &Plan) -> bool {
    plan.is::<ScanExec>() || takes_any_rows(plan) && is_divisible(plan.children()[0])
}

/// Whether a step can be run on each share of its one input.
pub(crate) fn takes_any_rows(plan: &Plan) -> bool {
    let is_such = match plan.name() {
        "CooperativeExec" | "FilterExec" | "ProjectionExec" | "ScanAggregateExec" => true,
        "RepartitionExec" => matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_)),
        _ => plan
            .downcast_ref::<AggregateExec>()
            .is_some_and(|aggregate| aggregate.mode() == &AggregateMode::Partial),
    };
    is_such && plan.fetch().is_none() && plan.output_ordering().is_none()
}
