//! Deletes the database's own files once nothing can need them.
//!
//! Files are told apart by the id in their name, never by their path, so it does not matter how the
//! database's address is spelled. Anything under another kind of name is left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use datafusion::common::Result;
use fulmar_catalog::{Catalog, Change, FileId, Version};
use fulmar_exec::INDEX_FOLDER;
use fulmar_provider::DATA_FOLDER;
use fulmar_realtime::Transaction;
use futures::TryStreamExt;
use object_store::path::Path;

use super::Chores;
use crate::file_names::{id_in_index_name, id_in_name, written_at};

/// What became of the files that have left their tables.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Collected {
    pub deleted: u64,
    /// A version that is still kept has them.
    pub retained: u64,
    /// A query or a transaction is still using them.
    pub held: u64,
}

impl Chores {
    /// Deletes the retired files that no version from `oldest_kept` on has, and no query holds.
    pub(super) async fn delete_retired(&self, oldest_kept: Version) -> Result<Collected> {
        let catalog = self.store.current().catalog.clone();
        let retired = catalog.retired().iter().filter(|(_, file)| file.since <= oldest_kept);
        let mut due: BTreeMap<_, _> =
            retired.map(|(id, file)| (*id, Path::from(&*file.path))).collect();
        let retained = (catalog.retired().size() - due.len()) as u64;
        if due.is_empty() {
            return Ok(Collected { retained, ..Collected::default() });
        }
        let mut in_use = BTreeSet::from_iter(held_by_tables(&catalog));
        drop(catalog);
        in_use.extend(self.store.retired_in_use());
        in_use.extend(self.store.retired_in_use_elsewhere().await);
        in_use.extend(self.pinned().await?);
        let held = in_use.iter().filter(|id| due.remove(id).is_some()).count() as u64;
        if !due.is_empty() {
            self.storage.cache.forget(|file| due.contains_key(&file));
            self.store.delete(due.values().cloned().collect()).await?;
            self.delete_indexes(|id, _| due.contains_key(&id)).await?;
            let files = due.keys().copied().collect();
            self.store.commit(Transaction::change(Change::Forget { files })).await?;
            self.clear_disk_cache();
        }
        Ok(Collected { deleted: due.len() as u64, retained, held })
    }

    /// Deletes the files that writers left when they were killed or gave up.
    pub(super) async fn sweep(&self) -> Result<()> {
        let age = self.options.orphan_age;
        if let Some(cutoff) = self.store.clock().now().checked_sub(age) {
            self.store.delete_unfinished_before(cutoff).await?;
        }
        self.sweep_after(age, self.store.cluster_write_horizon().await).await.map(drop)
    }

    /// Deletes the uncommitted files that are of this age, and whose ids are below `horizon`.
    pub(super) async fn sweep_after(&self, age: Duration, horizon: FileId) -> Result<Collected> {
        let _turn = self.collecting.lock().await;
        let is_old = |time| self.store.clock().since(time) >= age;
        let known = self.known_files();
        self.delete_indexes(|id, time| id < horizon && is_old(time) && !known.contains(&id))
            .await?;
        let (mut orphans, mut collected) = (BTreeMap::new(), Collected::default());
        let mut listing = self.store.objects().list(Some(&DATA_FOLDER.into()));
        while let Some(object) = listing.try_next().await? {
            let id = id_in_name(object.location.as_ref()).filter(|id| !known.contains(id));
            match id.and_then(|id| Some((id, written_at(id)?))) {
                Some((id, _)) if id >= horizon => collected.held += 1,
                Some((id, time)) if is_old(time) => drop(orphans.insert(object.location, id)),
                Some(_) => collected.retained += 1,
                None => {}
            }
        }
        let Some(through) = orphans.values().copied().max() else { return Ok(collected) };
        // A stalled writer may yet commit one. After this record it cannot; look again for any
        // that did before.
        self.store.commit(Transaction::change(Change::Abandon { through })).await?;
        let known = self.known_files();
        orphans.retain(|_, id| !known.contains(id));
        tracing::info!(files = orphans.len(), "deleting files that were never committed");
        collected.deleted = orphans.len() as u64;
        self.store.delete(orphans.into_keys().collect()).await?;
        Ok(collected)
    }

    /// Deletes the indexes that `is_unwanted` picks by their data file and the time of writing.
    pub(super) async fn delete_indexes(
        &self,
        is_unwanted: impl Fn(FileId, SystemTime) -> bool,
    ) -> Result<()> {
        let mut unwanted = Vec::new();
        let mut listing = self.store.objects().list(Some(&INDEX_FOLDER.into()));
        while let Some(object) = listing.try_next().await? {
            let id = id_in_index_name(object.location.as_ref());
            if id.is_some_and(|id| is_unwanted(id, object.last_modified.into())) {
                unwanted.push(object.location);
            }
        }
        Ok(self.store.delete(unwanted).await?)
    }

    /// Erases this process's copies of the files that the database no longer has.
    pub(super) fn clear_disk_cache(&self) {
        if let Some(disk) = self.storage.files.disk_cache() {
            let known = self.known_files();
            disk.keep_only(|file| known.contains(&file));
        }
    }

    pub(super) fn known_files(&self) -> BTreeSet<FileId> {
        let catalog = &self.store.current().catalog;
        held_by_tables(catalog).chain(catalog.retired().keys().copied()).collect()
    }
}

/// Goes by name too, in case one of the database's own files was registered under another address.
fn held_by_tables(catalog: &Catalog) -> impl Iterator<Item = FileId> {
    let files = catalog.stored_tables().flat_map(|table| table.files.values());
    files.flat_map(|file| [Some(file.id), id_in_name(file.name())]).flatten()
}
