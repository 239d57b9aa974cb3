//! Has a plan for one thread read the branches of a union in turn.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{ChainExec, Settings};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct ChainUnions;

impl PhysicalOptimizerRule for ChainUnions {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if options.execution.target_partitions > 1 || !Settings::of(options).union_shortcuts {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            Ok(match ChainExec::suits(&node) {
                true => {
                    Transformed::yes(ChainExec::of(node.children().into_iter().cloned().collect())?)
                }
                false => Transformed::no(node),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "chain_unions"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
