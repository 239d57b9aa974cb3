//! Finds out what the rule needs to know of a join, and builds the plan that it chooses.

use std::sync::Arc;

use datafusion::common::{
    DataFusionError, JoinSide, NullEquality, Result, internal_datafusion_err,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fulmar_exec::{LookupJoinExec, ScanExec};
use fulmar_planner_rules::joins::{
    Choice, Evidence, Join, Method, PARTS_PER_WORKER, Side, choose, shuffle_width,
};

use super::sample::Estimate;
use super::shape::{by_hash, partitioned_like};
use super::small_side::{can_hold, narrowed, plain_column};
use super::{Placed, over_alike};
use crate::stages::steps::{Held, Shuffle, Strategy};
use crate::stages::{Route, Size, Step};
use crate::{Plan, Spread};

/// One side of a join.
struct Input {
    placed: Placed,
    keys: Vec<PhysicalExprRef>,
    estimate: Estimate,
    evidence: Evidence,
    /// Its rows, once they have all been read.
    held: Option<Plan>,
}

/// The hash join that a step is, unless the steps above rely on the order of its rows.
pub(super) fn movable_join(plan: &Plan) -> Option<&HashJoinExec> {
    let join = plan.downcast_ref::<LookupJoinExec>().map_or(plan, LookupJoinExec::join);
    join.downcast_ref::<HashJoinExec>().filter(|_| plan.output_ordering().is_none())
}

fn at(side: JoinSide) -> usize {
    usize::from(side != JoinSide::Left)
}

impl Spread {
    /// `None` if the join is too small to need a strategy.
    pub(super) async fn join(
        &self,
        plan: &Plan,
        join: &HashJoinExec,
        placed: &[Placed],
        feeds_large: bool,
    ) -> Result<Option<Placed>> {
        let is_heavy = [0, 1].map(|side| self.is_heavy(&placed[side]));
        if !feeds_large || is_heavy == [false; 2] {
            return Ok(None);
        }
        let (left_keys, right_keys) = join.on().iter().cloned().unzip();
        let (left, right) =
            futures::join!(self.input(&placed[0], left_keys), self.input(&placed[1], right_keys));
        let mut inputs = [left, right];
        let can_leave = self.can_send_step(&join.builder().reset_state().build_exec()?);
        let Choice { method, reason } = loop {
            // A light side goes to the workers only to meet a heavy one there.
            let meets_heavy = |side: usize| is_heavy[1 - side] && placed[1 - side].is_divisible;
            let [left, right] =
                [0, 1].map(|side| self.side(&inputs[side], is_heavy[side] || meets_heavy(side)));
            let known = Join {
                kind: *join.join_type(),
                is_null_aware: join.null_aware,
                nulls_match: join.null_equality() == NullEquality::NullEqualsNull,
                can_leave,
                left,
                right,
            };
            let choice = choose(&known, self.workers(), &self.settings);
            match choice.method {
                Method::LookUp { small, .. } | Method::Broadcast { small }
                    if inputs[at(small)].held.is_none() =>
                {
                    self.count(&mut inputs[at(small)]).await?;
                }
                _ => break choice,
            }
        };
        let spread = match method {
            Method::LookUp { small, is_sent } => {
                self.look_up(&mut inputs, small).await?;
                let is_large = self.is_large(&inputs[1 - at(small)].placed.original);
                (is_sent && is_large).then(|| self.broadcast(join, &inputs, small, false))
            }
            Method::Broadcast { small } => Some(self.broadcast(join, &inputs, small, true)),
            Method::Buckets { key, buckets, moves } => {
                let parts = (buckets as usize).min(self.workers() * PARTS_PER_WORKER);
                Some(self.divided(join, &inputs, |side, input| {
                    let keys = vec![input.keys[key].clone()];
                    let route = Route { keys, buckets: Some(buckets), parts };
                    match moves.map(at) == Some(side) {
                        true => Ok(input.shuffled(route, None)),
                        false => self.in_buckets(&input.placed.plan, route),
                    }
                }))
            }
            Method::Shuffle { width } => Some(self.divided(join, &inputs, |_, input| {
                Ok(input.shuffled(Route::by_hash(input.keys.clone(), width), None))
            })),
            Method::Coordinator => None,
        };
        let noted = |join: Plan| Strategy(reason.clone()).over(vec![join]);
        let Some(spread) = spread.transpose()? else {
            let inputs = vec![self.brought(&inputs[0])?, self.brought(&inputs[1])?];
            return Ok(Some(Placed::on_coordinator(plan, noted(over_alike(plan, inputs)?))));
        };
        let spread = Placed::on_workers(plan, noted(spread));
        let Some(rows) = join.fetch() else { return Ok(Some(spread)) };
        // Each call has applied the limit only to its own rows.
        let limited = Arc::new(LocalLimitExec::new(self.gathered(&spread)?, rows));
        Ok(Some(Placed::on_coordinator(plan, limited)))
    }

    /// Whether it reads more than could simply be sent to the workers.
    fn is_heavy(&self, side: &Placed) -> bool {
        side.is_changed
            || self.is_large(&side.original)
            || table_rows_max(&side.original) > self.settings.broadcast_rows
    }

    async fn input(&self, placed: &Placed, keys: Vec<PhysicalExprRef>) -> Input {
        let estimate = self.estimate(&placed.plan, self.settings.broadcast_rows).await;
        Input { placed: placed.clone(), keys, estimate, evidence: Evidence::Estimated, held: None }
    }

    fn side(&self, input: &Input, is_worth_spreading: bool) -> Side {
        let Placed { original, plan, is_divisible, is_changed } = &input.placed;
        let is_scan = *is_divisible && !*is_changed;
        let division = |key: &PhysicalExprRef| is_scan.then(|| self.division(plan, key)).flatten();
        Side {
            rows: input.estimate.size.rows,
            bytes: input.estimate.size.bytes,
            evidence: input.evidence,
            can_hold: can_hold(original),
            can_spread: *is_divisible && is_worth_spreading,
            can_seek: is_scan && input.keys.iter().any(|key| plain_column(original, key).is_some()),
            divisions: input.keys.iter().map(division).collect(),
        }
    }

    /// Reads a side that seems small, since a sample can miss its rows.
    async fn count(&self, input: &mut Input) -> Result<()> {
        // The join might never have met an error that this does, so it is left to report it.
        input.held = self.hold(self.gathered(&input.placed)?).await.ok().flatten();
        let size = &mut input.estimate.size;
        (input.evidence, *size) = match input.held.as_ref().and_then(Held::of) {
            Some(held) => (Evidence::Counted, held.size),
            None => {
                let rows = size.rows.max(self.settings.broadcast_rows);
                (Evidence::Overflowed, Size { rows, ..*size })
            }
        };
        Ok(())
    }

    async fn look_up(&self, inputs: &mut [Input; 2], small: JoinSide) -> Result<()> {
        let (small, large) = (at(small), 1 - at(small));
        let pairs = inputs[small].keys.iter().cloned().zip(inputs[large].keys.iter().cloned());
        let pairs: Vec<_> = pairs.collect();
        let held = inputs[small].held.as_ref().and_then(Held::of).ok_or_else(not_held)?;
        let plan = narrowed(&inputs[large].placed.original, held, &pairs)?;
        inputs[large].placed = self.place(plan, true).await?;
        Ok(())
    }

    /// A side as the coordinator's own join takes it.
    fn brought(&self, input: &Input) -> Result<Plan> {
        match &input.held {
            Some(held) => partitioned_like(&input.placed.original, held.clone()),
            None => self.gathered(&input.placed),
        }
    }

    /// Each call joins all of the small side to its share of the other.
    fn broadcast(
        &self,
        join: &HashJoinExec,
        inputs: &[Input; 2],
        small: JoinSide,
        may_reshard: bool,
    ) -> Result<Plan> {
        let held = inputs[at(small)].held.clone().ok_or_else(not_held)?;
        let large = &inputs[1 - at(small)];
        let Estimate { size, is_skewed, .. } = large.estimate;
        let parts = shuffle_width(size.rows, self.workers(), &self.settings);
        let large = match may_reshard && is_skewed && parts > 1 {
            true => {
                let reason = "skew: most of the sample's rows came from one shard".to_owned();
                large.shuffled(Route::evenly(parts), Some(reason))
            }
            false => large.placed.plan.clone(),
        };
        let sides = if small == JoinSide::Left { vec![held, large] } else { vec![large, held] };
        joined(join, sides, PartitionMode::CollectLeft, small)
    }

    /// Each call joins some parts of both sides, which `in_parts` makes of each.
    fn divided(
        &self,
        join: &HashJoinExec,
        inputs: &[Input; 2],
        in_parts: impl Fn(usize, &Input) -> Result<Plan>,
    ) -> Result<Plan> {
        let mut sides = Vec::new();
        for (side, input) in inputs.iter().enumerate() {
            sides.push(by_hash(in_parts(side, input)?, input.keys.clone(), self.partitions())?);
        }
        let is_left = inputs[0].estimate.size.bytes <= inputs[1].estimate.size.bytes;
        let small = if is_left { JoinSide::Left } else { JoinSide::Right };
        joined(join, sides, PartitionMode::Partitioned, small)
    }
}

impl Input {
    fn shuffled(&self, route: Route, reason: Option<String>) -> Plan {
        Shuffle { route, size: self.estimate.size, reason }.over(vec![self.placed.plan.clone()])
    }
}

fn not_held() -> DataFusionError {
    internal_datafusion_err!("a join's small side has not been read")
}

/// The same join of other inputs, with its hash table made of the `small` one.
fn joined(
    join: &HashJoinExec,
    sides: Vec<Plan>,
    mode: PartitionMode,
    small: JoinSide,
) -> Result<Plan> {
    let join = join.builder().reset_state().with_partition_mode(mode);
    let join = join.with_new_children(sides)?.build()?;
    match small {
        JoinSide::Left => Ok(Arc::new(join)),
        _ => join.swap_inputs(mode),
    }
}

fn table_rows_max(plan: &Plan) -> u64 {
    match plan.downcast_ref::<ScanExec>() {
        Some(scan) => scan.spec().estimated_rows,
        None => plan.children().into_iter().map(table_rows_max).max().unwrap_or(0),
    }
}
