//! DataFusion leaves a key out of a sort if it is constant within each partition, as the tag of a
//! branch of `UNION ALL` is. But the partitions of a top-N share one threshold, so one partition's
//! rows then push out another's that the tag puts first.
//!
//! It also tests rows against that threshold with `<`, which puts a null within a list or a struct
//! first wherever the sort puts it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct WholeTopN;

impl PhysicalOptimizerRule for WholeTopN {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        correct(plan, None).data()
    }

    fn name(&self) -> &str {
        "whole_top_n"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `merge` is the plan's parent, if that merges its partitions.
fn correct(plan: Plan, merge: Option<&SortPreservingMergeExec>) -> Result<Transformed<Plan>> {
    let below = plan.clone().map_children(|child| correct(child, plan.downcast_ref()))?;
    below.transform_data(|plan| {
        if let Some(sort) = plan.downcast_ref::<SortExec>()
            && let Some(fetch) = sort.fetch()
            && has_nested_key(sort)
        {
            return Ok(Transformed::yes(without_threshold(sort, fetch)));
        }
        let Some((sort, fetch)) = at_risk(&plan) else { return Ok(Transformed::no(plan)) };
        Ok(Transformed::yes(match merge {
            Some(merge) if merge.expr() == sort.expr() => return Ok(Transformed::no(plan)),
            Some(merge) => {
                let whole = SortExec::new(merge.expr().clone(), sort.input().clone());
                Arc::new(whole.with_preserve_partitioning(true).with_fetch(Some(fetch))) as Plan
            }
            // The whole order is not known here, so the partitions do without a threshold.
            None => without_threshold(sort, fetch),
        }))
    })
}

fn without_threshold(sort: &SortExec, fetch: usize) -> Plan {
    Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), fetch))
}

fn has_nested_key(sort: &SortExec) -> bool {
    let schema = sort.input().schema();
    sort.expr().iter().any(|key| key.expr.data_type(&schema).is_ok_and(|of| of.is_nested()))
}

fn at_risk(plan: &Plan) -> Option<(&SortExec, usize)> {
    let sort = plan.downcast_ref::<SortExec>()?;
    let fetch = sort.fetch().filter(|_| plan.output_partitioning().partition_count() > 1)?;
    let constants = sort.input().equivalence_properties().constants();
    let differs =
        constants.iter().any(|it| it.across_partitions == AcrossPartitions::Heterogeneous);
    differs.then_some((sort, fetch))
}
