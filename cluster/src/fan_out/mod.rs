//! Runs a scan, and the steps above it, on the cluster.
//!
//! The *fragment* (`leaves`) is sent to the workers, if it would mean the same there (`fidelity`).
//! The scan is pruned here and cut into units. A schedule says which worker reads which, and the
//! `driver` carries that out, as short calls (`caller`). A call's rows are held (`parcel`) until it
//! has ended and the schedule has accepted them, so a call can be lost, raced or cancelled at any
//! time, and each row still comes once.

mod caller;
mod driver;
mod fidelity;
mod fragment;
mod leaves;
mod parcel;
mod stage;
mod tally;
mod wire;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    PlanProperties, StatisticsArgs,
};
use fulmar_exec::paced;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::caller::Caller;
use self::driver::Driver;
pub(crate) use self::fragment::{Fragment, divided_scan};
pub(crate) use self::leaves::takes_any_rows;
pub(crate) use self::parcel::{Parcel, decoded};
pub(crate) use self::stage::run_fragment;
pub(crate) use self::tally::Tally;
pub(crate) use self::wire::{Call, Reply, replies, without_unused_bytes};
use crate::{Plan, Spread};

/// How many calls' rows may wait for the reader.
const PARCELS_AHEAD: usize = 2;

/// Gives the rows of its child, in any order and in any of its partitions.
#[derive(Debug)]
pub struct FanOutExec {
    fragment: Plan,
    spread: Spread,
    properties: Arc<PlanProperties>,
    /// For each partition that has yet to start.
    rounds: Mutex<Vec<Option<Arc<Round>>>>,
    tally: Arc<Tally>,
    metrics: ExecutionPlanMetricsSet,
}

/// One run of all the partitions. It holds `None` if the fragment is to run here after all.
type Round = OnceLock<Result<Option<Feed>, Arc<DataFusionError>>>;

/// Dropping it cancels the calls.
#[derive(Debug)]
struct Feed(tokio::sync::Mutex<Inbox>);

#[derive(Debug)]
struct Inbox {
    parcels: mpsc::Receiver<Parcel>,
    driver: Option<SpawnedTask<Result<()>>>,
    failure: Option<Arc<DataFusionError>>,
}

impl FanOutExec {
    /// `None` if the fragment cannot be sent. Its last leaf is the scan that is divided, and must
    /// have its snapshot.
    pub fn try_new(fragment: Plan, spread: &Spread) -> Option<Self> {
        divided_scan(&fragment).filter(|scan| spread.coordinator.can_divide(scan))?;
        spread.can_send(&fragment).then(|| Self::new(fragment, spread.clone()))
    }

    fn new(fragment: Plan, spread: Spread) -> Self {
        let mut equivalences = fragment.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        let properties = Arc::new(PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(fragment.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        let (rounds, tally, metrics) = Default::default();
        Self { fragment, spread, properties, rounds, tally, metrics }
    }

    /// A partition that is run a second time begins a new round.
    fn round_of(&self, partition: usize) -> Arc<Round> {
        let mut rounds = self.rounds.lock();
        rounds.get_mut(partition).and_then(Option::take).unwrap_or_else(|| {
            let (round, count) = (Arc::default(), self.properties.partitioning.partition_count());
            *rounds = (0..count).map(|at| (at != partition).then(|| Arc::clone(&round))).collect();
            round
        })
    }
}

impl Feed {
    /// By now a join's keys are known, and may have left too little to spread.
    fn start(fragment: &Plan, spread: &Spread, tally: &Arc<Tally>) -> Result<Option<Self>> {
        let scan = divided_scan(fragment).ok_or_else(|| internal_datafusion_err!("no scan"))?;
        let survey = scan.survey(&spread.settings)?;
        if !spread.is_forced() && survey.likely_rows() <= spread.settings.small_query_rows {
            tally.add("kept_local", 1);
            return Ok(None);
        }
        let caller = Caller::new(fragment, scan.held_snapshot(), spread, tally)?;
        Ok(Some(Self::of(Driver::new(caller, survey))))
    }

    fn of(driver: Driver) -> Self {
        let (sender, parcels) = mpsc::channel(PARCELS_AHEAD);
        let driver = Some(SpawnedTask::spawn(driver.run(sender)));
        Self(Inbox { parcels, driver, failure: None }.into())
    }

    /// Every partition hears of a failure.
    async fn next(&self) -> Result<Option<Parcel>> {
        let mut inbox = self.0.lock().await;
        if let Some(parcel) = inbox.parcels.recv().await {
            return Ok(Some(parcel));
        }
        if let Some(driver) = &mut inbox.driver {
            let ended = driver.await.map_err(|it| DataFusionError::ExecutionJoin(Box::new(it)));
            (inbox.driver, inbox.failure) = (None, ended.flatten().err().map(Arc::new));
        }
        inbox.failure.clone().map_or(Ok(None), |error| Err(DataFusionError::Shared(error)))
    }
}

impl DisplayAs for FanOutExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            write!(f, "FanOutExec: ")?;
        }
        match self.spread.is_forced() {
            true => write!(f, "reason=fulmar.distribute is always"),
            false => write!(f, "reason=over {} rows", self.spread.settings.small_query_rows),
        }
    }
}

impl ExecutionPlan for FanOutExec {
    fn name(&self) -> &str {
        "FanOutExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.fragment]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let fragment = children.pop().ok_or_else(|| internal_datafusion_err!("no input"))?;
        Ok(Arc::new(Self::new(fragment, self.spread.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (fragment, spread, tally) =
            (self.fragment.clone(), self.spread.clone(), self.tally.clone());
        let (round, metrics) =
            (self.round_of(partition), BaselineMetrics::new(&self.metrics, partition));
        let batches = async move {
            let start = || Feed::start(&fragment, &spread, &tally).map_err(Arc::new);
            match round.get_or_init(start) {
                Err(error) => return Err(DataFusionError::Shared(error.clone())),
                Ok(None) => return Ok(fragment.execute(partition, context)?.boxed()),
                Ok(Some(_)) => {}
            }
            let parcels = stream::try_unfold(round, |round| async move {
                let Some(Ok(Some(feed))) = round.get() else { return Ok(None) };
                let parcel = feed.next().await?;
                Result::<_>::Ok(parcel.map(|parcel| (parcel, round)))
            });
            let schema = fragment.schema();
            Ok(parcels.map(move |parcel| parcel?.batches(schema.clone())).try_flatten().boxed())
        };
        let batches = batches.try_flatten_stream().map(move |it| it.record_output(&metrics));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), paced(batches.boxed()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.metrics.clone_inner();
        self.tally.report(&mut metrics);
        Some(metrics)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }
}
