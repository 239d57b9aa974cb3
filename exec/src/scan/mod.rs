//! The scan node.
//!
//! When it runs, it takes a snapshot and prunes its files (`run`), shares the rest among its
//! partitions (`tasks`), brings their columns into memory (`open`), and filters them (`cursor`).
//! Amid other scans of the table, it may leave its tasks to a shared pass (`findings`).
//! An aggregating table's deltas are merged on the way (`keyed`).

mod batches;
mod candidates;
mod cold;
mod cracking;
mod crew;
mod cursor;
mod findings;
mod indexes;
mod keyed;
mod metrics;
mod open;
mod portion;
mod run;
mod shard;
mod spec;
mod survey;
mod tasks;
mod together;

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use fulmar_catalog::{Table, Version};
use futures::stream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use tokio::sync::OnceCell;

use self::batches::Output;
pub(crate) use self::crew::Batches;
pub use self::crew::Crew;
pub(crate) use self::cursor::{Cursor, WINDOW_ROWS};
pub(crate) use self::findings::{Finding, Findings, OPEN_AHEAD};
use self::keyed::Reading;
pub(crate) use self::open::{Held, Opened};
pub use self::portion::Portion;
pub(crate) use self::run::Run;
pub use self::shard::{Shard, Unit};
pub use self::spec::ScanSpec;
pub use self::survey::{Lot, Survey};
pub(crate) use self::tasks::{Task, TaskId, parts};
pub use self::together::UntakenSnapshots;
use crate::filter::{Filter, has_subquery, literal, simplify};
use crate::formula::renumber;
use crate::shared::Reader;
use crate::{Segment, Settings, Storage, TableSnapshots, paced};

/// The share of rows that a predicate is assumed to keep, as DataFusion's own filter assumes.
const SELECTIVITY: f64 = 0.2;

/// A snapshot that the first scan to run takes, and the others that share it then read too.
#[derive(Clone, Debug, Default)]
pub struct SharedSnapshot(
    Arc<OnceLock<Arc<dyn TableSnapshots>>>,
    /// For the scans that name their version.
    Vec<Arc<dyn TableSnapshots>>,
);

impl SharedSnapshot {
    pub fn of(snapshot: Arc<dyn TableSnapshots>) -> Self {
        Self(Arc::new(snapshot.into()), Vec::new())
    }

    #[must_use]
    pub fn with_earlier(self, earlier: Vec<Arc<dyn TableSnapshots>>) -> Self {
        Self(self.0, earlier)
    }

    fn earlier(&self, version: Version) -> Option<Arc<dyn TableSnapshots>> {
        self.1.iter().find(|snapshot| snapshot.version() == version).cloned()
    }
}

/// What a scan that is kept needs in order to run once.
pub struct Binding<'a> {
    pub parameters: &'a [ScalarValue],
    pub snapshot: SharedSnapshot,
    pub crew: Crew,
}

/// Reads one table.
#[derive(Clone, Debug)]
pub struct ScanExec {
    storage: Arc<Storage>,
    spec: Arc<ScanSpec>,
    table_schema: SchemaRef,
    /// From operators above, over the table's whole schema. It need not be applied.
    dynamic: Option<PhysicalExprRef>,
    /// From a look-up join. It need not be applied either.
    keys: Arc<OnceLock<Filter>>,
    snapshot: SharedSnapshot,
    crew: Crew,
    properties: Arc<PlanProperties>,
    run: Arc<OnceCell<Arc<Run>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// Plans a scan of the `projection` columns of the rows that `predicate` keeps, in at most
    /// `partitions`. Both refer to the table's whole schema.
    pub fn plan(
        storage: Arc<Storage>,
        table: &Table,
        projection: Vec<usize>,
        predicate: Option<PhysicalExprRef>,
        limit: Option<usize>,
        partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = storage.snapshots.current();
        let segments = snapshot.segments(table.id).into_iter().flatten();
        let estimated_rows: u64 = segments.map(|segment| Segment::live_rows(&segment)).sum();
        // Each file may have to be fetched, which is worth overlapping however small it is.
        let useful = table.files.size().max((estimated_rows / tasks::SLICE_ROWS_MIN) as usize);
        // One with parameters is simplified when they have values.
        let schema = table.definition.schema();
        let is_whole = |predicate: &PhysicalExprRef| {
            collect_columns(predicate).iter().all(|column| column.index() < schema.fields().len())
        };
        let predicate = match predicate {
            Some(predicate) if is_whole(&predicate) => Some(simplify(&predicate, &schema, &[])?),
            other => other,
        };
        let spec = ScanSpec {
            table: table.id,
            portion: Portion::Whole,
            name: table.name.clone(),
            definition: table.definition.clone(),
            projection,
            predicate,
            limit,
            partitions: partitions.min(useful).max(1),
            estimated_rows,
            shard: Shard::Whole,
            version: None,
            prune: false,
            use_indexes: false,
            allows_deltas: false,
        };
        Ok(Arc::new(Self::new(storage, spec)))
    }

    pub fn new(storage: Arc<Storage>, spec: ScanSpec) -> Self {
        let fields = spec.projection.iter().map(|&at| spec.definition.columns[at].field.clone());
        let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(spec.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            storage,
            table_schema: spec.definition.schema(),
            spec: Arc::new(spec),
            dynamic: None,
            keys: Arc::default(),
            snapshot: SharedSnapshot::default(),
            crew: Crew::default(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            run: Arc::default(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub fn spec(&self) -> &ScanSpec {
        &self.spec
    }

    /// A scan like this one, of the same snapshot, with its spec changed.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut ScanSpec)) -> Self {
        let mut spec = ScanSpec::clone(&self.spec);
        change(&mut spec);
        let (dynamic, snapshot) = (self.dynamic.clone(), self.snapshot.clone());
        Self { dynamic, snapshot, ..Self::new(self.storage.clone(), spec) }
    }

    /// This scan, reading the snapshot that other scans of its database read.
    #[must_use]
    pub fn sharing(&self, snapshot: SharedSnapshot) -> Self {
        Self { snapshot, ..self.fresh() }
    }

    /// Takes a join's keys, before it starts to run.
    pub(crate) fn look_up(&self, keys: Filter) {
        drop(self.keys.set(keys));
    }

    /// This scan, ready to run once.
    pub fn bind(&self, binding: &Binding) -> Result<Self> {
        let mut bound =
            Self { crew: binding.crew.clone(), ..self.sharing(binding.snapshot.clone()) };
        if let Some(predicate) =
            self.spec.predicate.as_ref().filter(|_| !binding.parameters.is_empty())
        {
            let predicate = simplify(predicate, &self.table_schema, binding.parameters)?;
            Arc::make_mut(&mut bound.spec).predicate = Some(predicate);
        }
        Ok(bound)
    }

    /// Whether its predicate is false, or it would find no segment at all. It then need not run.
    pub fn is_idle(&self, binding: &Binding) -> bool {
        if self.spec.predicate.as_ref().and_then(literal) == Some(&ScalarValue::from(false)) {
            return true;
        }
        let snapshot = binding.snapshot.0.get().filter(|_| self.spec.version.is_none());
        let snapshot =
            snapshot.filter(|it| portion::answered_by_parts(it.as_ref(), &self.spec).is_empty());
        let segments = snapshot.and_then(|it| it.portion(self.spec.table, self.spec.portion));
        segments.is_some_and(|mut segments| segments.next().is_none())
    }

    /// The version that it reads, which is fixed from now on.
    pub fn pin(&self) -> Version {
        self.spec.version.unwrap_or_else(|| self.snapshot().version())
    }

    fn snapshot(&self) -> &Arc<dyn TableSnapshots> {
        self.snapshot.0.get_or_init(|| self.storage.snapshots.current())
    }

    fn fresh(&self) -> Self {
        let (keys, run, metrics) = Default::default();
        Self { keys, run, metrics, ..self.clone() }
    }

    /// A run that leaves the scan free to run in the ordinary way after all.
    pub(crate) async fn trial(&self, settings: Settings) -> Result<Arc<Run>> {
        Run::start(self, settings).await.map(Arc::new)
    }

    /// Takes a trial, which gave this many rows, as its own run.
    pub(crate) fn adopt(&self, trial: Arc<Run>, rows: usize) {
        self.crew.count(rows);
        drop(self.run.set(trial));
    }

    /// What `work` makes of one partition's findings, as batches of `schema`.
    pub(crate) fn work_through(
        &self,
        partition: usize,
        reader: Reader,
        schema: SchemaRef,
        work: impl Fn(Findings) -> Batches + Send + Sync + 'static,
    ) -> Batches {
        let (scan, settings) =
            (self.clone(), Settings::of(reader.context.session_config().options()));
        let batches = async move {
            let start = || Run::start(&scan, settings).map_ok(Arc::new);
            let run = scan.run.get_or_try_init(start).await?.clone();
            let work = move |findings| paced(work(paced(findings).boxed())).boxed();
            let batches = crew::work_through(run, partition, schema, reader, work);
            Ok(batches.inspect_ok(move |batch| scan.crew.count(batch.num_rows())))
        };
        batches.try_flatten_stream().boxed()
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (spec, schema) = (&self.spec, self.schema());
        let columns = schema.fields().iter().map(|field| field.name()).join(", ");
        let parts = [
            Some(format!("table={}", spec.name)),
            spec.version.map(|version| format!("version={version}")),
            spec.portion.label().map(|label| format!("rows={label}")),
            Reading::of(spec).label().map(|label| format!("deltas={label}")),
            Some(format!("columns=[{columns}]")),
            spec.predicate.as_ref().map(|predicate| format!("filter={predicate}")),
            (spec.prune && spec.predicate.is_some()).then(|| "pruning=zone maps".into()),
            spec.use_indexes.then(|| "index=inverted".into()),
            self.dynamic.as_ref().map(|dynamic| format!("dynamic_filter={dynamic}")),
            spec.limit.map(|limit| format!("limit={limit}")),
            Some(format!("partitions={}", spec.partitions)),
        ];
        let mut parts = parts.into_iter().flatten();
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", parts.join("\n")),
            _ => write!(f, "ScanExec: {}", parts.join(", ")),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.spec.predicate.iter().chain(&self.dynamic).apply_until_stop(visit)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        options: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let wanted = self.spec.limit.is_none() && Settings::of(options).dynamic_filters;
        let filters = offered.parent_filters.iter().map(|offer| &offer.filter);
        let filters = filters.filter(|filter| {
            wanted
                && match phase {
                    FilterPushdownPhase::Pre => has_subquery(filter),
                    FilterPushdownPhase::Post => {
                        filter.downcast_ref::<DynamicFilterPhysicalExpr>().is_some()
                    }
                }
        });
        let in_table =
            |filter: &PhysicalExprRef| renumber(filter, |at| self.spec.projection.get(at).copied());
        let filters: Vec<_> = filters.map(in_table).try_collect()?;
        // The operators still check each row, since only part of a filter may be applied.
        let mut answer = FilterPushdownPropagation::all_unsupported(offered);
        if !filters.is_empty() {
            let dynamic = conjunction_opt(self.dynamic.clone().into_iter().chain(filters));
            answer.updated_node = Some(Arc::new(Self { dynamic, ..self.fresh() }) as _);
        }
        Ok(answer)
    }

    /// The snapshot stays, so that each round of a recursive query sees the same rows. A dynamic
    /// filter goes, since it holds what the last round found.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { dynamic: None, ..self.fresh() }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (schema, batch_rows) = (self.schema(), context.session_config().batch_size());
        let rows_left = self.spec.limit.unwrap_or(usize::MAX);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let reader = Reader { aggregation: None, context };
        let batches = self.work_through(partition, reader, self.schema(), move |findings| {
            let (schema, metrics) = (schema.clone(), metrics.clone());
            let output = Output { findings, current: None, schema, batch_rows, rows_left, metrics };
            stream::try_unfold(output, Output::next).boxed()
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.metrics.clone_inner();
        self.run.get().inspect(|run| run.report(&mut metrics));
        Some(metrics)
    }

    /// Never exact, or DataFusion would answer from them and not from the snapshot.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let (spec, schema) = (&self.spec, self.schema());
        let kept = if spec.predicate.is_some() { SELECTIVITY } else { 1.0 };
        let shares = args.partition().map_or(1, |_| spec.partitions);
        let rows = (spec.estimated_rows as f64 * kept / shares as f64).ceil() as usize;
        let rows = rows.min(spec.limit.unwrap_or(usize::MAX));
        let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
        let row_bytes: usize = widths.map(|width| width.unwrap_or(32)).sum();
        let statistics = Statistics::new_unknown(&schema)
            .with_num_rows(Precision::Inexact(rows))
            .with_total_byte_size(Precision::Inexact(rows.saturating_mul(row_bytes)));
        Ok(Arc::new(statistics))
    }
}
