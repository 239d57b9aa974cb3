//! Partial aggregation inside the scan.
//!
//! A piece whose group keys fit a grid is aggregated on its codes, into plain arrays, and leaves as
//! DataFusion's partial states. Any other piece passes through DataFusion's own partial aggregate.
//! The final aggregate cannot tell the two apart.

mod call;
mod dense;
mod plan;
mod pool;
mod shortcut;
mod state;
mod stream;
mod tally;
mod wide;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    InputOrderMode, PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};

use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

pub(crate) use self::dense::{Slots, States};
pub(crate) use self::plan::Aggregation;
pub(crate) use self::pool::Pool;
pub use self::wide::WideAggregateExec;
use crate::ScanExec;
use crate::shared::Reader;

/// Stands in for a partial [`AggregateExec`] whose input is a [`ScanExec`].
#[derive(Debug)]
pub struct ScanAggregateExec {
    /// Where there is an `aggregation`, its input may be another scan of the same columns.
    aggregate: Arc<AggregateExec>,
    input: Arc<dyn ExecutionPlan>,
    /// `None` if a later rule has put something between the two, which then run as they are.
    aggregation: Option<Arc<Aggregation>>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanAggregateExec {
    /// Whether a scan could do the partial stage of this aggregate.
    pub fn suits(aggregate: &AggregateExec) -> bool {
        let keys = aggregate.group_expr();
        // Without an order in its input, it can only have found that a key is constant.
        let uses_no_order = aggregate.input_order_mode() == &InputOrderMode::Linear
            || aggregate.input().properties().output_ordering().is_none();
        keys.is_single()
            && !keys.has_grouping_set()
            && uses_no_order
            && aggregate.aggr_expr().iter().all(|call| {
                call.order_bys().is_empty()
                    && (keys.is_true_no_grouping() || call.groups_accumulator_supported())
            })
    }

    pub fn try_new(aggregate: AggregateExec) -> Result<Self> {
        let scan = aggregate.input().downcast_ref::<ScanExec>().filter(|scan| {
            scan.spec().limit.is_none()
                && aggregate.mode() == &AggregateMode::Partial
                && Self::suits(&aggregate)
        });
        let aggregation = scan.map(|scan| Aggregation::new(&aggregate, scan)).transpose()?;
        Ok(Self {
            input: aggregate.input().clone(),
            aggregate: Arc::new(aggregate),
            aggregation: aggregation.map(Arc::new),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// What it computes. For its input, see `children`.
    pub fn aggregate(&self) -> &AggregateExec {
        &self.aggregate
    }
}

fn over(
    aggregate: &Arc<AggregateExec>,
    input: Vec<Arc<dyn ExecutionPlan>>,
    properties: ChildrenPropertiesMode,
) -> Result<AggregateExec> {
    let options = ReplaceChildrenOptions::new(properties);
    let replaced = aggregate.clone().replace_children(input, options)?;
    let replaced = replaced.downcast_ref::<AggregateExec>().cloned();
    replaced.ok_or_else(|| internal_datafusion_err!("an aggregate changed its kind"))
}

impl DisplayAs for ScanAggregateExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "Scan")?;
        }
        self.aggregate.fmt_as(format, f)
    }
}

impl ExecutionPlan for ScanAggregateExec {
    fn name(&self) -> &str {
        "ScanAggregateExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.aggregate.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
        options: ReplaceChildrenOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        fn projection(plan: &Arc<dyn ExecutionPlan>) -> Option<&[usize]> {
            plan.downcast_ref::<ScanExec>().map(|scan| &scan.spec().projection[..])
        }
        let input = children.first().ok_or_else(|| internal_datafusion_err!("no input"))?.clone();
        let is_alike = self.aggregation.is_some() && projection(&input) == projection(&self.input);
        let aggregate = match options.children_properties {
            ChildrenPropertiesMode::Keep if is_alike => self.aggregate.clone(),
            properties if is_alike => Arc::new(over(&self.aggregate, children, properties)?),
            properties => {
                return Ok(Arc::new(Self::try_new(over(&self.aggregate, children, properties)?)?));
            }
        };
        let (aggregation, metrics) = (self.aggregation.clone(), ExecutionPlanMetricsSet::new());
        Ok(Arc::new(Self { aggregate, input, aggregation, metrics }))
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.replace_children(
            children,
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.aggregate.apply_expressions(visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let scan = self.input.downcast_ref::<ScanExec>();
        let Some((scan, aggregation)) = scan.zip(self.aggregation.clone()) else {
            return self.aggregate.execute(partition, context);
        };
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (aggregate, task) = (self.aggregate.clone(), context.clone());
        let reader = Reader { aggregation: Some(aggregation.clone()), context };
        let states = scan.work_through(partition, reader, self.schema(), move |findings| {
            stream::states(
                aggregate.clone(),
                aggregation.clone(),
                findings,
                task.clone(),
                metrics.clone(),
            )
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), states)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.aggregate.child_stats_requests(partition)
    }

    /// Never exact: each piece gives states of its own.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let statistics = self.aggregate.statistics_from_inputs(inputs, args)?;
        Ok(Arc::new(Arc::unwrap_or_clone(statistics).to_inexact()))
    }
}
