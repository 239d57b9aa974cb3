//! Grouping by keys with millions of values, such as users, without a hash table.
//!
//! Each piece holds few rows of each group, so aggregating it alone gains nothing. If all the
//! pieces are in memory and their keys lie close together, they are instead numbered alike and
//! aggregated into one set of arrays, which then holds the whole answer. Calls that have no such
//! arrays are aggregated afterwards, a range of keys at a time. Otherwise the ordinary plan runs.

mod buffer;
mod groups;
mod total;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryFutureExt, stream};
use tokio::sync::OnceCell;

use self::groups::Groups;
use super::ScanAggregateExec;
use super::plan::Aggregation;
use crate::{ScanExec, Settings, paced};

type Plan = Arc<dyn ExecutionPlan>;

/// Stands above both stages of an aggregate of a scan, and gives the same rows in other partitions.
#[derive(Debug)]
pub struct WideAggregateExec {
    ordinary: Plan,
    properties: Arc<PlanProperties>,
    /// `None` inside if the ordinary plan has to run.
    groups: Arc<OnceCell<Option<Arc<Groups>>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl WideAggregateExec {
    /// Whether `plan` is a final aggregate that could turn out to have many groups.
    pub fn suits(plan: &Plan, settings: &Settings) -> bool {
        parts(plan).is_some_and(|(scan, aggregation, keys)| {
            let types =
                || keys.iter().map(|&at| scan.spec().definition.columns[at].field.data_type());
            scan.spec().estimated_rows >= groups::fewest(aggregation, settings)
                && types().any(|of| of.is_primitive())
                && !types().any(|of| of.is_floating())
        })
    }

    pub fn new(ordinary: Plan) -> Self {
        let partitions = ordinary.output_partitioning().partition_count();
        let properties = PlanProperties::clone(ordinary.properties())
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        let (groups, metrics) = Default::default();
        Self { ordinary, properties: Arc::new(properties), groups, metrics }
    }
}

/// The scan, what is asked of it, and where the keys stand in its table.
fn parts(plan: &Plan) -> Option<(&ScanExec, &Arc<Aggregation>, Vec<usize>)> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let shuffle = last.input().downcast_ref::<RepartitionExec>()?;
    let partial = shuffle.input().downcast_ref::<ScanAggregateExec>()?;
    let scan = partial.input.downcast_ref::<ScanExec>()?;
    let position = |(key, _): &(PhysicalExprRef, String)| {
        Some(scan.spec().projection[key.downcast_ref::<Column>()?.index()])
    };
    let keys = partial.aggregate.group_expr().expr().iter().map(position).collect::<Option<_>>()?;
    let aggregation = partial.aggregation.as_ref()?;
    let is_whole =
        last.mode() == &AggregateMode::FinalPartitioned && last.limit_options().is_none();
    is_whole.then_some((scan, aggregation, keys))
}

impl DisplayAs for WideAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => Ok(()),
            _ => f.write_str(self.name()),
        }
    }
}

impl ExecutionPlan for WideAggregateExec {
    fn name(&self) -> &str {
        "WideAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.ordinary]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let ordinary = children.pop().ok_or_else(|| internal_datafusion_err!("no input"))?;
        Ok(Arc::new(Self::new(ordinary)))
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
        let (ordinary, groups) = (self.ordinary.clone(), self.groups.clone());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = async move {
            let gather = async || match parts(&ordinary) {
                Some((scan, aggregation, keys)) => {
                    Groups::gather(scan, aggregation, &keys, &context).await
                }
                None => Ok(None),
            };
            let Some(groups) = groups.get_or_try_init(gather).await?.clone() else {
                return Ok(ordinary.execute(partition, context)?.boxed());
            };
            let (schema, rows) = (ordinary.schema(), context.session_config().batch_size());
            let partitions = ordinary.output_partitioning().partition_count();
            let batches = groups.batches(partition, partitions, schema, rows);
            Result::<_>::Ok(stream::iter(batches.map(move |it| it.record_output(&metrics))).boxed())
        };
        let batches = paced(batches.try_flatten_stream().boxed());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }
}
