//! Makes a plan that can run once out of one that is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_exec::{Binding, Crew, ScanAggregateExec, ScanExec, SharedSnapshot};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::finish::Finish;
use super::slots::Slots;
use crate::guard::execute_stream;
use crate::planning::Planner;
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::{Error, Result};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators that keep nothing of a run once they have been reset.
const REUSABLE: [&str; 32] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "DataSourceExec",
    "EmptyExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LazyMemoryExec",
    "LocalLimitExec",
    "LookupJoinExec",
    "NestedLoopJoinExec",
    "PartialSortExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "RecursiveQueryExec",
    "RepartitionExec",
    "ScalarSubqueryExec",
    "ScanAggregateExec",
    "ScanExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WideAggregateExec",
    "WindowAggExec",
    "WorkTableExec",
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
struct History {
    /// Out of the scans. It falls slowly, since it is worse to guess too low.
    rows: AtomicUsize,
    /// It rises with each long run and falls with each short one, so that one odd run changes nothing.
    longness: AtomicU8,
}

impl History {
    const UNKNOWN: usize = usize::MAX;

    fn passes_many_rows(&self) -> bool {
        self.rows.load(Relaxed) >= MANY_ROWS
    }

    fn note(&self, rows: usize, took: Duration) {
        let before = Some(self.rows.load(Relaxed)).filter(|&rows| rows != Self::UNKNOWN);
        self.rows.store(rows.max(before.unwrap_or(0) / 2), Relaxed);
        let longness = self.longness.load(Relaxed);
        self.longness.store(
            if took > LONG { (longness + 1).min(3) } else { longness.saturating_sub(1) },
            Relaxed,
        );
    }
}

impl Default for History {
    fn default() -> Self {
        Self { rows: Self::UNKNOWN.into(), longness: 1.into() }
    }
}

/// How many copies are kept of a plan that serves one run at a time.
const COPIES_MAX: usize = 8;

/// Runs one optimized logical plan.
pub(super) struct Runner {
    logical: LogicalPlan,
    /// The plans for few rows above the scans, and those for many.
    idle: [Mutex<Vec<Arc<Physical>>>; 2],
    history: History,
}

impl Runner {
    pub async fn new(
        logical: LogicalPlan,
        planner: &Planner<'_>,
        parameters: &[ScalarValue],
    ) -> Result<Arc<Self>> {
        let runner = Self { logical, idle: Default::default(), history: History::default() };
        runner.keep(Physical::plan(&runner.logical, &planner.context, parameters, true).await?);
        Ok(Arc::new(runner))
    }

    pub async fn start(
        self: &Arc<Self>,
        planner: &Planner<'_>,
        parameters: &[ScalarValue],
    ) -> Result<SendableRecordBatchStream> {
        let parallel = self.history.passes_many_rows();
        let idle = {
            let mut idle = self.idle[usize::from(parallel)].lock();
            idle.pop_if(|it| it.is_exclusive).or_else(|| idle.last().cloned())
        };
        let physical = match idle {
            Some(physical) => physical,
            None => {
                let plan = Physical::plan(&self.logical, &planner.context, parameters, parallel);
                let physical = Box::pin(plan).await?;
                if !physical.is_exclusive {
                    self.keep(physical.clone());
                }
                physical
            }
        };
        let (started, rows) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let batches = physical.start(planner, parameters, &self.history, rows.clone())?;
        let (schema, runner) = (batches.schema(), self.clone());
        // One that fails or is dropped early could still be at work, so it is not used again.
        let mut borrowed = Some(physical).filter(|it| it.is_exclusive);
        let mut batches = batches.fuse();
        let batches = stream::poll_fn(move |context| {
            let next = std::task::ready!(batches.poll_next_unpin(context));
            match &next {
                Some(Ok(_)) => {}
                Some(Err(_)) => borrowed = None,
                None => {
                    runner.history.note(rows.load(Relaxed), started.elapsed());
                    borrowed.take().into_iter().for_each(|physical| runner.keep(physical));
                }
            }
            Poll::Ready(next)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    fn keep(&self, physical: Arc<Physical>) {
        let mut idle = self.idle[usize::from(physical.is_parallel)].lock();
        if idle.len() < if physical.is_exclusive { COPIES_MAX } else { 1 } {
            idle.push(physical);
        }
    }
}

struct Physical {
    /// It has no dynamic filters, which belong to one run.
    plan: Plan,
    /// For connecting those of each run.
    options: ConfigOptions,
    finish: Option<Arc<Finish>>,
    slots: Slots,
    /// Whether it holds values of the run that is using it.
    is_exclusive: bool,
    is_parallel: bool,
    has_join: bool,
    /// A top-N or a look-up join, whose filters pay only where there are many rows.
    may_filter: bool,
    /// For each scan, where the plan itself runs on one thread.
    helpers: usize,
}

impl Physical {
    async fn plan(
        logical: &LogicalPlan,
        context: &Context,
        parameters: &[ScalarValue],
        parallel: bool,
    ) -> Result<Arc<Self>> {
        let mut options = ConfigOptions::clone(context.options());
        // An aggregate's copies would share its filter.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        let mut state = context.state.clone();
        let planning = state.config_mut().options_mut();
        planning.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        let cores = planning.execution.target_partitions;
        planning.execution.target_partitions = if parallel { cores } else { 1 };
        let (plan, slots) = poll_with_room(async {
            let (logical, slots) = Slots::make(logical.clone(), parameters, &state)?;
            Result::<_>::Ok((
                state.query_planner().create_physical_plan(&logical, &state).await?,
                slots,
            ))
        })
        .await?;
        if !is_reusable(&plan, DEPTH_MAX) || has_random_values(logical)? {
            return Err(Error::unsupported("keeping this plan", "plan it each time"));
        }
        Ok(Arc::new(Self {
            is_exclusive: !slots.is_empty()
                || plan.exists(|node| Ok(node.is::<ScalarSubqueryExec>()))?,
            is_parallel: parallel,
            finish: Finish::of(&plan).filter(|_| !parallel).map(Arc::new),
            slots,
            has_join: has(&plan, "HashJoinExec"),
            may_filter: has(&plan, "SortExec(TopK)") || has(&plan, "LookupJoinExec"),
            helpers: if parallel { 0 } else { cores - 1 },
            plan,
            options,
        }))
    }

    fn start(
        &self,
        planner: &Planner,
        parameters: &[ScalarValue],
        history: &History,
        rows: Arc<AtomicUsize>,
    ) -> Result<SendableRecordBatchStream> {
        self.slots.fill(parameters)?;
        let crew = Crew { helpers: self.helpers, eager: history.longness.load(Relaxed) >= 2, rows };
        let snapshot = SharedSnapshot::of(planner.snapshot().clone());
        let wants_filters = self.may_filter && history.rows.load(Relaxed) >= FEW_ROWS;
        let finish = self.finish.as_ref().filter(|_| !wants_filters);
        let kept = finish.map_or(&self.plan, |finish| &finish.source);
        let mut plan = instance(kept, &Binding { parameters, snapshot, crew })?;
        if self.has_join || wants_filters {
            plan = FilterPushdown::new_post_optimization().optimize(plan, &self.options)?;
        }
        let (task, rows) =
            (&planner.context.task, execute_stream(plan, planner.context.task.clone())?);
        Ok(match finish {
            Some(finish) => finish.clone().after(rows, task.clone()),
            None => rows,
        })
    }
}

/// The rows of `VALUES` are computed while a plan is made.
fn has_random_values(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Values(rows) = node {
            found |= rows.values.iter().flatten().any(|value| value.is_volatile());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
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
    Ok(renewed(plan, children.collect::<Result<_>>()?)?)
}

/// A copy of an operator that shares nothing with other runs.
pub(super) fn renewed(plan: &Plan, children: Vec<Plan>) -> datafusion::common::Result<Plan> {
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    let copy = plan.clone().replace_children(children, options)?;
    if plan.downcast_ref::<ScanAggregateExec>().is_some() { Ok(copy) } else { copy.reset_state() }
}
