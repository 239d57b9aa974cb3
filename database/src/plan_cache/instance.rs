//! Makes a plan that can run once out of one that is kept.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_exec::{Binding, ChainExec, Crew, ScanAggregateExec, ScanExec};

use super::finish::Finish;
use super::history::History;
use super::slots::Slots;
use crate::guard::execute_stream;
use crate::planning::Planner;
use crate::settings::Context;
use crate::stack::poll_with_room;
use crate::{Error, Result};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators that keep nothing of a run once they have been reset.
const REUSABLE: [&str; 33] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "ChainExec",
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

pub(super) struct Physical {
    /// It has no dynamic filters, which belong to one run.
    pub plan: Plan,
    /// For connecting those of each run.
    options: ConfigOptions,
    finish: Option<Arc<Finish>>,
    slots: Slots,
    /// Whether it holds values of the run that is using it.
    pub is_exclusive: bool,
    pub is_parallel: bool,
    has_join: bool,
    /// A top-N or a look-up join, whose filters pay only where there are many rows.
    may_filter: bool,
    /// For each scan, where the plan itself runs on one thread.
    helpers: usize,
}

impl Physical {
    pub async fn plan(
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
        let finish = Finish::of(&plan).filter(|_| !parallel);
        let may_filter = (has(&plan, "SortExec(TopK)") || has(&plan, "LookupJoinExec"))
            && !finish.as_ref().is_some_and(Finish::starts_with_merge);
        Ok(Arc::new(Self {
            is_exclusive: !slots.is_empty()
                || plan.exists(|node| Ok(node.is::<ScalarSubqueryExec>()))?,
            is_parallel: parallel,
            finish: finish.map(Arc::new),
            slots,
            has_join: has(&plan, "HashJoinExec"),
            may_filter,
            helpers: if parallel { 0 } else { cores - 1 },
            plan,
            options,
        }))
    }

    /// `None` if, with these values, the query is one for the whole cluster.
    pub fn start(
        &self,
        planner: &Planner,
        parameters: &[ScalarValue],
        history: &History,
        rows: Arc<AtomicUsize>,
    ) -> Result<Option<SendableRecordBatchStream>> {
        self.slots.fill(parameters)?;
        let crew = Crew { helpers: self.helpers, eager: history.runs_long(), rows };
        let snapshot = planner.shared_snapshot();
        let wants_filters = self.may_filter && !history.passes_few_rows();
        let finish = self.finish.as_ref().filter(|_| !wants_filters);
        let kept = finish.map_or(&self.plan, |finish| &finish.source);
        let mut plan = instance(kept, &Binding { parameters, snapshot, crew })?;
        if planner.would_spread(&plan) {
            return Ok(None);
        }
        if self.has_join || wants_filters {
            plan = FilterPushdown::new_post_optimization().optimize(plan, &self.options)?;
        }
        let (task, rows) =
            (&planner.context.task, execute_stream(plan, planner.context.task.clone())?);
        Ok(Some(match finish {
            Some(finish) => finish.clone().after(rows, task.clone()),
            None => rows,
        }))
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
    if let Some(chain) = plan.downcast_ref::<ChainExec>() {
        let mut busy = Vec::new();
        for branch in plan.children().into_iter().filter(|branch| !is_idle(branch, binding)) {
            // Its parameters may have made its predicate false.
            busy.extend(Some(instance(branch, binding)?).filter(|bound| !is_idle(bound, binding)));
        }
        return Ok(chain.over(busy));
    }
    let children = plan.children().into_iter().map(|child| instance(child, binding));
    Ok(renewed(plan, children.collect::<Result<_>>()?)?)
}

/// Whether a branch of a union has nothing to read. A final aggregate needs no state from it.
fn is_idle(branch: &Plan, binding: &Binding) -> bool {
    match branch.downcast_ref::<ScanExec>() {
        Some(scan) => scan.is_idle(binding),
        None => {
            (branch.is::<ScanAggregateExec>() || branch.is::<ProjectionExec>())
                && is_idle(branch.children()[0], binding)
        }
    }
}

/// A copy of an operator that shares nothing with other runs.
pub(super) fn renewed(plan: &Plan, children: Vec<Plan>) -> datafusion::common::Result<Plan> {
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    let copy = plan.clone().replace_children(children, options)?;
    if plan.downcast_ref::<ScanAggregateExec>().is_some() { Ok(copy) } else { copy.reset_state() }
}
