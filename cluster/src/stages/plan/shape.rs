//! Moves rows between the threads of one node, to where the next step expects them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use crate::Plan;

/// Whether a step only serves the one above it, so that workers need not run it.
pub(super) fn only_moves_rows(plan: &Plan) -> bool {
    let by_hash = matches!(plan.output_partitioning(), Partitioning::Hash(..));
    (plan.is::<CoalescePartitionsExec>() || plan.is::<RepartitionExec>() && by_hash)
        && plan.fetch().is_none()
        && plan.output_ordering().is_none()
}

pub(super) fn in_one_partition(plan: Plan) -> Plan {
    Arc::new(CoalescePartitionsExec::new(plan))
}

pub(super) fn by_hash(plan: Plan, keys: Vec<PhysicalExprRef>, partitions: usize) -> Result<Plan> {
    Ok(Arc::new(RepartitionExec::try_new(plan, Partitioning::Hash(keys, partitions))?))
}

/// The steps above the original may rely on how it was partitioned.
pub(super) fn partitioned_like(original: &Plan, plan: Plan) -> Result<Plan> {
    let wanted = original.output_partitioning();
    let (count, found) = (wanted.partition_count(), plan.output_partitioning().clone());
    match wanted {
        Partitioning::Hash(keys, _)
            if count > 1 && *wanted != found && keys.iter().all(is_known) =>
        {
            by_hash(plan, keys.clone(), count)
        }
        _ if found.partition_count() == count => Ok(plan),
        _ if count == 1 => Ok(in_one_partition(plan)),
        _ => Ok(Arc::new(RepartitionExec::try_new(plan, Partitioning::RoundRobinBatch(count))?)),
    }
}

/// A key is not, once a projection has left its column out.
fn is_known(key: &PhysicalExprRef) -> bool {
    !key.exists(|part| Ok(part.downcast_ref::<UnKnownColumn>().is_some())).unwrap_or(true)
}
