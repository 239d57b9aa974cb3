//! When building is worth its cost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use fulmar_catalog::{Catalog, Coverage, FileId, FileState, JobKind, PartId, TableId};

use crate::upkeep::SLOW_INTERVALS;

/// A failure is tried again after at most this many intervals.
const RETRY_INTERVALS_MAX: u32 = 3600;
/// A table that grows faster than this leaves the builder a third of one core.
const BUSY_ROWS_A_SECOND: f64 = 100_000.0;
const BUSY_REST_TIMES: u32 = 2;

/// What this process has learnt by building. Losing it costs only some work.
#[derive(Debug, Default)]
pub(in crate::upkeep) struct Pacing {
    /// By view and file.
    waits: BTreeMap<(TableId, FileId), Wait>,
    /// By view. Rolling these up did not shrink them.
    barren: BTreeMap<TableId, BTreeSet<PartId>>,
    /// Each table's rows when it was last looked at.
    sizes: BTreeMap<TableId, (u64, SystemTime)>,
}

#[derive(Debug)]
struct Wait {
    deleted: u64,
    until: SystemTime,
    length: Duration,
}

impl Wait {
    fn none(file: FileState, now: SystemTime) -> Self {
        Self { deleted: file.deleted, until: now, length: Duration::ZERO }
    }

    fn double(&mut self, now: SystemTime, least: Duration, most: Duration) {
        self.length = (self.length * 2).clamp(least, most);
        self.until = now + self.length;
    }
}

impl Pacing {
    /// Each time that a file loses rows again, it must stay unchanged for twice as long.
    pub(super) fn is_due(
        &mut self,
        view: TableId,
        file: FileState,
        now: SystemTime,
        interval: Duration,
    ) -> bool {
        let wait = self.waits.entry((view, file.id)).or_insert(Wait::none(file, now));
        let longest = interval * SLOW_INTERVALS;
        if wait.deleted != file.deleted {
            if now > wait.until + longest {
                wait.length = Duration::ZERO;
            }
            wait.deleted = file.deleted;
            wait.double(now, interval, longest);
        }
        now >= wait.until
    }

    pub(super) fn note_failure(
        &mut self,
        view: TableId,
        file: FileState,
        now: SystemTime,
        interval: Duration,
    ) {
        let wait = self.waits.entry((view, file.id)).or_insert(Wait::none(file, now));
        wait.double(now, interval * SLOW_INTERVALS, interval * RETRY_INTERVALS_MAX);
    }

    pub(super) fn note_barren(&mut self, view: TableId, parts: impl IntoIterator<Item = PartId>) {
        self.barren.entry(view).or_default().extend(parts);
    }

    pub(super) fn is_barren(&self, view: TableId, part: PartId) -> bool {
        self.barren.get(&view).is_some_and(|parts| parts.contains(&part))
    }

    /// How long to rest after a step, now that the table has so many rows.
    pub(super) fn rest_after(
        &mut self,
        table: TableId,
        rows: u64,
        started: SystemTime,
        now: SystemTime,
    ) -> Duration {
        let since = |time| now.duration_since(time).unwrap_or_default();
        let is_busy = self.sizes.insert(table, (rows, now)).is_some_and(|(before, at)| {
            rows.saturating_sub(before) as f64 > BUSY_ROWS_A_SECOND * since(at).as_secs_f64()
        });
        if is_busy { since(started) * BUSY_REST_TIMES } else { Duration::ZERO }
    }

    pub(super) fn forget_what_is_gone(&mut self, catalog: &Catalog) {
        let views = catalog.materialized_views();
        let bases: BTreeMap<_, _> =
            views.filter_map(|view| Some((view.id, catalog.table(view.base)?))).collect();
        self.waits.retain(|(view, file), _| {
            bases.get(view).is_some_and(|it| it.files.contains_key(file))
        });
        self.sizes.retain(|table, _| catalog.table(*table).is_some());
        self.barren.retain(|view, parts| {
            let held = catalog.coverage(*view).into_iter().flat_map(Coverage::parts);
            *parts = held.map(|part| part.id).filter(|id| parts.contains(id)).collect();
            !parts.is_empty()
        });
    }
}

/// The files that a running job is to replace, and whose parts would be wasted. A merge carries
/// parts over only if all its inputs are covered, so where most are, the rest are worth building.
pub(super) fn about_to_go(
    catalog: &Catalog,
    table: TableId,
    coverage: &Coverage,
) -> BTreeSet<FileId> {
    let mut files = BTreeSet::new();
    for lease in catalog.leases().filter(|lease| lease.table == table) {
        let covered = lease.files.iter().copied().filter(|file| coverage.covers(*file));
        let keeps_rows = matches!(lease.kind, JobKind::Merge | JobKind::Purge | JobKind::Rearrange);
        if keeps_rows && covered.clone().count() * 2 > lease.files.len() {
            files.extend(covered);
        } else {
            files.extend(&lease.files);
        }
    }
    files
}
