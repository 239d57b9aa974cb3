//! Erases what has been deleted from everything that the database stores.
//!
//! ```text
//! memtable ─flush─► files ─purge─► new files ─checkpoint─► the log before it, and old files, can go
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fulmar_catalog::{Change, DataFile, Definition, JobChange, Table, TableId, Value, Zone};
use fulmar_exec::files::ReadRequest;
use futures::TryStreamExt;
use itertools::Itertools;

use super::Chores;
use super::collect::Collected;
use super::cutoff::{BATCH_ROWS, only};
use super::policy::{Policy, holds_what_is_gone};
use super::retention::Keep;
use crate::Result;
use crate::file_names::written_at;

/// A query that has ended holds its files until its threads have run again, which on a busy machine
/// takes a while. So they get this many pauses, each twice as long as the last.
const PAUSES: u32 = 7;
/// Also more than a file's time can lag behind the clock.
const PAUSE: Duration = Duration::from_millis(20);

/// What `VACUUM` did and could not do, in files.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Vacuumed {
    pub rewritten: u64,
    pub deleted: u64,
    /// They are within the retention.
    pub retained: u64,
    /// A running query, a write or an open transaction has them.
    pub held: u64,
    /// The registered files that hold deleted rows or dropped columns.
    pub registered: Vec<String>,
    /// They hold deleted rows or dropped columns of tables other than the one that was named.
    pub elsewhere: u64,
}

impl Vacuumed {
    fn add(&mut self, Collected { deleted, retained, held }: Collected) {
        self.deleted += deleted;
        self.retained += retained;
        self.held += held;
    }
}

impl Chores {
    pub(super) async fn vacuum(
        &self,
        table: Option<TableId>,
        retain: Option<Duration>,
    ) -> Result<Vacuumed> {
        self.store.become_leader().await?;
        let (clock, grace) = (self.store.clock(), retain.unwrap_or(self.options.grace));
        // This makes room for the rest. If it fails, so will the last step, which then tells.
        let deleted = self.collect_keeping(Keep::Only(retain)).await.unwrap_or_default().deleted;
        let mut done = Vacuumed { deleted, ..Vacuumed::default() };
        let mut failures = Vec::new();
        for id in table.map_or_else(|| self.table_ids(), |id| vec![id]) {
            if let Err(error) = self.erase(id, &mut done).await {
                // Of one that has been dropped meanwhile, nothing is left to erase.
                failures.extend(self.outline(id).map(|table| (table.name, error)));
            }
        }
        self.store.save_checkpoint().await?;
        let mut collected = self.collect_keeping(Keep::Only(retain)).await?;
        for pauses in 0..PAUSES {
            if collected.held > 0 {
                done.deleted += collected.deleted;
                clock.sleep(PAUSE * (1 << pauses)).await;
                collected = self.collect_keeping(Keep::Only(retain)).await?;
            }
        }
        done.add(collected);

        // Only the writes under way can still commit, so no other leftover needs its full time.
        let age = grace.min(self.options.orphan_age);
        let horizon = self.store.cluster_write_horizon().await;
        clock.sleep(PAUSE).await;
        let is_over = written_at(self.store.cluster_write_horizon().await);
        let is_over = is_over.and_then(|at| at.checked_sub(PAUSE));
        if let Some(cutoff) = is_over.min(clock.now().checked_sub(age)) {
            self.store.delete_unfinished_before(cutoff).await?;
        }
        done.add(self.sweep_after(age, horizon).await?);
        let names = failures.iter().map(|(name, _)| format!("`{name}`")).join(", ");
        if let Some((_, first)) = failures.into_iter().next() {
            return Err(first.within(format_args!(
                "{names}, where VACUUM could not erase everything (it has done the rest)"
            )));
        }
        // Only `RETAIN` promises erasure, and only who may give it may know of other tables.
        if let Some(named) = table.filter(|_| retain.is_some()) {
            let snapshot = self.store.current();
            let others = snapshot.catalog.tables().filter(|other| other.id != named);
            let count =
                |it: &Table| it.files.values().filter(|file| holds_what_is_gone(it, file)).count();
            done.elsewhere = others.map(count).sum::<usize>() as u64;
        }
        Ok(done)
    }

    /// Leaves nothing deleted in the table's newest version, but in registered files. A step that
    /// fails holds up no other.
    async fn erase(&self, id: TableId, done: &mut Vacuumed) -> Result<()> {
        let mut outcome: Result<()> = self.flush(id).await.map_err(Into::into);
        let taken = self.journal.taken(id);
        let has_work = self.store.current().catalog.table(id).is_some_and(|table| {
            !Policy::to_erase(table).is_empty()
                || taken.iter().any(|file| !table.files.contains_key(file))
        });
        // A long merge is stopped only if it is in the way.
        if has_work || self.has_unmerged_deltas(id) {
            let _table = self.journal.reserve(id).await;
            outcome = outcome.and(self.purge(id).await.map(|files| done.rewritten += files));
        }
        // The error may quote a row.
        if self.store.current().catalog.transform_failure(id).is_some() {
            self.commit(vec![Change::Job(JobChange::NoteFailure(id, None))]).await?;
        }
        let Some(table) = self.outline(id) else { return Ok(()) };
        let registered =
            self.files_of(id, |file| !file.is_owned() && holds_what_is_gone(&table, file));
        for file in &registered {
            outcome = outcome.and(self.scrub_entry(&table, file).await);
            done.registered.push(file.name().to_owned());
        }
        let ids: BTreeSet<_> = registered.iter().map(|file| file.id).collect();
        if !ids.is_empty() {
            self.delete_indexes(|id, _| ids.contains(&id)).await?;
        }
        outcome
    }

    /// The table without its files.
    fn outline(&self, id: TableId) -> Option<Table> {
        let table = self.store.current().catalog.table(id)?.clone();
        Some(Table { files: Default::default(), registered: Default::default(), ..table })
    }

    /// Takes out of a registered file's zone maps the bounds that may be deleted values.
    async fn scrub_entry(&self, table: &Table, file: &Arc<DataFile>) -> Result<()> {
        let (definition, mut entry) = (&table.definition, DataFile::clone(file));
        for column in &mut entry.columns {
            if definition.position(column.id).is_none() || file.live_rows() == 0 {
                column.zone = Zone::UNKNOWN;
            }
        }
        let read = self.scrub_bounds(definition, file, &mut entry).await;
        if read.is_err() {
            // Any of them may be.
            entry.columns.iter_mut().for_each(|it| (it.zone.min, it.zone.max) = (None, None));
        }
        if entry != **file {
            let (inputs, outputs, deleted) = (vec![file.id], vec![entry], file.deleted_rows());
            self.commit(vec![Change::Compact { table: table.id, inputs, outputs, deleted }])
                .await?;
        }
        read
    }

    /// Reads the file's deleted rows, and takes the bounds that stem from them out of `entry`.
    async fn scrub_bounds(
        &self,
        definition: &Definition,
        file: &DataFile,
        entry: &mut DataFile,
    ) -> Result<()> {
        let Some(deleted) = file.deleted.as_ref().filter(|_| file.live_rows() > 0) else {
            return Ok(());
        };
        let view = only(file, deleted);
        let request = ReadRequest::all(&view, definition.columns.clone(), BATCH_ROWS);
        let mut batches = self.storage.files.read(&view, request).await?;
        while let Some(batch) = batches.try_next().await? {
            for (column, values) in definition.columns.iter().zip(batch.columns()) {
                let gone = Zone::of(values);
                let known = entry.columns.iter_mut().find(|known| known.id == column.id);
                let Some(zone) = known.map(|known| &mut known.zone) else { continue };
                zone.min.take_if(|bound| stems_from(bound, gone.min.as_ref()));
                zone.max.take_if(|bound| stems_from(bound, gone.max.as_ref()));
            }
        }
        Ok(())
    }
}

/// A long bound is cut short, and an upper one then has its last character raised.
fn stems_from(bound: &Value, value: Option<&Value>) -> bool {
    match (bound, value) {
        (Value::Bytes(bound), Some(Value::Bytes(value))) => {
            value.starts_with(&bound[..bound.len().saturating_sub(char::MAX.len_utf8())])
        }
        _ => Some(bound) == value,
    }
}
