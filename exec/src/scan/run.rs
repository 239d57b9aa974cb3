//! One execution of a scan: its snapshot, what pruning left of it, and what its partitions share.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;

use super::metrics::ScanMetrics;
use super::tasks::{self, Task};
use super::{ScanExec, ScanSpec, Shard};
use crate::cache::RunId;
use crate::filter::Filter;
use crate::pruning::Pruning;
use crate::{Segment, Settings, Storage};

#[derive(Debug)]
pub(crate) struct Run {
    pub(super) id: RunId,
    pub(super) storage: Arc<Storage>,
    pub(crate) spec: Arc<ScanSpec>,
    pub(crate) settings: Settings,
    pub(crate) filter: Filter,
    pub(crate) zone_maps: bool,
    pub(super) pruning: Option<Arc<Pruning>>,
    /// The columns that it reads, by position in the table, ascending.
    pub(super) positions: Vec<usize>,
    /// For each partition.
    pub(super) tasks: Vec<Vec<Task>>,
    /// In all the files that it reads.
    pub(super) file_rows: u64,
    pub(crate) metrics: ScanMetrics,
}

impl Run {
    pub(super) async fn start(scan: &ScanExec, settings: Settings) -> Result<Self> {
        let spec = scan.spec.clone();
        let snapshot = match spec.version {
            Some(version) => scan.storage.snapshots.at(version).await?,
            None => scan.snapshot().clone(),
        };
        let filter = match &spec.predicate {
            Some(predicate) => Filter::new(predicate, &spec.definition.schema())?,
            None => Filter::EVERYTHING,
        };
        let zone_maps = spec.prune && settings.zone_maps;
        let pruning = zone_maps.then(|| Pruning::new(&filter, &spec.definition)).flatten();
        let metrics = ScanMetrics::new(&scan.metrics);

        let segments = snapshot.segments(spec.table).ok_or_else(|| {
            exec_datafusion_err!("the table `{}` was dropped before the query ran", spec.name)
        })?;
        let mut file_rows = 0;
        let segments = segments.filter(|segment| in_shard(segment, spec.shard)).filter(|segment| {
            let Segment::File(file) = segment else { return true };
            let wanted = pruning.as_ref().is_none_or(|pruning| pruning.may_match_file(file));
            if wanted { &metrics.files_scanned } else { &metrics.files_pruned }.add(1);
            file_rows += if wanted { file.rows } else { 0 };
            wanted
        });
        let tasks = tasks::divide(segments.collect(), spec.partitions);
        let positions = filter.positions().into_iter().chain(spec.projection.iter().copied());
        Ok(Self {
            id: RunId::next(),
            storage: scan.storage.clone(),
            positions: positions.sorted_unstable().dedup().collect(),
            pruning: pruning.map(Arc::new),
            spec,
            settings,
            filter,
            zone_maps,
            tasks,
            file_rows,
            metrics,
        })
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
