//! One execution of a scan: its snapshot, what pruning left of it, and what its partitions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::physical_plan::metrics::MetricsSet;
use fulmar_catalog::{DataFile, TableId};

use super::cold::EarlyFilters;
use super::keyed::{Keyed, Reading, Split};
use super::metrics::ScanMetrics;
use super::shard::files_at_hand;
use super::tasks::{self, Task, TaskId};
use super::{Crew, ScanExec, ScanSpec, portion};
use crate::cache::RunId;
use crate::filter::{Connective, DynamicFilter, Filter, parse};
use crate::{Segment, Settings, Storage, TableSnapshots, pruning};

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) storage: Arc<Storage>,
    pub(crate) spec: Arc<ScanSpec>,
    pub(crate) settings: Settings,
    pub(crate) crew: Crew,
    pub(super) filter: Filter,
    pub(crate) dynamic: Option<DynamicFilter>,
    pub(crate) zone_maps: bool,
    pub(super) use_indexes: bool,
    /// Where the column of rows' addresses stands, if the table has been given one.
    pub(crate) address_position: Option<usize>,
    /// For each partition.
    pub(super) tasks: Vec<Vec<Task>>,
    /// Whether opening some task means waiting for a bucket.
    pub(super) reads_bucket: bool,
    /// More tasks, for an aggregating table. In each partition they follow the others.
    pub(super) keyed: Keyed,
    /// For each partition, up to which task posting lists have been asked for, if it uses indexes.
    pub(super) postings_expected: Vec<AtomicUsize>,
    /// In all the files that it reads.
    pub(super) file_rows: u64,
    /// The same, and in the memtable.
    pub(crate) table_rows: u64,
    /// How many more chunks it may index.
    pub(super) cracks_left: AtomicU64,
    /// How many scans it reads for. More than one if it was made for a shared pass.
    pub(super) serves: usize,
    pub(crate) has_boarded: AtomicBool,
    pub(super) early_filters: EarlyFilters,
    pub(crate) metrics: ScanMetrics,
}

impl Run {
    pub(super) async fn start(scan: &ScanExec, settings: Settings) -> Result<Self> {
        let snapshot = match scan.spec.version {
            Some(version) => match scan.snapshot.earlier(version) {
                Some(held) => held,
                None => {
                    let newest = scan.storage.snapshots.current();
                    match files_at_hand(&scan.spec, newest.as_ref()) {
                        Some(_) => newest,
                        None => scan.storage.snapshots.at(version).await?,
                    }
                }
            },
            None => scan.snapshot().clone(),
        };
        let mut run = Self::for_snapshot(scan, settings, snapshot.as_ref())?;
        let (spec, reading) = (&scan.spec, Reading::of(&scan.spec));
        if reading != Reading::Stored
            && let Some(found) = run.look_up(segments_of(snapshot.as_ref(), spec)?, reading)?
        {
            run.keyed = found;
            return Ok(run);
        }
        let split = (reading == Reading::Merged).then(|| Split::of(&run.filter, &spec.definition));
        let filter = split.as_ref().map_or(&run.filter, |split| &split.on_keys);
        let (mut segments, mut trusts_zones) = run.select(snapshot.as_ref(), filter)?;
        let unread = portion::answered_by_parts(snapshot.as_ref(), spec);
        if !unread.is_empty() {
            let check = portion::check_unchanged(&scan.storage, spec, filter, unread);
            trusts_zones |= Box::pin(check).await?;
        }
        if trusts_zones {
            run.check_registered(snapshot.as_ref())?;
        }
        if run.address_position.is_some() {
            segments.iter().try_for_each(|(_, segment)| check_addressable(segment))?;
        }
        if let Some(split) = split {
            (segments, run.keyed) = run.plan_merge(segments, split);
        }
        run.assign(segments);
        Ok(run)
    }

    /// The scan's own run, with its filters, before it has tasks.
    pub(super) fn for_snapshot(
        scan: &ScanExec,
        settings: Settings,
        snapshot: &dyn TableSnapshots,
    ) -> Result<Self> {
        let spec = scan.spec.clone();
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
        let mut run = Self::new(scan.storage.clone(), spec, settings, scan.crew.clone(), filter);
        run.dynamic = scan.dynamic.clone().map(|expr| DynamicFilter::new(expr, schema));
        run.metrics.lookups.add(scan.keys.get().is_some().into());
        Ok(run)
    }

    /// The shard's segments that `filter` leaves, each with its position, and whether it has ruled
    /// out a registered file.
    pub(super) fn select(
        &self,
        snapshot: &dyn TableSnapshots,
        filter: &Filter,
    ) -> Result<(Vec<(usize, Segment)>, bool)> {
        let (spec, mut trusts_zones) = (&self.spec, false);
        let merges = Reading::of(spec) == Reading::Merged;
        let segments: Box<dyn Iterator<Item = Segment>> = match files_at_hand(spec, snapshot) {
            Some(files) => Box::new(files.into_iter()),
            None => segments_of(snapshot, spec)?,
        };
        let segments = segments.enumerate().filter(|(_, it)| merges || spec.shard.has(it));
        let segments = segments.filter(|(_, segment)| {
            let is_wanted = self.wants(segment, filter);
            trusts_zones |= !is_wanted && matches!(segment, Segment::File(it) if !it.is_owned());
            is_wanted
        });
        let segments = segments.collect();
        Ok((segments, trusts_zones))
    }

    /// Fails, sooner or later, if a registered file whose zones are trusted has changed.
    pub(super) fn check_registered(&self, snapshot: &dyn TableSnapshots) -> Result<()> {
        let table = self.spec.table;
        // Files that are queried without a table have no id for it, and have just been listed.
        if table == TableId::default() {
            return Ok(());
        }
        self.storage.files.check_now_and_then(table, || registered_files(snapshot, table))
    }

    /// A run that has no tasks yet.
    pub(super) fn new(
        storage: Arc<Storage>,
        spec: Arc<ScanSpec>,
        settings: Settings,
        crew: Crew,
        filter: Filter,
    ) -> Self {
        Self {
            id: RunId::next(),
            zone_maps: spec.prune && settings.zone_maps,
            // Files that are queried without a table have no cache, and no place for an index.
            use_indexes: spec.use_indexes && storage.cache.capacity_bytes() > 0,
            address_position: spec.address_position(),
            storage,
            spec,
            settings,
            crew,
            filter,
            dynamic: None,
            tasks: Vec::new(),
            reads_bucket: false,
            keyed: Keyed::Nothing,
            postings_expected: Vec::new(),
            file_rows: 0,
            table_rows: 0,
            cracks_left: AtomicU64::new(0),
            serves: 1,
            has_boarded: AtomicBool::new(false),
            early_filters: EarlyFilters::default(),
            metrics: ScanMetrics::default(),
        }
    }

    /// Whether a segment could have a row that `filter` keeps.
    pub(super) fn wants(&self, segment: &Segment, filter: &Filter) -> bool {
        let Segment::File(file) = segment else { return true };
        let is_wanted = file.live_rows() > 0
            && (!self.zone_maps || pruning::may_match(filter, &self.spec.definition, file));
        if !is_wanted {
            self.metrics.files_pruned.add(1);
        }
        is_wanted
    }

    /// Shares segments among the partitions. Each comes with its position in the table.
    pub(super) fn assign(&mut self, segments: Vec<(usize, Segment)>) {
        let files = segments.iter().filter(|(_, segment)| matches!(segment, Segment::File(_)));
        self.metrics.files_scanned.add(files.clone().count());
        self.file_rows = files.map(|(_, file)| file.rows()).sum();
        self.reads_bucket = segments.iter().any(|(_, segment)| match segment {
            Segment::File(file) => self.storage.files.is_remote(file),
            Segment::Memory(_) => false,
        });
        self.table_rows = segments.iter().map(|(_, segment)| segment.rows()).sum();
        self.cracks_left = (self.file_rows / self.settings.rows_per_crack.max(1)).into();
        let share_rows = self.spec.shard.share_rows();
        self.file_rows = self.file_rows.max(share_rows);
        self.table_rows = self.table_rows.max(share_rows);
        // Each slice of a file is opened anew, which a query that is likely to be short would notice.
        let helpers = if self.crew.eager { self.crew.helpers } else { 0 };
        self.tasks = tasks::divide(segments, &self.spec.shard, self.spec.partitions, helpers);
        if self.use_indexes {
            self.postings_expected.resize_with(self.tasks.len(), AtomicUsize::default);
        }
    }

    pub(crate) fn merges_deltas(&self) -> bool {
        self.keyed.task_count() > 0
    }

    pub(crate) fn task(&self, at: TaskId) -> &Task {
        &self.tasks[at.partition][at.index]
    }

    /// The task with this number among those of all the partitions.
    pub(super) fn task_numbered(&self, mut index: usize) -> Option<TaskId> {
        for (partition, tasks) in self.tasks.iter().enumerate() {
            if index < tasks.len() {
                return Some(TaskId { partition, index });
            }
            index -= tasks.len();
        }
        None
    }

    /// How many tasks a partition has.
    pub(super) fn tasks_of(&self, partition: usize) -> usize {
        let keyed = (partition..self.keyed.task_count()).step_by(self.spec.partitions).len();
        self.tasks.get(partition).map_or(0, Vec::len) + keyed
    }

    /// Of all the partitions.
    pub(crate) fn task_count(&self) -> usize {
        self.tasks.iter().map(Vec::len).sum::<usize>() + self.keyed.task_count()
    }

    pub(super) fn report(&self, metrics: &mut MetricsSet) {
        self.metrics.report(metrics);
        self.keyed.report(metrics);
    }
}

fn segments_of<'a>(
    snapshot: &'a dyn TableSnapshots,
    spec: &ScanSpec,
) -> Result<Box<dyn Iterator<Item = Segment> + 'a>> {
    let segments = match Reading::of(spec) {
        Reading::Stored => snapshot.portion(spec.table, spec.portion),
        Reading::Deltas | Reading::Merged => snapshot.combined_segments(spec.table),
    };
    segments.ok_or_else(|| {
        exec_datafusion_err!("the table `{}` was dropped before the query ran", spec.name)
    })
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
