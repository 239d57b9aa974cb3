//! One execution of a scan: its snapshot, what pruning left of it, and what its partitions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use fulmar_catalog::{DataFile, TableId};

use super::cold::EarlyFilters;
use super::metrics::ScanMetrics;
use super::tasks::{self, Task, TaskId};
use super::{Crew, ScanExec, ScanSpec, Shard, portion};
use crate::cache::RunId;
use crate::filter::{Connective, DynamicFilter, Filter, parse};
use crate::row_address::ADDRESS_ID;
use crate::{Segment, Settings, Storage, TableSnapshots, pruning};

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
    /// Where the column of rows' addresses stands, if the table has been given one.
    pub(super) address_position: Option<usize>,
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
            Some(version) => match scan.snapshot.earlier(version) {
                Some(held) => held,
                None => scan.storage.snapshots.at(version).await?,
            },
            None => scan.snapshot().clone(),
        };
        if snapshot.definition(spec.table).is_some_and(|now| !now.serves(&spec.definition)) {
            return exec_err!("`{}` was altered before the query ran; plan it again", spec.name);
        }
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

        let (mut file_rows, mut trusts_zones) = (0, false);
        let is_wanted = |(_, segment): &(usize, Segment)| {
            let Segment::File(file) = segment else { return true };
            let wanted = (!zone_maps || pruning::may_match(&filter, &spec.definition, file))
                && file.live_rows() > 0;
            if wanted { &metrics.files_scanned } else { &metrics.files_pruned }.add(1);
            file_rows += if wanted { file.rows } else { 0 };
            trusts_zones |= !wanted && !file.is_owned();
            wanted
        };
        let segments: Vec<_> = snapshot
            .portion(spec.table, spec.portion)
            .ok_or_else(|| {
                exec_datafusion_err!("the table `{}` was dropped before the query ran", spec.name)
            })?
            .enumerate()
            .filter(|(_, segment)| in_shard(segment, spec.shard))
            .filter(is_wanted)
            .collect();
        let unread = portion::answered_by_parts(snapshot.as_ref(), &spec);
        if !unread.is_empty() {
            let check = portion::check_unchanged(&scan.storage, &spec, &filter, unread);
            trusts_zones |= Box::pin(check).await?;
        }
        // Files that are queried without a table have no id for it, and have just been listed.
        if trusts_zones && spec.table != TableId::default() {
            let files = || registered_files(snapshot.as_ref(), spec.table);
            scan.storage.files.check_now_and_then(spec.table, files)?;
        }
        let address_position = spec.definition.columns.len().checked_sub(1);
        let address_position =
            address_position.filter(|&last| spec.definition.columns[last].id == ADDRESS_ID);
        if address_position.is_some() {
            segments.iter().try_for_each(|(_, segment)| check_addressable(segment))?;
        }
        // Each slice of a file is opened anew, which a query that is likely to be short would notice.
        let helpers = if scan.crew.eager { scan.crew.helpers } else { 0 };
        let tasks = tasks::divide(segments, spec.partitions, helpers);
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
            address_position,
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

fn registered_files(snapshot: &dyn TableSnapshots, table: TableId) -> Vec<Arc<DataFile>> {
    let files =
        snapshot.segments(table).into_iter().flatten().filter_map(|segment| match segment {
            Segment::File(file) if !file.is_owned() && file.live_rows() > 0 => Some(file),
            _ => None,
        });
    files.collect()
}

fn check_addressable(segment: &Segment) -> Result<()> {
    match segment {
        Segment::File(file) if file.rows > u32::MAX.into() => exec_err!(
            "rows cannot be changed in {}, which has 2^32 or more; split it into smaller files",
            file.name()
        ),
        _ => Ok(()),
    }
}
