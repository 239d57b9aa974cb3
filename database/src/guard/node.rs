//! A node that passes for the one that it holds, but for what it does to that node's batches.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};
use fulmar_exec::paced;
use fulmar_provider::Batches;
use futures::StreamExt;

use super::Plan;

/// What is done to the batches of a partition. Every guard also makes them pause.
#[derive(Clone)]
pub(super) struct Guard(Arc<Treatment>);

type Treatment = dyn Fn(Batches, usize, &TaskContext) -> Batches + Send + Sync;

impl Guard {
    pub fn new(
        treat: impl Fn(Batches, usize, &TaskContext) -> Batches + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(treat))
    }

    pub fn pauses() -> Self {
        Self::new(|batches, _, _| batches)
    }

    pub fn around(&self, inner: Plan) -> Plan {
        Arc::new(Guarded { inner, guard: self.clone() })
    }
}

struct Guarded {
    inner: Plan,
    guard: Guard,
}

impl ExecutionPlan for Guarded {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.inner.execute(partition, context.clone())?;
        let (schema, batches) =
            (batches.schema(), self.guard.0(batches.boxed(), partition, &context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, paced(batches))))
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    // A recursive query makes its plan anew for each round, with these four.
    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        Ok(self.guard.around(self.inner.clone().replace_children(children, options)?))
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        self.replace_children(
            children,
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.guard.around(self.inner.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.guard.around(self.inner.with_new_state(state)?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, args)
    }
}

impl DisplayAs for Guarded {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
