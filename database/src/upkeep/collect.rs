//! Deletes the database's own files once nothing can need them.
//!
//! Files are told apart by the id in their name, never by their path, so it does not matter how the
//! database's address is spelled. Anything under another kind of name is left alone.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use datafusion::common::Result;
use fulmar_catalog::{Catalog, Change, FileId};
use fulmar_exec::INDEX_FOLDER;
use fulmar_provider::DATA_FOLDER;
use fulmar_realtime::Transaction;
use futures::TryStreamExt;
use object_store::path::Path;
use uuid::Uuid;

use super::Chores;

impl Chores {
    /// Trims history, then deletes the retired files that no kept version has and no query holds.
    pub(super) async fn collect(&self) -> Result<()> {
        let _turn = self.collecting.lock().await;
        // A file's grace begins with the first checkpoint that does not have it.
        let last_retired = self.store.current().catalog.retired().values().map(|f| f.since).max();
        if last_retired > Some(self.store.last_checkpoint().await?) {
            self.store.save_checkpoint().await?;
        }
        let oldest_kept = self.store.trim(self.options.grace).await?;
        let catalog = self.store.current().catalog.clone();
        let mut due: Vec<_> = catalog.retired().iter().collect();
        due.retain(|(_, file)| file.since <= oldest_kept);
        if !due.is_empty() {
            let mut in_use = self.store.retired_in_use();
            in_use.extend(held_by_tables(&catalog));
            due.retain(|(id, _)| !in_use.contains(id));
        }
        if !due.is_empty() {
            self.store
                .delete(due.iter().map(|(_, file)| Path::from(&*file.path)).collect())
                .await?;
            let files: BTreeSet<_> = due.iter().map(|(id, _)| **id).collect();
            self.delete_indexes(|id, _| files.contains(&id)).await?;
            let files = files.into_iter().collect();
            self.store.commit(Transaction::change(Change::Forget { files })).await?;
        }
        Ok(())
    }

    /// Deletes the files that writers left when they were killed or gave up.
    pub(super) async fn sweep(&self) -> Result<()> {
        let _turn = self.collecting.lock().await;
        let Some(cutoff) = SystemTime::now().checked_sub(self.options.orphan_age) else {
            return Ok(());
        };
        self.store.delete_unfinished_before(cutoff).await?;
        let known = self.known_files();
        self.delete_indexes(|id, written_at| written_at < cutoff && !known.contains(&id)).await?;
        let mut orphans = Vec::new();
        let mut listing = self.store.objects().list(Some(&DATA_FOLDER.into()));
        while let Some(object) = listing.try_next().await? {
            let id = id_in_name(object.location.as_ref());
            let id = id.filter(|id| written_at(*id).is_some_and(|time| time < cutoff));
            orphans.extend(id.map(|id| (id, object.location)));
        }
        orphans.retain(|(id, _)| !known.contains(id));
        let Some(through) = orphans.iter().map(|(id, _)| *id).max() else { return Ok(()) };
        // A stalled writer may yet commit one. After this record it cannot; look again for any
        // that did before.
        self.store.commit(Transaction::change(Change::Abandon { through })).await?;
        let known = self.known_files();
        orphans.retain(|(id, _)| !known.contains(id));
        tracing::info!(files = orphans.len(), "deleting files that were never committed");
        Ok(self.store.delete(orphans.into_iter().map(|(_, path)| path).collect()).await?)
    }

    /// Deletes the indexes that `is_unwanted` picks by their data file and the time of writing.
    async fn delete_indexes(&self, is_unwanted: impl Fn(FileId, SystemTime) -> bool) -> Result<()> {
        let mut unwanted = Vec::new();
        let mut listing = self.store.objects().list(Some(&INDEX_FOLDER.into()));
        while let Some(object) = listing.try_next().await? {
            let name = object.location.filename().and_then(|name| name.split_once('-'));
            let id = name.and_then(|(id, _)| parse_id(id));
            if id.is_some_and(|id| is_unwanted(id, object.last_modified.into())) {
                unwanted.push(object.location);
            }
        }
        Ok(self.store.delete(unwanted).await?)
    }

    fn known_files(&self) -> BTreeSet<FileId> {
        let catalog = &self.store.current().catalog;
        held_by_tables(catalog).chain(catalog.retired().keys().copied()).collect()
    }
}

/// Goes by name too, in case one of the database's own files was registered under another address.
fn held_by_tables(catalog: &Catalog) -> impl Iterator<Item = FileId> {
    let files = catalog.tables().flat_map(|table| table.files.values());
    files.flat_map(|file| [Some(file.id), id_in_name(file.name())]).flatten()
}

fn id_in_name(path: &str) -> Option<FileId> {
    parse_id(path.rsplit('/').next()?.strip_suffix(".parquet")?)
}

fn parse_id(text: &str) -> Option<FileId> {
    Some(FileId(Uuid::try_parse(text).ok()?.as_u128()))
}

fn written_at(id: FileId) -> Option<SystemTime> {
    let (seconds, nanoseconds) = Uuid::from_u128(id.0).get_timestamp()?.to_unix();
    Some(SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds))
}
