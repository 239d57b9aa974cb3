//! The look-up join.
//!
//! No estimate says reliably that one side of a join is small, so this finds out: it reads the start
//! of that side. If the side ends there, its keys become a filter of the other side's scan, which
//! then prunes and seeks as for any condition. Either way DataFusion's hash join does the joining.

mod interruptible;
mod peek;
mod sides;
mod strategy;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    InputDistributionRequirements, PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};

pub use self::interruptible::interruptible;
use self::sides::Sides;
pub use self::sides::column_in_scan;
pub use self::strategy::JoinStrategy;
use crate::replay::ReplayExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Stands in for a [`HashJoinExec`] that has a scan on at least one side.
#[derive(Debug)]
pub struct LookupJoinExec {
    join: Plan,
    sides: Sides,
    started: OnceLock<Started>,
}

/// The join as it runs. Its inputs can be started only once, whichever partition fails or gives up.
type Started = Shared<BoxFuture<'static, Result<Plan, Arc<DataFusionError>>>>;

impl LookupJoinExec {
    /// `None` unless `plan` is a hash join that could gain.
    pub fn of(plan: &Plan) -> Option<Self> {
        let sides = Sides::choose(plan.downcast_ref::<HashJoinExec>()?)?;
        Some(Self { join: plan.clone(), sides, started: OnceLock::new() })
    }

    /// The hash join that it stands in for.
    pub fn join(&self) -> &Plan {
        &self.join
    }

    fn with(&self, join: Plan) -> Plan {
        Arc::new(Self { join, sides: self.sides, started: OnceLock::new() })
    }
}

async fn start(plan: Plan, sides: Sides, context: Arc<TaskContext>) -> Result<Plan> {
    let join = plan.downcast_ref().ok_or_else(|| internal_datafusion_err!("no hash join"))?;
    let (small, large) = sides.inputs(join);
    let peeked = peek::peek(small, sides.rows_max, &context).await?;
    if let Some(rows) = &peeked.whole {
        sides.narrow(join, rows);
    }
    let inputs = sides.in_order(ReplayExec::of(small.as_ref(), peeked.partitions), large.clone());
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    interruptible(plan.replace_children(inputs, options)?, &context)
}

impl DisplayAs for LookupJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "keys_from={}", self.sides.small)?,
            _ => write!(f, "LookupJoinExec: keys_from={}, ", self.sides.small)?,
        }
        self.join.fmt_as(format, f)
    }
}

impl ExecutionPlan for LookupJoinExec {
    fn name(&self) -> &str {
        "LookupJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.join.children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.join.input_distribution_requirements()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.join.maintains_input_order()
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        Ok(self.with(self.join.clone().replace_children(children, options)?))
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        self.replace_children(
            children,
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with(self.join.clone().reset_state()?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.join.dynamic_expressions_produced()
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        options: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.join.gather_filters_for_pushdown(phase, filters, options)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        options: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let mut answer = self.join.handle_child_pushdown_result(phase, result, options)?;
        answer.updated_node = answer.updated_node.map(|join| self.with(join));
        Ok(answer)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let begin = || start(self.join.clone(), self.sides, context.clone()).map_err(Arc::new);
        let started = self.started.get_or_init(|| begin().boxed().shared()).clone();
        let batches = async move {
            started.await.map_err(DataFusionError::Shared)?.execute(partition, context)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let started = self.started.get().and_then(|started| started.peek()?.as_ref().ok());
        started.unwrap_or(&self.join).metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.join.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.join.statistics_from_inputs(inputs, args)
    }
}
