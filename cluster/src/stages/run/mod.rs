//! Runs a marked plan, one stage after another.
//!
//! The rows that a stage leaves on a worker are lost with it. Then all the stages run again, on the
//! same snapshot. That is safe because the last one gives out nothing until it has ended.

mod buckets;
mod exchange;
mod fetch;
mod keep;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{PlanProperties, execute_stream};
use fulmar_exec::{Lot, Shard, Unit};
use futures::future::{BoxFuture, try_join_all};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

pub(crate) use self::buckets::Buckets;
use self::exchange::Lease;
pub(crate) use self::exchange::{Exchange, LeaseId};
pub(crate) use self::fetch::Fetch;
pub(crate) use self::keep::{Keep, Receipt};
use super::step::unordered;
use super::steps::{Held, Shuffle, Strategy};
use super::{Batches, Route, Step, rebuilt};
use crate::fan_out::{Tally, run_fragment};
use crate::{Plan, Spread};

/// After so many, the coordinator does all the work itself.
const ATTEMPTS_MAX: usize = 3;

/// Has the workers run its input.
#[derive(Clone, Debug)]
pub(super) struct Stages {
    spread: Spread,
    tally: Arc<Tally>,
}

impl Step for Stages {
    const NAME: &'static str = "StagesExec";

    fn describe(&self) -> String {
        format!("workers={}", self.spread.workers())
    }

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        unordered(inputs[0].schema(), 1)
    }

    fn run(&self, inputs: &[Plan], _: usize, task: Arc<TaskContext>) -> Result<Batches> {
        Ok(self.clone().answer(inputs[0].clone(), task).try_flatten_stream().boxed())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = MetricsSet::new();
        self.tally.report(&mut metrics);
        Some(metrics)
    }
}

impl Stages {
    pub fn new(spread: &Spread) -> Self {
        Self { spread: spread.clone(), tally: Arc::default() }
    }

    /// How much each call gives, when a plan of one stage reads only these units.
    pub async fn measure(&self, plan: &Plan, lots: Vec<Lot>) -> Result<Vec<Receipt>> {
        let attempt = self.attempt();
        let fragment = attempt.lower(plan.clone()).await?;
        attempt.keep(fragment, Route::evenly(0), Some(lots)).await
    }

    fn attempt(&self) -> Attempt {
        Attempt { stages: self.clone(), lease: self.spread.coordinator.worker.exchange().lease() }
    }

    async fn answer(self, plan: Plan, task: Arc<TaskContext>) -> Result<Batches> {
        for _ in 0..ATTEMPTS_MAX {
            let attempt = self.attempt();
            match attempt.answer(plan.clone(), task.clone()).await {
                Err(error) if attempt.lease.is_broken() => {
                    tracing::info!(%error, "the stages of a query run again");
                    self.tally.add("reruns", 1);
                }
                outcome => return outcome,
            }
        }
        self.tally.add("kept_local", 1);
        let host = self.spread.coordinator.worker.host();
        let plan = host.guard(reset_plan_states(plan)?, &task)?;
        Ok(execute_stream(plan, task)?.boxed())
    }
}

struct Attempt {
    stages: Stages,
    lease: Lease,
}

impl Attempt {
    async fn answer(&self, plan: Plan, task: Arc<TaskContext>) -> Result<Batches> {
        let fragment = self.lower(plan).await?;
        let batches = self.start(&fragment, None)?;
        if !fragment.exists(|node| Ok(Fetch::of(node).is_some()))? {
            return Ok(batches);
        }
        let schema = fragment.schema();
        let (mut whole, _) = keep::divide(batches, schema.clone(), Route::evenly(1), task).await?;
        whole.swap_remove(0).batches(schema)
    }

    /// Runs the earlier stages, and gives what is left for the last.
    fn lower(&self, plan: Plan) -> BoxFuture<'_, Result<Plan>> {
        Box::pin(async move {
            if let Some(held) = Held::of(&plan) {
                let partitions = std::slice::from_ref(&held.batches);
                let rows: Plan = MemorySourceConfig::try_new_exec(partitions, plan.schema(), None)?;
                return Ok(rows);
            }
            let mut inputs = Vec::new();
            for input in plan.children() {
                inputs.push(self.lower(input.clone()));
            }
            let mut inputs = try_join_all(inputs).await?;
            if Strategy::of(&plan).is_some() {
                return Ok(inputs.swap_remove(0));
            }
            let Some(Shuffle { route, .. }) = Shuffle::of(&plan) else {
                return rebuilt(&plan, inputs);
            };
            let mut receipts = self.keep(inputs.swap_remove(0), route.clone(), None).await?;
            receipts.retain(|receipt| receipt.size.rows > 0);
            let rows: u64 = receipts.iter().map(|receipt| receipt.size.rows).sum();
            self.stages.tally.add("rows_shuffled", rows as usize);
            let fetch = Fetch {
                lease: self.lease.id.number,
                receipts: receipts.into(),
                schema: plan.schema(),
                parts: route.parts,
                partitions: self.stages.spread.partitions(),
                bound: None,
            };
            Ok(fetch.over(Vec::new()))
        })
    }

    async fn keep(
        &self,
        fragment: Plan,
        route: Route,
        lots: Option<Vec<Lot>>,
    ) -> Result<Vec<Receipt>> {
        let keep = Keep { route, lease: self.lease.id.clone(), exchange: None };
        let batches: Vec<_> = self.start(&keep.over(vec![fragment]), lots)?.try_collect().await?;
        Ok(batches.iter().flat_map(Receipt::all_in).collect())
    }

    fn start(&self, fragment: &Plan, lots: Option<Vec<Lot>>) -> Result<Batches> {
        let Stages { spread, tally } = &self.stages;
        // Planning has tried the steps only one by one.
        if !spread.can_send(fragment) {
            self.lease.mark_broken();
            return exec_err!("a stage cannot be sent to other nodes");
        }
        tally.add("stages", 1);
        run_fragment(fragment, lots.or(parts_as_lots(fragment)?), spread, tally)
    }
}

/// `None` if the fragment is divided by the units of its scan instead.
fn parts_as_lots(fragment: &Plan) -> Result<Option<Vec<Lot>>> {
    let (mut count, mut rows, mut table, mut lease) = (0_usize, 0_u64, None, 0_u64);
    fragment.apply(|node| {
        if let Some(fetch) = Fetch::of(node) {
            (count, lease) = (fetch.parts, fetch.lease);
            rows += fetch.receipts.iter().map(|receipt| receipt.size.rows).sum::<u64>();
        } else if let Some(buckets) = Buckets::of(node) {
            count = buckets.route.parts;
            rows += buckets.rows;
            table.get_or_insert(buckets.table);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    // A table's buckets go to the same nodes each time, which then have them cached.
    let first_key = table.map_or(lease, |table: u64| table << 32);
    let lots = (0..count).map(|index| Lot {
        unit: Unit::Keys { index, count },
        rows: rows.div_ceil(count as u64),
        key: first_key.wrapping_add(index as u64),
        file: None,
    });
    Ok((count > 0).then(|| lots.collect()))
}

/// Fits a fragment that has arrived on a worker to one call. Also says whether the shard named parts
/// of a stage, and so is not for the fragment's scan.
pub(crate) fn bind(
    fragment: &Plan,
    shard: &Shard,
    exchange: &Arc<Exchange>,
) -> Result<(Plan, bool)> {
    let parts: Arc<[usize]> = shard.key_ranges().map(|(index, _)| index).collect();
    let mut has_parts = false;
    let bound = fragment.clone().transform_up(|node| {
        let inputs = || Vec::from_iter(node.children().into_iter().cloned());
        let bound = if let Some(keep) = Keep::of(&node) {
            Keep { exchange: Some(exchange.clone()), ..keep.clone() }.over(inputs())
        } else if let Some(fetch) = Fetch::of(&node) {
            has_parts = true;
            let bound = Some((exchange.clone(), parts.clone()));
            Fetch { bound, ..fetch.clone() }.over(inputs())
        } else if let Some(buckets) = Buckets::of(&node) {
            has_parts = true;
            buckets.of_parts(&parts, node.children()[0].clone())?
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(bound))
    })?;
    Ok((bound.data, has_parts))
}
