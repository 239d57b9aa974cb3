//! Erases what has been deleted from everything that the database stores.
//!
//! ```text
//! memtable ─flush─► files ─purge─► new files ─checkpoint─► the log before it, and old files, can go
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fulmar_catalog::{Change, DataFile, JobChange, Table, TableId, Value, Zone};
use fulmar_exec::files::ReadRequest;
use futures::TryStreamExt;

use super::Chores;
use super::collect::Collected;
use super::cutoff::{BATCH_ROWS, only};
use super::policy::{Policy, holds_what_is_gone};
use crate::Result;
use crate::file_names::written_at;

/// A query that has just ended may hold its files for a moment, so they get this many pauses.
const PAUSES: u32 = 5;
/// Also more than a file's time can lag behind the clock.
const PAUSE: Duration = Duration::from_millis(20);

/// What `VACUUM` did and could not do, in files.
#[derive(Debug, Default)]
pub struct Vacuumed {
    pub rewritten: u64,
    pub deleted: u64,
    /// They are within the retention.
    pub retained: u64,
    /// A running query, a write or an open transaction has them.
    pub held: u64,
    /// The registered files that hold deleted rows or dropped columns.
    pub registered: Vec<String>,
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
        let deleted = self.collect_after(grace).await.unwrap_or_default().deleted;
        let mut done = Vacuumed { deleted, ..Vacuumed::default() };
        for id in table.map_or_else(|| self.table_ids(), |id| vec![id]) {
            self.erase(id, &mut done).await?;
        }
        self.store.save_checkpoint().await?;
        let mut collected = self.collect_after(grace).await?;
        for _ in 0..PAUSES {
            if collected.held > 0 {
                done.deleted += collected.deleted;
                clock.sleep(PAUSE).await;
                collected = self.collect_after(grace).await?;
            }
        }
        done.add(collected);

        // Only the leader's writes can still commit, so no other leftover needs its full time.
        let (age, horizon) = (grace.min(self.options.orphan_age), self.store.write_horizon());
        clock.sleep(PAUSE).await;
        let is_over = written_at(self.store.write_horizon()).and_then(|at| at.checked_sub(PAUSE));
        if let Some(cutoff) = is_over.min(clock.now().checked_sub(age)) {
            self.store.delete_unfinished_before(cutoff).await?;
        }
        done.add(self.sweep_after(age, horizon).await?);
        Ok(done)
    }

    /// Leaves nothing deleted in the table's newest version, but in registered files.
    async fn erase(&self, id: TableId, done: &mut Vacuumed) -> Result<()> {
        self.flush(id).await?;
        let taken = self.journal.taken(id);
        let has_work = self.store.current().catalog.table(id).is_some_and(|table| {
            !Policy::to_erase(table).is_empty()
                || taken.iter().any(|file| !table.files.contains_key(file))
        });
        // A long merge is stopped only if it is in the way.
        if has_work {
            let _table = self.journal.reserve(id).await;
            done.rewritten += self.purge(id).await?;
        }
        // The error may quote a row.
        if self.store.current().catalog.transform_failure(id).is_some() {
            self.commit(vec![Change::Job(JobChange::NoteFailure(id, None))]).await?;
        }
        let Some(table) = self.outline(id) else { return Ok(()) };
        let registered =
            self.files_of(id, |file| !file.is_owned() && holds_what_is_gone(&table, file));
        for file in &registered {
            self.scrub_entry(&table, file).await?;
            done.registered.push(file.name().to_owned());
        }
        let ids: BTreeSet<_> = registered.iter().map(|file| file.id).collect();
        if !ids.is_empty() {
            self.delete_indexes(|id, _| ids.contains(&id)).await?;
        }
        Ok(())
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
        if let Some(deleted) = file.deleted.as_ref().filter(|_| file.live_rows() > 0) {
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
        }
        if entry == **file {
            return Ok(());
        }
        let (inputs, deleted) = (vec![file.id], file.deleted_rows());
        self.commit(vec![Change::Compact {
            table: table.id,
            inputs,
            outputs: vec![entry],
            deleted,
        }])
        .await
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
