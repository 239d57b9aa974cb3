//! One execution of a scan: its snapshot, what pruning left of it, and what its partitions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use datafusion::common::{Result, exec_datafusion_err};

use super::cold::EarlyFilters;
use super::metrics::ScanMetrics;
use super::tasks::{self, Task, TaskId};
use super::{Crew, ScanExec, ScanSpec, Shard};
use crate::cache::RunId;
use crate::filter::{Connective, DynamicFilter, Filter, parse};
use crate::{Segment, Settings, Storage, pruning};

#[derive(Debug)]
pub(crate) struct Run {
    pub(super) id: RunId,
    pub(super) storage: Arc<Storage>,
    pub(super) spec: Arc<ScanSpec>,
    pub(crate) settings: Settings,
    pub(super) crew: Crew,
    pub(super) filter: Filter,
    pub(super) dynamic: Option<DynamicFilter>,
    pub(crate) zone_maps: bool,
    pub(super) use_indexes: bool,
    /// For each partition.
    pub(super) tasks: Vec<Vec<Task>>,
    /// For each partition, up to which task posting lists have been asked for.
    pub(super) postings_expected: Vec<AtomicUsize>,
    /// In all the files that it reads.
    pub(super) file_rows: u64,
    /// How many more chunks it may index.
    pub(super) cracks_left: AtomicU64,
    pub(super) early_filters: EarlyFilters,
    pub(crate) metrics: ScanMetrics,
}

impl Run {
    pub(super) async fn start(scan: &ScanExec, settings: Settings) -> Result<Self> {
        let spec = scan.spec.clone();
        let snapshot = match spec.version {
            Some(version) => scan.storage.snapshots.at(version).await?,
            None => scan.snapshot().clone(),
        };
        let schema = scan.table_schema.clone();
        let filter = spec.predicate.as_ref().map(|predicate| parse(predicate, &schema));
        let filter = filter.transpose()?.unwrap_or(Filter::EVERYTHING);
        let filter = match scan.keys.get() {
            Some(keys) => Filter::join(Connective::And, [keys.clone(), filter]),
            None => filter,
        };
        let zone_maps = spec.prune && settings.zone_maps;
        let metrics = ScanMetrics::default();
        metrics.lookups.add(scan.keys.get().is_some().into());

        let segments = snapshot.segments(spec.table).ok_or_else(|| {
            exec_datafusion_err!("the table `{}` was dropped before the query ran", spec.name)
        })?;
        let mut file_rows = 0;
        let segments = segments.filter(|segment| in_shard(segment, spec.shard)).filter(|segment| {
            let Segment::File(file) = segment else { return true };
            let wanted = !zone_maps || pruning::may_match(&filter, &spec.definition, file);
            if wanted { &metrics.files_scanned } else { &metrics.files_pruned }.add(1);
            file_rows += if wanted { file.rows } else { 0 };
            wanted
        });
        // Each slice of a file is opened anew, which a query that is likely to be short would notice.
        let helpers = if scan.crew.eager { scan.crew.helpers } else { 0 };
        let tasks = tasks::divide(segments.collect(), spec.partitions, helpers);
        Ok(Self {
            id: RunId::next(),
            early_filters: EarlyFilters::default(),
            crew: scan.crew.clone(),
            storage: scan.storage.clone(),
            dynamic: scan.dynamic.clone().map(|expr| DynamicFilter::new(expr, schema)),
            // Files that are queried without a table have no cache, and no place for an index.
            use_indexes: spec.use_indexes && scan.storage.cache.capacity_bytes() > 0,
            cracks_left: (file_rows / settings.rows_per_crack.max(1)).into(),
            postings_expected: tasks.iter().map(|_| AtomicUsize::new(0)).collect(),
            spec,
            settings,
            filter,
            zone_maps,
            tasks,
            file_rows,
            metrics,
        })
    }

    pub(super) fn task(&self, at: TaskId) -> &Task {
        &self.tasks[at.partition][at.index]
    }

    /// Of all the partitions.
    pub(crate) fn task_count(&self) -> usize {
        self.tasks.iter().map(Vec::len).sum()
    }
}

fn in_shard(segment: &Segment, shard: Shard) -> bool {
    match segment {
        // The low bits of an id are random.
        Segment::File(file) => file.id.0 as usize % shard.count == shard.index,
        // Processes hold the same rows in different runs, so a memtable cannot be shared out.
        Segment::Memory(_) => shard.index == 0,
    }
}
