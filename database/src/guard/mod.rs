//! Makes a plan safe to run: quick to cancel, and unable to take memory that nobody counts.
//!
//! The guards are put round a plan's nodes just before it starts. They show in no `EXPLAIN`, and no
//! rule or codec meets them.

mod copies;
mod node;
mod windows;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_exec::interruptible;

pub(crate) use self::copies::{WIDE_CONSTANT_BYTES, may_repeat_columns};
use self::node::Guard;

type Plan = Arc<dyn ExecutionPlan>;

/// Starts a plan.
pub fn execute_stream(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    datafusion::physical_plan::execute_stream(guarded(&plan, &context)?.unwrap_or(plan), context)
}

/// `None` if the plan needs no guard, as most small ones do not.
pub(crate) fn guarded(plan: &Plan, context: &TaskContext) -> Result<Option<Plan>> {
    // Their inputs do not run here, or are guarded when they do.
    if ["HeldRowsExec", "StagesExec"].contains(&plan.name()) {
        return Ok(None);
    }
    let (children, mut inputs) = (plan.children(), None);
    for (at, child) in children.iter().enumerate() {
        if let Some(child) = guarded(child, context)? {
            inputs.get_or_insert_with(|| children.iter().copied().cloned().collect::<Vec<_>>())
                [at] = child;
        }
    }
    let name = plan.name();
    let (of_inputs, of_output) = match name {
        "WindowAggExec" | "BoundedWindowAggExec" => windows::guards(plan),
        "UnnestExec" => (copies::before_unnest(plan), Some(Guard::pauses())),
        "CrossJoinExec" | "HashJoinExec" | "LookupJoinExec" | "NestedLoopJoinExec"
        | "SortMergeJoinExec" => (copies::before_join(plan), Some(Guard::pauses())),
        "ProjectionExec" => (copies::before_constants(plan)?, copies::after_repeats(plan)),
        "FilterExec" | "AggregateExec" => (copies::before_constants(plan)?, None),
        // These can go on giving batches without waiting for any. Our own scans pause by themselves.
        "SortExec" | "RecursiveQueryExec" | "DataSourceExec" | "LazyMemoryExec" => {
            (Vec::new(), Some(Guard::pauses()))
        }
        _ => (Vec::new(), name.contains("Join").then(Guard::pauses)),
    };
    if !of_inputs.is_empty() {
        let plain = inputs.unwrap_or_else(|| children.into_iter().cloned().collect());
        let guarded = plain.into_iter().zip(of_inputs).map(|(input, guard)| guard.around(input));
        inputs = Some(guarded.collect());
    }
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    let changed =
        inputs.map(|inputs| plan.clone().replace_children(inputs, options)).transpose()?;
    Ok(match of_output {
        Some(guard) => {
            Some(guard.around(interruptible(changed.unwrap_or_else(|| plan.clone()), context)?))
        }
        None => changed,
    })
}

/// The most that one step may allocate, unknown to the pool.
fn step_bytes_max(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes / 2,
        _ => usize::MAX,
    }
}
