//! Makes a plan that can run once out of one that is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::ScalarValue;
use datafusion::config::ConfigOptions;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_exec::{Binding, Crew, ScanExec, SharedSnapshot};
use futures::{StreamExt, stream};

use crate::guard::execute_stream;
use crate::planning::Planner;
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::{Error, Result};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators that keep nothing of a run once they have been reset.
const REUSABLE: [&str; 23] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "EmptyExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LocalLimitExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "RepartitionExec",
    "ScanAggregateExec",
    "ScanExec",
    "SortExec",
    "SortExec(TopK)",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WideAggregateExec",
    "WindowAggExec",
];

/// A deeper plan could need more stack than the caller has.
const DEPTH_MAX: usize = 40;

/// From about this many rows out of the scans, it pays to run the operators above on all cores.
const MANY_ROWS: usize = 30_000;

/// Below this many, passing a top-N's threshold down to its scan costs more than it saves.
const FEW_ROWS: usize = 2_000;

/// A query that took this long would have gained from calling its scans' helpers at once.
const LONG: Duration = Duration::from_micros(400);

/// How a template's recent runs went. It decides only how the next one is run.
#[derive(Debug)]
pub(super) struct History {
    /// Out of the scans. It falls slowly, since it is worse to guess too low.
    rows: AtomicUsize,
    was_long: AtomicBool,
}

impl History {
    const UNKNOWN: usize = usize::MAX;

    pub fn passes_many_rows(&self) -> bool {
        self.rows.load(Relaxed) >= MANY_ROWS
    }

    fn note(&self, rows: usize, took: Duration) {
        let before = Some(self.rows.load(Relaxed)).filter(|&rows| rows != Self::UNKNOWN);
        self.rows.store(rows.max(before.unwrap_or(0) / 2), Relaxed);
        self.was_long.store(took > LONG, Relaxed);
    }
}

impl Default for History {
    fn default() -> Self {
        Self { rows: Self::UNKNOWN.into(), was_long: false.into() }
    }
}

pub(super) struct Physical {
    /// It has no dynamic filters, which belong to one run.
    plan: Plan,
    /// For connecting those of each run.
    options: ConfigOptions,
    has_join: bool,
    has_top_n: bool,
    /// For each scan, where the plan itself runs on one thread.
    helpers: usize,
}

impl Physical {
    pub async fn plan(logical: &LogicalPlan, context: &Context, parallel: bool) -> Result<Self> {
        let mut options = ConfigOptions::clone(context.options());
        // An aggregate's copies would share its filter.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        let mut state = context.state.clone();
        let planning = state.config_mut().options_mut();
        planning.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        let cores = planning.execution.target_partitions;
        planning.execution.target_partitions = if parallel { cores } else { 1 };
        let plan =
            poll_with_room(state.query_planner().create_physical_plan(logical, &state)).await?;
        if !is_reusable(&plan, DEPTH_MAX) {
            return Err(Error::unsupported("keeping this plan", "plan it each time"));
        }
        Ok(Self {
            has_join: has(&plan, "HashJoinExec"),
            has_top_n: has(&plan, "SortExec(TopK)"),
            helpers: if parallel { 0 } else { cores - 1 },
            plan,
            options,
        })
    }

    pub fn start(
        &self,
        planner: &Planner,
        parameters: &[ScalarValue],
        history: &Arc<History>,
    ) -> Result<SendableRecordBatchStream> {
        let (started, rows) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let crew = Crew {
            helpers: self.helpers,
            eager: history.was_long.load(Relaxed),
            rows: rows.clone(),
        };
        let snapshot = SharedSnapshot::of(planner.snapshot().clone());
        let mut plan = instance(&self.plan, &Binding { parameters, snapshot, crew })?;
        if self.has_join || self.has_top_n && history.rows.load(Relaxed) >= FEW_ROWS {
            plan = FilterPushdown::new_post_optimization().optimize(plan, &self.options)?;
        }
        let (schema, history) = (plan.schema(), history.clone());
        let at_the_end = stream::poll_fn(move |_| {
            history.note(rows.load(Relaxed), started.elapsed());
            Poll::Ready(None)
        });
        let batches = execute_stream(plan, planner.context.task.clone())?.chain(at_the_end);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

fn has(plan: &Plan, name: &str) -> bool {
    plan.name() == name || plan.children().into_iter().any(|child| has(child, name))
}

fn is_reusable(plan: &Plan, depth_left: usize) -> bool {
    REUSABLE.contains(&plan.name())
        && depth_left > 0
        && plan.children().into_iter().all(|child| is_reusable(child, depth_left - 1))
}

fn instance(plan: &Plan, binding: &Binding) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(Arc::new(scan.bind(binding)?));
    }
    let children = plan.children().into_iter().map(|child| instance(child, binding));
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    Ok(plan.clone().replace_children(children.collect::<Result<_>>()?, options)?.reset_state()?)
}
