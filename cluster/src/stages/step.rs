//! What the plan nodes of stages have in common.

use std::fmt::{self, Debug};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use fulmar_exec::paced;
use futures::StreamExt;

use super::Batches;
use crate::Plan;

/// A plan node. By default it gives the rows of its one input as they are.
pub(crate) trait Step: Clone + Debug + Send + Sync + 'static {
    const NAME: &'static str;

    /// What `EXPLAIN` shows after its name.
    fn describe(&self) -> String;

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        inputs[0].properties().clone()
    }

    fn run(&self, inputs: &[Plan], partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        Ok(inputs[0].execute(partition, task)?.boxed())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        None
    }

    fn over(self, inputs: Vec<Plan>) -> Plan {
        Arc::new(StepExec { properties: self.properties(&inputs), step: self, inputs })
    }

    fn of(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<StepExec<Self>>().map(|node| &node.step)
    }
}

/// The properties of rows that come in no order, and in any of so many partitions.
pub(super) fn unordered(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

#[derive(Debug)]
struct StepExec<S> {
    step: S,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl<S: Step> DisplayAs for StepExec<S> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str(&self.step.describe()),
            _ => write!(f, "{}: {}", S::NAME, self.step.describe()),
        }
    }
}

impl<S: Step> ExecutionPlan for StepExec<S> {
    fn name(&self) -> &str {
        S::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.step.clone().over(children))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.step.run(&self.inputs, partition, context)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), paced(batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.step.metrics()
    }
}
