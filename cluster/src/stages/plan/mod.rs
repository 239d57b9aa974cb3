//! Decides, from the scans upward, which steps the workers run.
//!
//! A plan is *divisible* if it gives all its rows when it is run on each share of its input. A scan
//! is, and so is a filter of one. A join or a final aggregate is once its input has been brought to
//! the right workers. The first step that is not gets its rows through a [`Stages`].

mod aggregates;
mod buckets;
mod joins;
mod sample;
mod shape;
mod small_side;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use fulmar_exec::{ScanAggregateExec, ScanExec, WideAggregateExec};
use futures::future::BoxFuture;

pub(crate) use self::aggregates::SmallAggregates;
use self::shape::{only_moves_rows, partitioned_like};
use super::run::Stages;
use super::{Step, rebuilt};
use crate::fan_out::takes_any_rows;
use crate::{Plan, Role, Spread};

/// What has become of a step of the plan.
#[derive(Clone, Debug)]
struct Placed {
    original: Plan,
    /// It has the same rows. If it is divisible, it is as the workers would run it.
    plan: Plan,
    is_divisible: bool,
    /// If not, the original does as well.
    is_changed: bool,
}

impl Placed {
    fn unchanged(plan: &Plan, is_divisible: bool) -> Self {
        Self { original: plan.clone(), plan: plan.clone(), is_divisible, is_changed: false }
    }

    fn on_workers(original: &Plan, plan: Plan) -> Self {
        Self { original: original.clone(), plan, is_divisible: true, is_changed: true }
    }

    fn on_coordinator(original: &Plan, plan: Plan) -> Self {
        Self { original: original.clone(), plan, is_divisible: false, is_changed: true }
    }
}

impl Spread {
    /// Gives joins and large aggregates to the workers. Plain scans are left to [`Self::leaves`].
    pub(crate) async fn stages(&self, plan: Plan) -> Result<Plan> {
        let placed = self.place(plan, false).await?;
        self.gathered(&placed)
    }

    /// How many data nodes there are.
    pub(crate) fn workers(&self) -> usize {
        let members = self.coordinator.node.members();
        members.iter().filter(|member| member.roles.has(Role::Data)).count().max(1)
    }

    /// How many threads a call is planned for.
    pub(crate) fn partitions(&self) -> usize {
        self.task.session_config().target_partitions().max(1)
    }

    /// `feeds_large` says that a join above has a large scan on one of its sides.
    fn place(&self, plan: Plan, feeds_large: bool) -> BoxFuture<'_, Result<Placed>> {
        Box::pin(async move {
            if let Some(scan) = plan.downcast_ref::<ScanExec>() {
                let is_divisible = scan.spec().limit.is_none()
                    && self.coordinator.can_divide(scan)
                    && self.can_send(&plan);
                return Ok(Placed::unchanged(&plan, is_divisible));
            }
            // Its steps run many times, over rows that only this node has.
            if plan.name() == "RecursiveQueryExec" {
                return Ok(Placed::unchanged(&plan, false));
            }
            let join = joins::movable_join(&plan);
            let feeds_large = feeds_large || join.is_some() && self.is_large(&plan);
            let mut inputs = Vec::new();
            for input in plan.children() {
                inputs.push(self.place(input.clone(), feeds_large).await?);
            }
            let special = match (join, plan.downcast_ref::<AggregateExec>()) {
                (Some(join), _) => Box::pin(self.join(&plan, join, &inputs, feeds_large)).await?,
                (_, Some(last)) => Box::pin(self.aggregate(&plan, last, &inputs[0])).await?,
                _ => None,
            };
            match special {
                Some(placed) => Ok(placed),
                None => self.ordinary(&plan, inputs),
            }
        })
    }

    fn ordinary(&self, plan: &Plan, mut inputs: Vec<Placed>) -> Result<Placed> {
        if let [input] = &mut inputs[..] {
            // A wide aggregate needs all the rows in one process.
            let is_needless = input.is_changed && plan.is::<WideAggregateExec>();
            if is_needless || input.is_divisible && only_moves_rows(plan) {
                return Ok(Placed { original: plan.clone(), ..input.clone() });
            }
            if input.is_divisible && takes_any_rows(plan) && self.can_send_step(plan) {
                let step = rebuilt(plan, vec![input.plan.clone()])?;
                return Ok(Placed { original: plan.clone(), plan: step, ..input.clone() });
            }
            if input.is_divisible
                && input.is_changed
                && let Some(limited) = limit_for_workers(plan, &input.plan)
                && self.can_send_step(&limited)
            {
                input.plan = limited;
            }
        }
        if !inputs.iter().any(|input| input.is_changed) {
            return Ok(Placed::unchanged(plan, false));
        }
        let inputs = inputs.iter().map(|input| self.gathered(input)).collect::<Result<_>>()?;
        Ok(Placed::on_coordinator(plan, over_alike(plan, inputs)?))
    }

    /// A plan for the coordinator, which can take the original's place.
    fn gathered(&self, placed: &Placed) -> Result<Plan> {
        let plan = placed.plan.clone();
        match (placed.is_changed, placed.is_divisible) {
            (false, _) => Ok(placed.original.clone()),
            (true, false) => partitioned_like(&placed.original, plan),
            (true, true) => partitioned_like(&placed.original, Stages::new(self).over(vec![plan])),
        }
    }

    /// Tries it without its inputs, which have been tried already and may hold many rows.
    fn can_send_step(&self, plan: &Plan) -> bool {
        if plan.is::<ScanAggregateExec>() {
            return self.can_send(plan);
        }
        let nothing = |input: &Plan| Arc::new(EmptyExec::new(input.schema())) as Plan;
        let alone = rebuilt(plan, plan.children().into_iter().map(nothing).collect());
        alone.is_ok_and(|alone| self.can_send(&alone))
    }
}

/// The same step over inputs that are partitioned and ordered as its own.
fn over_alike(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    plan.clone().replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

/// What each call can do ahead of a limit, which is then applied to them all.
fn limit_for_workers(plan: &Plan, input: &Plan) -> Option<Plan> {
    let rows = plan.fetch()?;
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        let sort = SortExec::new(sort.expr().clone(), input.clone());
        return Some(Arc::new(sort.with_preserve_partitioning(true).with_fetch(Some(rows))));
    }
    let is_limit = ["CoalescePartitionsExec", "LocalLimitExec"].contains(&plan.name());
    is_limit.then(|| Arc::new(LocalLimitExec::new(input.clone(), rows)) as Plan)
}
