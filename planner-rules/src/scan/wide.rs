//! Lets an aggregate of a scan that may have very many groups do without a hash table.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use fulmar_exec::{Settings, WideAggregateExec};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators that do not mind which partition a row comes in, and divide their output anew.
const GATHERING: [&str; 4] =
    ["AnalyzeExec", "CoalescePartitionsExec", "RepartitionExec", "SortPreservingMergeExec"];

/// Operators that do not mind either, but pass the partitions on.
const PASSING: [&str; 6] = [
    "CooperativeExec",
    "FilterExec",
    "LocalLimitExec",
    "ProjectionExec",
    "SortExec",
    "SortExec(TopK)",
];

#[derive(Debug)]
pub(super) struct AggregateWide;

super::rule!(AggregateWide, "aggregate_wide", |plan, settings: &Settings| {
    if settings.wide_aggregation { widen(plan, true, settings).data() } else { Ok(plan) }
});

/// `may_scatter` says that nothing above relies on the rows of one key sharing a partition.
fn widen(plan: Plan, may_scatter: bool, settings: &Settings) -> Result<Transformed<Plan>> {
    if may_scatter && WideAggregateExec::suits(&plan, settings) {
        return Ok(Transformed::yes(Arc::new(WideAggregateExec::new(plan))));
    }
    let is_partial =
        plan.downcast_ref::<AggregateExec>().is_some_and(|it| it.mode() == &AggregateMode::Partial);
    let may_scatter = GATHERING.contains(&plan.name())
        || may_scatter && (is_partial || PASSING.contains(&plan.name()));
    plan.map_children(|child| widen(child, may_scatter, settings))
}
