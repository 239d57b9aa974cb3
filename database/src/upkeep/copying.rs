//! Takes a table's rows through a conversion while they are read and written.
//!
//! ```text
//! flush ─ copy ─ flush ─ copy ─ … ─┤ writes wait: flush ─ copy ─ switch ├─
//! ```
//!
//! The copies stay outside the catalog, and each round copies the files that came during the one
//! before. One record then swaps them in, with the new definition. So a failure, a cancellation and
//! a crash all leave the table as it was. The catalog refuses that record if any write was missed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fulmar_catalog::{
    CatalogError, Change, DataFile, FileId, JobChange, JobId, JobKind, Lease, RoaringBitmap,
    RowSet, Table, TableId, Version,
};
use fulmar_provider::{Conversion, FileWriter, NewFiles, Tables};
use fulmar_realtime::{Pausable, Snapshot, Unchanged};
use tokio::sync::OwnedRwLockWriteGuard;

use super::cutoff::only;
use super::job::Job;
use super::journal::{Amount, Occasion};
use super::pace::Pace;
use super::{Chores, Upkeep};
use crate::admission::Pool;
use crate::{Error, Result};

/// Files are copied together up to this many rows. The trace of so many is kept on disk.
const BATCH_ROWS: u64 = 1 << 22;

/// One statement's work. Dropping it removes the copies.
pub(crate) struct Copying<'a> {
    chores: &'a Chores,
    table: TableId,
    conversion: Arc<Conversion>,
    copies: Vec<Copied>,
    /// The files that have been copied, or that may stay.
    done: BTreeSet<FileId>,
    read: Amount,
    id: JobId,
    job: Job<'a>,
    writes: Pausable<'a>,
    /// Compaction would only make files to copy again.
    _reserved: OwnedRwLockWriteGuard<()>,
}

/// Some files of the table, and those that are to replace them.
struct Copied {
    /// As they were when their deletes were last followed.
    inputs: Vec<Arc<DataFile>>,
    outputs: NewFiles,
    /// The rows of the outputs that have been deleted from the inputs since.
    deleted: BTreeMap<FileId, RoaringBitmap>,
}

/// The record that ends the work. The table's writes wait while this lasts.
pub(crate) struct Switch {
    changes: Vec<Change>,
    seen: Version,
    _pause: Vec<OwnedRwLockWriteGuard<()>>,
}

impl Upkeep {
    /// Waits until no other statement is rewriting the table.
    pub(crate) async fn begin_copying(
        &self,
        table: TableId,
        conversion: Arc<Conversion>,
    ) -> Result<Copying<'_>> {
        let chores = &*self.chores;
        chores.store.become_leader().await?;
        let _reserved = chores.journal.reserve(table).await;
        let (writes, id, read) =
            (chores.store.pausable(table), chores.new_job_id(), Amount::default());
        let (kind, revision) = (JobKind::Alter, conversion.before.revision);
        let lease = Lease { job: id, kind, table, revision, files: Vec::new() };
        let job = chores
            .begin(lease, read, Occasion::Statement)
            .await?
            .ok_or(CatalogError::TableDropped)?;
        let (copies, done) = Default::default();
        Ok(Copying { chores, table, conversion, copies, done, read, id, job, writes, _reserved })
    }
}

impl Copying<'_> {
    /// Goes on until nothing is left but to commit. It fails with a conflict once the table has
    /// another definition, and can then be called again with a conversion from that one.
    pub async fn catch_up(&mut self, conversion: Arc<Conversion>) -> Result<Switch> {
        if !Arc::ptr_eq(&conversion, &self.conversion) && !conversion.continues(&self.conversion) {
            self.start_again();
        }
        self.conversion = conversion;
        let mut pace = Pace::default();
        loop {
            self.chores.flush(self.table).await?;
            let behind = self.pending()?.iter().map(|file| file.decoded_bytes).sum();
            let Some(bytes_max) = pace.pause_for(behind) else {
                self.copy(None).await?;
                continue;
            };
            self.follow_deletes(&self.chores.store.current()).await?;
            let pause = self.pause().await;
            self.chores.flush(self.table).await?;
            self.copy(Some(bytes_max)).await?;
            let snapshot = self.chores.store.current();
            let table = self.table_in(&snapshot)?;
            if snapshot.memtable(self.table).next().is_none()
                && self.pending_in(table).next().is_none()
            {
                self.follow_deletes(&snapshot).await?;
                let (changes, seen) = (self.switch(table, snapshot.version), snapshot.version);
                return Ok(Switch { changes, seen, _pause: pause });
            }
        }
    }

    pub async fn commit(&mut self, tables: &Tables, switch: Switch) -> Result<()> {
        let Switch { changes, seen, _pause } = switch;
        let files: Vec<_> = self.copies.iter().map(|copied| &copied.outputs).collect();
        let (conversion, unchanged) =
            (self.conversion.clone(), Unchanged(vec![(self.table, seen)]));
        let outcome =
            tables.commit_conversion(self.table, conversion, changes, &files, unchanged).await;
        Ok(outcome.map(drop).inspect_err(|_| self.start_again())?)
    }

    /// Records how it went, and gives the outcome back.
    pub async fn end(self, outcome: Result<()>) -> Result<()> {
        let written = self.written();
        for copied in self.copies {
            copied.outputs.remove_unless_committed().await;
        }
        let noted = self.job.end(outcome.clone().map(|()| written)).await;
        if outcome.is_ok() {
            super::report("ending a lease", noted.and(self.chores.end_stale_leases().await));
        }
        outcome
    }

    /// Deletes from an aggregating table pass a pause, and so are held back by their turn.
    async fn pause(&mut self) -> Vec<OwnedRwLockWriteGuard<()>> {
        let mut guards = Vec::new();
        if self.conversion.after.is_aggregating() {
            guards.push(self.chores.store.take_turn(self.table).await);
        }
        guards.push(self.writes.pause().await);
        guards
    }

    fn start_again(&mut self) {
        (self.copies, self.done, self.read) = Default::default();
    }

    fn written(&self) -> Amount {
        Amount::of(self.copies.iter().flat_map(|copied| copied.outputs.files()))
    }

    fn table_in<'s>(&self, snapshot: &'s Snapshot) -> Result<&'s Table> {
        let table = snapshot.catalog.table(self.table).ok_or(CatalogError::TableDropped)?;
        match table.definition.revision == self.conversion.before.revision {
            true => Ok(table),
            false => Err(CatalogError::Altered(table.name.clone()).into()),
        }
    }

    fn pending_in<'t>(&self, table: &'t Table) -> impl Iterator<Item = &'t Arc<DataFile>> {
        table.files.values().filter(|file| {
            file.live_rows() > 0
                && !self.done.contains(&file.id)
                && !self.conversion.after.is_sure_to_hold(file)
        })
    }

    /// In order of id, which keeps the files of a run together.
    fn pending(&self) -> Result<Vec<Arc<DataFile>>> {
        let snapshot = self.chores.store.current();
        Ok(self.pending_in(self.table_in(&snapshot)?).cloned().collect())
    }

    /// Copies the files that are pending now. While writes wait, it stops after about so many bytes.
    async fn copy(&mut self, paused_bytes_max: Option<u64>) -> Result<()> {
        let mut files = self.pending()?;
        let input = self.read + Amount::of(files.iter().map(Arc::as_ref));
        self.chores.journal.update(self.id, |report| report.input = input);
        let mut bytes = 0;
        files.retain(|file| {
            let is_taken = paused_bytes_max.is_none_or(|most| bytes < most);
            bytes += file.decoded_bytes;
            is_taken
        });
        files.sort_by_key(|file| file.generation);
        for generation in files.chunk_by(|a, b| a.generation == b.generation) {
            let mut batch = Vec::new();
            for (at, file) in generation.iter().enumerate() {
                // A row that has been corrected since the round began must not fail it.
                let snapshot = self.chores.store.current();
                batch.extend(self.table_in(&snapshot)?.files.get(&file.id).cloned());
                drop(snapshot);
                if at + 1 == generation.len()
                    || batch.iter().map(|it| it.rows).sum::<u64>() >= BATCH_ROWS
                {
                    self.copy_batch(std::mem::take(&mut batch), paused_bytes_max.is_some()).await?;
                }
            }
        }
        Ok(())
    }

    async fn copy_batch(&mut self, batch: Vec<Arc<DataFile>>, is_paused: bool) -> Result<()> {
        let (chores, conversion, mut files) = (self.chores, self.conversion.clone(), Vec::new());
        self.read = self.read + Amount::of(batch.iter().map(Arc::as_ref));
        for file in batch {
            self.done.insert(file.id);
            if !conversion.spares(&chores.storage.files, &file).await {
                check_may_copy(&conversion, &file)?;
                files.push(file);
            }
        }
        let Some(generation) = files.first().map(|file| file.generation) else { return Ok(()) };
        let (store, options) = (chores.store.clone(), chores.options.write.clone());
        let writer = FileWriter::new(store, self.table, conversion.after.clone(), options);
        let writer = writer.with_generation(generation);
        let rewrite = || {
            conversion.clone().rewrite(chores.storage.files.clone(), writer.clone(), files.clone())
        };
        let outputs = match is_paused {
            true => Pool::High.run_chore(rewrite()).await?,
            false => {
                chores.gently(files.iter().map(|file| file.decoded_bytes).sum(), rewrite).await?
            }
        };
        self.copies.push(Copied { inputs: files, outputs, deleted: BTreeMap::new() });
        let output = self.written();
        chores.journal.update(self.id, |report| report.output = output);
        Ok(())
    }

    /// Marks in the copies the rows that have left the table since they were read.
    async fn follow_deletes(&mut self, snapshot: &Snapshot) -> Result<()> {
        let files = &self.table_in(snapshot)?.files;
        for copied in &mut self.copies {
            let raced = copied.inputs.iter_mut().map(|input| {
                let live = |file: &DataFile| file.rows_but(file.deleted.as_deref());
                let now = files.get(&input.id).cloned();
                let now = now.unwrap_or_else(|| only(input, &RoaringBitmap::new()));
                let before = std::mem::replace(input, now);
                match before.live_rows() == input.live_rows() {
                    true => RoaringBitmap::new(),
                    false => live(&before) - live(input),
                }
            });
            let raced: Vec<_> = raced.collect();
            for (file, rows) in copied.outputs.trace().follow(raced).await? {
                *copied.deleted.entry(file).or_default() |= rows;
            }
        }
        Ok(())
    }

    /// The changes that swap the copies in, for a table whose memtable is empty at this version.
    fn switch(&self, table: &Table, version: Version) -> Vec<Change> {
        let (id, definition) = (self.table, self.conversion.after.clone());
        let (mut dropped, mut emptied) = (Vec::new(), RowSet::default());
        let inputs = self.copies.iter().flat_map(|copied| &copied.inputs);
        for file in inputs.filter_map(|input| table.files.get(&input.id)) {
            // A registered file stays, or adding its folder again would bring the rows back.
            match file.is_owned() {
                true => dropped.push(file.id),
                false => {
                    drop(emptied.filed.insert(file.id, file.rows_but(file.deleted.as_deref())))
                }
            }
        }
        let outputs = self.copies.iter().flat_map(|copied| copied.outputs.files());
        let outputs =
            outputs.map(|file| DataFile { revision: definition.revision, ..file.clone() });
        let (outputs, raced) =
            (outputs.collect(), self.copies.iter().flat_map(|it| it.deleted.clone()));
        let raced = RowSet { filed: raced.collect(), ..RowSet::default() };
        let (after, deleted) = (table.flushed_through, table.logged_rows_deleted);
        let mut changes = vec![
            // Or a replay would have to convert logged rows that were then deleted.
            Change::Flush { table: id, after, through: version, files: Vec::new(), deleted },
            Change::DropFiles { table: id, files: dropped },
            Change::Delete { table: id, rows: emptied },
            Change::AlterTable { table: id, definition },
            Change::AddFiles { table: id, files: outputs },
            Change::Delete { table: id, rows: raced },
            Change::Job(JobChange::Release(self.id)),
        ];
        changes.retain(|change| match change {
            Change::DropFiles { files, .. } => !files.is_empty(),
            Change::AddFiles { files, .. } => !files.is_empty(),
            Change::Delete { rows, .. } => !rows.is_empty(),
            _ => true,
        });
        changes
    }
}

fn check_may_copy(conversion: &Conversion, file: &DataFile) -> Result<()> {
    if conversion.after.is_aggregating() {
        return Err(Error::invalid(format!(
            "some rows of `{}`, or deltas that are not merged yet, do not fit the change; correct \
             them, run OPTIMIZE TABLE, and try again",
            conversion.table
        )));
    }
    match file.rows > u32::MAX.into() {
        true => Err(Error::invalid(format!(
            "{} has 2^32 rows or more, and cannot be copied; split it into smaller files",
            file.name()
        ))),
        false => Ok(()),
    }
}
