//! A union that runs on one thread.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::NdvFallback;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan,
    ExecutionPlanProperties, InputDistributionRequirements, PlanProperties, ReplaceChildrenOptions,
    StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// Gives all the rows of each input in turn, as one partition. DataFusion's union keeps its inputs'
/// partitions apart, and bringing those together takes a task for each.
#[derive(Debug)]
pub struct ChainExec {
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl ChainExec {
    /// Whether `plan` is a union whose branches each have one partition, and end.
    pub fn suits(plan: &Plan) -> bool {
        let is_single = |input: &&Plan| input.output_partitioning().partition_count() == 1;
        plan.is::<UnionExec>()
            && !plan.boundedness().is_unbounded()
            && plan.children().iter().all(is_single)
    }

    /// The inputs, of which there are several, may differ in their columns' names, and in whether those can be null.
    pub fn of(inputs: Vec<Plan>) -> Result<Plan> {
        let union = UnionExec::try_new(inputs)?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(union.schema()),
            Partitioning::UnknownPartitioning(1),
            union.pipeline_behavior(),
            Boundedness::Bounded,
        );
        let inputs = union.children().into_iter().cloned().collect();
        Ok(Arc::new(Self { inputs, properties: Arc::new(properties) }))
    }

    /// The same node over any number of inputs, which must have its schema.
    pub fn over(&self, inputs: Vec<Plan>) -> Plan {
        Arc::new(Self { inputs, properties: self.properties.clone() })
    }
}

impl DisplayAs for ChainExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for ChainExec {
    fn name(&self) -> &str {
        "ChainExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; self.inputs.len()])
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        match options.children_properties {
            ChildrenPropertiesMode::Recompute if children.len() > 1 => Self::of(children),
            _ => Ok(self.over(children)),
        }
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        self.replace_children(children, options)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let [only] = &self.inputs[..] {
            return only.execute(0, context);
        }
        let start = move |input: Plan| input.execute(0, context.clone());
        let batches = stream::iter(self.inputs.clone()).map(start).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None); self.inputs.len()]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let (inputs, schema) = (inputs.iter().map(Arc::as_ref), self.schema());
        Statistics::try_merge_iter_with_ndv_fallback(inputs, &schema, NdvFallback::Sum)
            .map(Arc::new)
    }
}
