//! The snapshot that queries see, and all that replaces it: new records and merged runs.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use fulmar_catalog::{Catalog, DataFile, FileId, TableId};
use fulmar_exec::Encoding;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::memtable::Run;
use crate::snapshot::Step;
use crate::{Result, Snapshot, Store};

#[derive(Debug)]
pub(crate) struct Published {
    current: ArcSwap<Snapshot>,
    /// Held while `current` is replaced. Readers never take it.
    editing: Mutex<Editing>,
    /// Told of every change to the catalog, which every flush is.
    pub catalog_changed: Notify,
    encoding: Encoding,
    runtime: Handle,
}

#[derive(Debug, Default)]
struct Editing {
    /// The tables that have runs to seal.
    unsealed: BTreeSet<TableId>,
    is_sealing: bool,
    /// The tables whose runs are not worth sealing just now. See [`SealingPause`].
    paused: BTreeSet<TableId>,
    /// Retired files that a query in this process may still hold.
    retired: Vec<(FileId, Weak<()>)>,
}

impl Published {
    pub fn new(encoding: Encoding, runtime: Handle) -> Arc<Self> {
        let (current, editing, catalog_changed) = Default::default();
        Arc::new(Self { current, editing, catalog_changed, encoding, runtime })
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Takes the step, unless another task has already published its records.
    pub fn advance(self: &Arc<Self>, step: Step) -> Result<()> {
        let mut editing = self.editing.lock();
        let mut next = Snapshot::clone(&self.current.load());
        if next.version == step.from {
            let tables: BTreeSet<_> = step.runs.iter().map(|(table, _)| *table).collect();
            next.advance(step)?;
            self.publish(&mut editing, next, tables);
        }
        Ok(())
    }

    /// Jumps to a snapshot from a checkpoint, unless it is behind.
    pub fn restore(self: &Arc<Self>, snapshot: Snapshot) {
        let mut editing = self.editing.lock();
        if self.current.load().version < snapshot.version {
            self.publish(&mut editing, snapshot, BTreeSet::new());
        }
    }

    /// The retired files that a snapshot or a scan in this process still holds.
    pub fn retired_in_use(&self) -> BTreeSet<FileId> {
        let retired = &mut self.editing.lock().retired;
        retired.retain(|(_, file)| file.strong_count() > 0);
        retired.iter().map(|(id, _)| *id).collect()
    }

    fn publish(
        self: &Arc<Self>,
        editing: &mut Editing,
        next: Snapshot,
        mut touched: BTreeSet<TableId>,
    ) {
        let next = Arc::new(next);
        let previous = self.current.swap(next.clone());
        if next.catalog_version != previous.catalog_version {
            editing.note_retired(&previous.catalog, &next.catalog);
            touched.extend(next.memtables().map(|(table, _)| table.id));
            self.catalog_changed.notify_waiters();
        }
        touched.retain(|id| !editing.paused.contains(id));
        touched.retain(|id| {
            next.memtable_of(*id).is_some_and(|rows| rows.due_to_seal(self.encoding).is_some())
        });
        editing.unsealed.append(&mut touched);
        self.start_sealing(editing);
    }

    fn start_sealing(self: &Arc<Self>, editing: &mut Editing) {
        if !editing.unsealed.is_empty() && !std::mem::replace(&mut editing.is_sealing, true) {
            let this = Arc::downgrade(self);
            self.runtime.spawn_blocking(move || {
                // Ends early once the store is dropped.
                while this.upgrade().is_some_and(|this| this.seal_next()) {}
            });
        }
    }

    /// Does one merge, and says whether there may be more.
    fn seal_next(&self) -> bool {
        let mut editing = self.editing.lock();
        let Some(id) = editing.unsealed.pop_first() else {
            editing.is_sealing = false;
            return false;
        };
        if editing.paused.contains(&id) {
            return true;
        }
        drop(editing);
        let snapshot = self.current();
        let due = snapshot.memtable_of(id).and_then(|rows| rows.due_to_seal(self.encoding));
        let Some((table, inputs)) = snapshot.catalog.table(id).zip(due) else { return true };
        // Copied, so that the snapshot's files are not held during the merge.
        let (definition, inputs) = (table.definition.clone(), inputs.to_vec());
        drop(snapshot);
        match Run::merge(&definition, &inputs, Some(self.encoding)) {
            Ok(merged) => {
                let mut editing = self.editing.lock();
                let mut next = Snapshot::clone(&self.current.load());
                next.edit_memtable(id, |_, memtable| memtable.replace(&inputs, merged));
                self.current.store(Arc::new(next));
                editing.unsealed.insert(id);
            }
            Err(error) => tracing::warn!(%error, "memtable runs could not be merged"),
        }
        true
    }
}

/// Keeps a table's runs from being sealed while it is being flushed. Most of them are about to go, and
/// if flushes follow one another, so are the rest. Sealing would then take half of the time.
#[derive(Debug)]
pub struct SealingPause(Arc<Published>, TableId);

impl Store {
    /// For one caller at a time.
    pub fn pause_sealing(&self, table: TableId) -> SealingPause {
        self.published.editing.lock().paused.insert(table);
        SealingPause(self.published.clone(), table)
    }
}

impl Drop for SealingPause {
    fn drop(&mut self) {
        let Self(published, table) = self;
        let mut editing = published.editing.lock();
        editing.paused.remove(table);
        editing.unsealed.insert(*table);
        published.start_sealing(&mut editing);
    }
}

impl Editing {
    fn note_retired(&mut self, before: &Catalog, after: &Catalog) {
        if before.retired().ptr_eq(after.retired()) {
            return;
        }
        self.retired.retain(|(_, file)| file.strong_count() > 0);
        for table in before.stored_tables() {
            let files_after = after.table(table.id).map(|table| &table.files);
            if files_after.is_some_and(|files| files.ptr_eq(&table.files)) {
                continue;
            }
            // A catalog from a checkpoint has its own copy of every entry.
            let has_left = |file: &&Arc<DataFile>| {
                let kept = files_after.and_then(|files| files.get(&file.id));
                file.is_owned()
                    && !kept.is_some_and(|kept| Arc::ptr_eq(&kept.readers.0, &file.readers.0))
            };
            let left = table.files.values().filter(has_left);
            self.retired.extend(left.map(|file| (file.id, Arc::downgrade(&file.readers.0))));
        }
    }
}
