//! The database at one version, and the step from one version to a later one.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use fulmar_catalog::{
    Catalog, CatalogError, Change, DataFile, Definition, FileId, LoggedRow, Receipts, Table,
    TableId, Version,
};
use fulmar_exec::{MemorySegment, Portion, Segment, TableSnapshots};
use rpds::RedBlackTreeMapSync as Map;

use crate::claims::StepKeys;
use crate::deletions::Deletions;
use crate::memtable::Run;
use crate::record::StoredTime;
use crate::{Memtable, Result, StoreError, Transaction, Unchanged};

/// The catalog and the memtables at one version. It never changes.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub version: Version,
    pub catalog: Catalog,
    /// The catalog has been the same since this version, but for [`Change::is_quiet`] changes.
    pub catalog_version: Version,
    /// The latest time in the log so far. A rewound snapshot keeps that of its source.
    pub(crate) committed_at: StoredTime,
    /// No row has been deleted after this version.
    pub deleted_at: Version,
    /// They move with every keyed write, so they are no part of the catalog.
    pub receipts: Receipts,
    /// None is empty.
    memtables: Map<TableId, Memtable>,
    memtable_bytes: usize,
    /// The rows of a [`crate::Draft`], which only its own snapshot has.
    pub(crate) uncommitted: Map<TableId, Memtable>,
    last_writes: LastWrites,
}

/// When each table last gained or lost rows. It is not stored.
#[derive(Clone, Debug, Default)]
struct LastWrites {
    by_table: Map<TableId, Version>,
    /// No other table has been written after this.
    of_others: Version,
}

impl Snapshot {
    /// A snapshot whose memtables are still empty.
    pub(crate) fn of(catalog: Catalog, version: Version) -> Self {
        let last_writes = LastWrites { by_table: Map::default(), of_others: version };
        Self {
            version,
            catalog,
            catalog_version: version,
            deleted_at: version,
            last_writes,
            ..Self::default()
        }
    }

    /// The table's rows that are not yet in files, from old to new.
    pub fn memtable(&self, table: TableId) -> impl Iterator<Item = &Arc<MemorySegment>> {
        self.runs(table).map(|run| &run.segment)
    }

    pub(crate) fn runs(&self, table: TableId) -> impl Iterator<Item = &Arc<Run>> {
        let memtables = self.memtables.get(&table).into_iter().chain(self.uncommitted.get(&table));
        memtables.flat_map(Memtable::runs)
    }

    /// How many rows the table has.
    pub fn live_rows(&self, table: TableId) -> u64 {
        let files = self.catalog.table(table).into_iter().flat_map(|table| table.files.values());
        let logged = self.memtable(table).map(|run| run.live_rows() as u64);
        files.map(|file| file.live_rows()).chain(logged).sum()
    }

    /// No row of the table's memtable was logged before this. `None` if it has none.
    pub fn first_logged(&self, table: TableId) -> Option<Version> {
        Some(*self.memtable_of(table)?.runs().first()?.versions.start())
    }

    /// Every table that has rows that are not yet in files.
    pub fn memtables(&self) -> impl Iterator<Item = (&Table, &Memtable)> {
        self.memtables.iter().filter_map(|(id, rows)| Some((self.catalog.table(*id)?, rows)))
    }

    /// The sum of [`Memtable::bytes`].
    pub fn memtable_bytes(&self) -> usize {
        self.memtable_bytes
    }

    pub fn memtable_of(&self, table: TableId) -> Option<&Memtable> {
        self.memtables.get(&table)
    }

    /// Edits the table's memtable, which is dropped if the table is gone.
    pub(crate) fn edit_memtable<T>(
        &mut self,
        id: TableId,
        edit: impl FnOnce(&Table, &mut Memtable) -> T,
    ) -> Option<T> {
        let mut memtable = self.memtables.get_mut(&id).map(std::mem::take).unwrap_or_default();
        self.memtable_bytes -= memtable.bytes();
        let outcome = self.catalog.table(id).map(|table| edit(table, &mut memtable));
        if outcome.is_some() && !memtable.runs().is_empty() {
            self.memtable_bytes += memtable.bytes();
            self.memtables.insert_mut(id, memtable);
        } else {
            self.memtables.remove_mut(&id);
        }
        outcome
    }

    pub(crate) fn push(&mut self, table: TableId, run: Run) {
        self.edit_memtable(table, |table, memtable| {
            if *run.versions.end() > table.flushed_through {
                memtable.push(table, run);
            }
        });
    }

    /// Takes a step that began at this snapshot's version.
    pub(crate) fn advance(&mut self, step: Step) -> Result<()> {
        (self.version, self.catalog, self.last_writes) = (step.to, step.catalog, step.last_writes);
        (self.receipts, self.committed_at) = (step.receipts, step.committed_at);
        if let Some(version) = step.catalog_version {
            self.catalog_version = version;
            self.keep_rows(|table| Version(table.flushed_through.0 + 1)..=step.to)?;
        }
        step.runs.into_iter().for_each(|(table, run)| self.push(table, run));
        self.deleted_at = step.deletions.last.unwrap_or(self.deleted_at);
        for (table, rows) in step.deletions.into_rows() {
            self.edit_memtable(table, |_, memtable| memtable.delete(&rows));
        }
        Ok(())
    }

    /// An earlier version, if only rows have come since.
    pub(crate) fn rewind(&self, version: Version) -> Result<Option<Self>> {
        if version < self.catalog_version.max(self.deleted_at) {
            return Ok(None);
        }
        let mut earlier = Self { version, ..self.clone() };
        earlier.keep_rows(|_| Version(0)..=version)?;
        Ok(Some(earlier))
    }

    fn keep_rows(&mut self, wanted: impl Fn(&Table) -> RangeInclusive<Version>) -> Result<()> {
        for id in self.memtables.clone().keys() {
            self.edit_memtable(*id, |table, rows| rows.keep(&table.definition, &wanted(table)))
                .transpose()
                .map_err(|error| StoreError::unreadable("a memtable", error))?;
        }
        Ok(())
    }
}

impl TableSnapshots for Snapshot {
    fn version(&self) -> Version {
        self.version
    }

    fn portion(
        &self,
        table: TableId,
        portion: Portion,
    ) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        self.segments_of(table, portion)
    }

    fn covered_registered_files(&self, table: TableId, view: TableId) -> Vec<Arc<DataFile>> {
        self.covered_registered(table, view)
    }

    fn definition(&self, table: TableId) -> Option<&Definition> {
        Some(&self.catalog.table(table)?.definition)
    }

    fn file(&self, table: TableId, file: FileId) -> Option<Arc<DataFile>> {
        self.catalog.table(table)?.files.get(&file).cloned()
    }

    fn segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        self.segments_with(table, |run| &run.segment)
    }

    fn combined_segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        self.segments_with(table, |run| {
            run.combined.as_ref().map_or(&run.segment, |it| &it.segment)
        })
    }
}

/// The effect of some consecutive records, checked but not yet visible.
pub(crate) struct Step {
    pub from: Version,
    pub to: Version,
    /// Set by whoever knows the groups that its records are in.
    pub committed_at: StoredTime,
    pub catalog: Catalog,
    /// The last of the records that changed the catalog.
    pub catalog_version: Option<Version>,
    pub receipts: Receipts,
    pub runs: Vec<(TableId, Run)>,
    pub keys: StepKeys,
    deletions: Deletions,
    last_writes: LastWrites,
}

impl Step {
    pub fn after(snapshot: &Snapshot) -> Self {
        let (from, catalog) = (snapshot.version, snapshot.catalog.clone());
        let last_writes = snapshot.last_writes.clone();
        Self {
            from,
            to: from,
            committed_at: snapshot.committed_at,
            catalog,
            catalog_version: None,
            receipts: snapshot.receipts.clone(),
            runs: Vec::new(),
            keys: StepKeys::default(),
            deletions: Deletions::checked_against(snapshot.memtables.clone()),
            last_writes,
        }
    }

    /// A step over records that are in the log already.
    pub fn replaying(snapshot: &Snapshot) -> Self {
        Self { deletions: Deletions::default(), ..Self::after(snapshot) }
    }

    pub fn check(&self, condition: &Unchanged) -> Result<()> {
        for (id, since) in &condition.0 {
            let table = self.catalog.table(*id).ok_or(CatalogError::TableDropped)?;
            if self.last_writes.of(*id) > *since {
                return Err(CatalogError::Overtaken(table.name.clone()).into());
            }
        }
        Ok(())
    }

    /// Takes in the next record and returns its version, or refuses it and stays as it was.
    pub fn add(&mut self, transaction: &Transaction, committed_at: SystemTime) -> Result<Version> {
        let is_unchanged = |table, since| self.last_writes.of(table) <= since;
        self.keys.check(transaction, &self.catalog, is_unchanged)?;
        let version = Version(self.to.0 + 1);
        let mut catalog = self.catalog.clone();
        transaction.changes.iter().try_for_each(|change| catalog.apply(change, version))?;
        let mut runs: Vec<(TableId, Run)> = Vec::with_capacity(transaction.rows.len());
        for (id, batch) in &transaction.rows {
            let before = runs.iter().filter(|(table, _)| table == id).map(|(_, run)| run.rows());
            let first = LoggedRow { version, ordinal: before.sum::<usize>() as u32 };
            runs.push((*id, run_of(&catalog, *id, batch, first, committed_at)?.1));
        }
        self.deletions.add(&transaction.changes, version, &catalog)?;
        self.runs.extend(runs);
        self.receipts.add(&transaction.receipts, version, committed_at);
        self.last_writes.note(transaction, version);
        self.keys.add(transaction, version, &catalog);
        if !transaction.changes.is_empty() {
            let is_quiet = transaction.changes.iter().all(Change::is_quiet)
                && catalog.retired().ptr_eq(self.catalog.retired());
            self.catalog_version = if is_quiet { self.catalog_version } else { Some(version) };
            self.catalog = catalog;
        }
        self.to = version;
        Ok(version)
    }
}

impl LastWrites {
    fn of(&self, table: TableId) -> Version {
        *self.by_table.get(&table).unwrap_or(&self.of_others)
    }

    fn note(&mut self, transaction: &Transaction, version: Version) {
        transaction.rows.iter().for_each(|(table, _)| self.by_table.insert_mut(*table, version));
        for change in &transaction.changes {
            match change {
                Change::Truncate { table }
                | Change::Delete { table, .. }
                | Change::AddFiles { table, .. }
                | Change::DropFiles { table, .. } => self.by_table.insert_mut(*table, version),
                Change::DropTable { table } => drop(self.by_table.remove_mut(table)),
                _ => {}
            }
        }
    }
}

/// The table that new rows are for, and the rows as a run.
pub(crate) fn run_of<'a>(
    catalog: &'a Catalog,
    id: TableId,
    batch: &RecordBatch,
    first: LoggedRow,
    time: SystemTime,
) -> Result<(&'a Table, Run)> {
    let table = catalog.table(id).ok_or(CatalogError::TableDropped)?;
    if table.definition.revision > 0 && !has_columns_of(table, batch) {
        return Err(CatalogError::Altered(table.name.clone()).into());
    }
    let run =
        check_fit(table, batch).and_then(|()| Run::new(&table.definition, batch, first, time));
    let run = run.map_err(|error| {
        StoreError::Invalid(format!("the rows do not fit `{}`: {error}", table.name))
    })?;
    Ok((table, run))
}

fn has_columns_of(table: &Table, batch: &RecordBatch) -> bool {
    let own = table.definition.columns.iter().map(|it| (it.field.name(), it.field.data_type()));
    own.eq(batch.schema_ref().fields().iter().map(|field| (field.name(), field.data_type())))
}

fn check_fit(table: &Table, batch: &RecordBatch) -> Result<(), ArrowError> {
    RecordBatch::try_new(table.definition.schema(), batch.columns().to_vec()).map(drop)
}
