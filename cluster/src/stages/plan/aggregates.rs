//! Spares the coordinator from merging more partial aggregates than one node should.
//!
//! ```text
//! very many groups                 many workers, or large states
//!
//! Stages                           Final
//!   Final                            Stages
//!     Shuffle by the groups            PartialReduce     ┐ once for
//!       Partial                          Shuffle evenly  ┘ each level
//!                                          Partial
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::{ExecutionPlanProperties, displayable};
use fulmar_planner_rules::joins::shuffle_width;
use quick_cache::sync::Cache;

use super::Placed;
use super::shape::{by_hash, in_one_partition};
use crate::fan_out::divided_scan;
use crate::stages::run::Stages;
use crate::stages::steps::Shuffle;
use crate::stages::{Route, Size, Step};
use crate::{Plan, Spread};

const REMEMBERED_MAX: usize = 1024;
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// Aggregates whose samples were small lately, so that a dashboard does not pay for one each time.
#[derive(Debug)]
pub(crate) struct SmallAggregates(Cache<String, Instant>);

impl Default for SmallAggregates {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_MAX))
    }
}

impl Spread {
    /// `None` unless the step ends an aggregate that needs more than a fan-out.
    pub(super) async fn aggregate(
        &self,
        plan: &Plan,
        last: &AggregateExec,
        input: &Placed,
    ) -> Result<Option<Placed>> {
        if !input.is_divisible || last.limit_options().is_some() || plan.output_ordering().is_some()
        {
            return Ok(None);
        }
        let (partial, groups) = match last.mode() {
            AggregateMode::Final | AggregateMode::FinalPartitioned => {
                (input.plan.clone(), last.group_expr().clone())
            }
            AggregateMode::Single | AggregateMode::SinglePartitioned if input.is_changed => {
                let (groups, filters) = (last.group_expr(), last.filter_expr().to_vec());
                let partial: Plan = Arc::new(AggregateExec::try_new(
                    AggregateMode::Partial,
                    groups.clone(),
                    last.aggr_expr().to_vec(),
                    filters,
                    input.plan.clone(),
                    last.input_schema(),
                )?);
                if !self.can_send_step(&partial) {
                    return Ok(None);
                }
                (partial, groups.as_final())
            }
            _ => return Ok(None),
        };
        if !input.is_changed && !self.is_large(&partial) {
            return Ok(None);
        }
        let merge = Merge { last, groups, partitions: self.partitions() };
        let trial = merge.finished(partial.clone())?;
        if trial.schema().fields() != plan.schema().fields() {
            return Ok(None);
        }
        let size = self.returned(&partial, &merge.groups, input.is_changed).await;
        let (keys, settings) = (merge.groups.input_exprs(), &self.settings);
        if !keys.is_empty() && size.rows >= settings.shuffle_groups && self.can_send_step(&trial) {
            let route = Route::by_hash(keys, shuffle_width(size.rows, self.workers(), settings));
            let reason = Some(format!("groups: up to about {} are left to merge", size.rows));
            let parts = Shuffle { route, size, reason }.over(vec![partial]);
            return Ok(Some(Placed::on_workers(plan, merge.finished(parts)?)));
        }
        let mut top = partial;
        for (parts, reason) in self.levels(size) {
            let shuffle = Shuffle { route: Route::evenly(parts), size, reason: Some(reason) };
            let states = in_one_partition(shuffle.over(vec![top.clone()]));
            let level = merge.step(AggregateMode::PartialReduce, states)?;
            if self.can_send_step(&level) {
                top = level;
            }
        }
        if Arc::ptr_eq(&top, &input.plan) {
            return Ok(None);
        }
        let states = Stages::new(self).over(vec![top]);
        Ok(Some(Placed::on_coordinator(plan, merge.finished(states)?)))
    }

    /// About how much a partial aggregate gives, or nothing if that is known to be little.
    async fn returned(&self, partial: &Plan, groups: &PhysicalGroupBy, is_staged: bool) -> Size {
        let has_lists = partial.schema().fields().iter().any(|it| it.data_type().is_nested());
        if groups.is_true_no_grouping() && !has_lists {
            return Size::default();
        }
        let (groups_max, bytes_max) = (self.settings.shuffle_groups, self.settings.broadcast_bytes);
        let table = divided_scan(partial).map(|scan| scan.spec().table.0);
        let step = displayable(partial.as_ref()).one_line().to_string();
        let shape = format!("{table:?} {groups_max} {bytes_max} {step}");
        let small = &self.coordinator.small_aggregates.0;
        if small.get(&shape).is_some_and(|since| since.elapsed() < REMEMBERED_FOR) {
            return Size::default();
        }
        let estimate = self.estimate(partial, groups_max).await;
        // Without a sample there are only the rows to go by, which seldom justify a first shuffle.
        if !estimate.is_sampled && (!is_staged || groups.is_true_no_grouping()) {
            return Size::default();
        }
        let size = estimate.size;
        if size.rows < groups_max && size.bytes <= bytes_max {
            small.insert(shape, Instant::now());
        }
        size
    }

    /// The width of each intermediate level, from the lowest, and why it is there.
    fn levels(&self, size: Size) -> Vec<(usize, String)> {
        let (fan_in, mut width) = (self.settings.fan_in.max(2), self.workers());
        let mut levels = Vec::new();
        while width > fan_in {
            let reason = format!("tree: {width} nodes give states, and one merges {fan_in}");
            width = width.div_ceil(fan_in);
            levels.push((width, reason));
        }
        if levels.is_empty() && size.bytes > self.settings.broadcast_bytes {
            levels.push((width, format!("tree: the states take about {} bytes", size.bytes)));
        }
        levels
    }
}

/// Makes the steps that merge an aggregate's states.
struct Merge<'a> {
    last: &'a AggregateExec,
    groups: PhysicalGroupBy,
    partitions: usize,
}

impl Merge<'_> {
    fn step(&self, mode: AggregateMode, states: Plan) -> Result<Plan> {
        let (calls, schema) = (self.last.aggr_expr().to_vec(), self.last.input_schema());
        let (groups, filters) = (self.groups.clone(), vec![None; calls.len()]);
        Ok(Arc::new(AggregateExec::try_new(mode, groups, calls, filters, states, schema)?))
    }

    fn finished(&self, states: Plan) -> Result<Plan> {
        let keys = self.groups.input_exprs();
        if keys.is_empty() {
            return self.step(AggregateMode::Final, in_one_partition(states));
        }
        self.step(AggregateMode::FinalPartitioned, by_hash(states, keys, self.partitions)?)
    }
}
