//! The node that plans a query: which scans are worth spreading, and what it keeps between queries.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use fulmar_exec::{Distribute, LookupJoinExec, ScanExec, Settings, Storage};
use parking_lot::Mutex;

use crate::schedule::{Counts, Fleet};
use crate::stages::{Exchange, SmallAggregates};
use crate::worker::{Host, RUN_SHARD, Terms, Worker};
use crate::{Node, NodeId, Plan, Role};

/// A kept plan is dropped once its table has grown this many times.
const GROWTH_MAX: u64 = 4;

/// A look-up join's side with no more rows gives its keys to the other.
const KEYS_MAX: u64 = 65_536;

/// One for each node.
#[derive(Debug)]
pub struct Coordinator {
    pub node: Arc<Node>,
    pub fleet: Arc<Fleet>,
    pub worker: Arc<Worker>,
    pub(crate) small_aggregates: SmallAggregates,
    totals: Mutex<Totals>,
}

/// What a node has spread since it started.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub scans: u64,
    pub counts: Counts,
    /// By the node that they were sent to, for as long as it is known.
    pub requests: HashMap<NodeId, u64>,
}

/// One statement's means of running on the cluster.
#[derive(Clone, Debug)]
pub struct Spread {
    pub coordinator: Arc<Coordinator>,
    pub task: Arc<TaskContext>,
    pub settings: Settings,
    pub terms: Arc<Terms>,
}

impl Coordinator {
    /// Also has the node run shards for others.
    pub fn new(node: Arc<Node>, storage: Arc<Storage>, host: Arc<dyn Host>) -> Arc<Self> {
        let worker = Arc::new(Worker::new(storage, host, Exchange::new(&node)));
        let serving = worker.clone();
        node.serve(RUN_SHARD, Arc::new(move |request| serving.serve(request)));
        let (fleet, small_aggregates, totals) = Default::default();
        Arc::new(Self { node, fleet, worker, small_aggregates, totals })
    }

    pub fn totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    /// Whether any of a plan's scans should be spread. They must have their snapshot.
    pub fn is_large(&self, plan: &Plan, settings: &Settings) -> bool {
        let has_help = || {
            let (me, members) = (&self.node.me().id, self.node.members());
            members.iter().any(|member| member.id != *me && member.roles.has(Role::Data))
        };
        let is_large = match settings.distribute {
            Distribute::Never => false,
            Distribute::Always => self.has_scan(plan, 0),
            Distribute::Auto => {
                self.has_scan(plan, settings.small_query_rows / GROWTH_MAX)
                    && self.likely_rows(plan, settings).0 > settings.small_query_rows
            }
        };
        is_large && has_help()
    }

    /// Workers have only this database, and rows have addresses only within one process.
    pub(crate) fn can_divide(&self, scan: &ScanExec) -> bool {
        Arc::ptr_eq(scan.storage(), self.worker.storage())
            && scan.spec().address_position().is_none()
    }

    fn has_scan(&self, plan: &Plan, rows_min: u64) -> bool {
        match plan.downcast_ref::<ScanExec>() {
            Some(scan) => scan.spec().estimated_rows >= rows_min && self.can_divide(scan),
            None => plan.children().into_iter().any(|child| self.has_scan(child, rows_min)),
        }
    }

    /// The most rows that one scan goes through, and the share of its table if that is a few keys.
    fn likely_rows(&self, plan: &Plan, settings: &Settings) -> (u64, f64) {
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            // The scan itself reports an error.
            let survey = self.can_divide(scan).then(|| scan.survey(settings).ok()).flatten();
            let rows = survey.map_or(0, |survey| survey.likely_rows());
            let share = rows as f64 / scan.spec().estimated_rows.max(1) as f64;
            return (rows, if (1..=KEYS_MAX).contains(&rows) { share.min(1.0) } else { 1.0 });
        }
        let inputs = plan.children().into_iter().map(|child| self.likely_rows(child, settings));
        match inputs.collect::<Vec<_>>()[..] {
            [only] => only,
            [left, right] if plan.is::<LookupJoinExec>() => {
                ((left.0 as f64 * right.1).max(right.0 as f64 * left.1) as u64, 1.0)
            }
            ref all => (all.iter().map(|(rows, _)| *rows).max().unwrap_or(0), 1.0),
        }
    }

    pub(crate) fn count_request(&self, to: &NodeId) {
        let requests = &mut self.totals.lock().requests;
        if !requests.contains_key(to) {
            let known = self.node.roster();
            requests.retain(|id, _| known.iter().any(|node| node.member.id == *id));
        }
        *requests.entry(to.clone()).or_default() += 1;
    }

    pub(crate) fn count_scan(&self, counts: Counts) {
        let Totals { scans, counts: all, .. } = &mut *self.totals.lock();
        *scans += 1;
        all.shards += counts.shards;
        all.requests += counts.requests;
        all.stolen += counts.stolen;
        all.splits += counts.splits;
        all.hedges += counts.hedges;
        all.probes += counts.probes;
        all.retries += counts.retries;
        all.cancelled += counts.cancelled;
    }
}

impl Spread {
    /// Rewrites an optimized plan, whose scans have their snapshot, to use the cluster.
    pub async fn plan(&self, plan: Plan) -> Result<Plan> {
        let staged = self.stages(plan.clone()).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "a query's joins and aggregates stay on its coordinator");
            plan
        });
        self.leaves(staged)
    }

    pub fn is_large(&self, plan: &Plan) -> bool {
        self.coordinator.is_large(plan, &self.settings)
    }

    pub fn is_forced(&self) -> bool {
        self.settings.distribute == Distribute::Always
    }
}
