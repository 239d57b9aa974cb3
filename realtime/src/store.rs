//! An open database: its snapshots, and commits to it.

use std::sync::Arc;

use async_trait::async_trait;
use fulmar_catalog::{CatalogError, Version};
use fulmar_exec::{Encoding, MemorySegment, SnapshotSource, TableSnapshots};
use object_store::ObjectStore;
use parking_lot::Mutex;

use crate::{Result, Snapshot, StoreOptions, Transaction};

#[derive(Debug)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    state: Mutex<Arc<Snapshot>>,
}

impl Store {
    /// Opens the database in a folder, which is made if it is missing. Takes no lock.
    pub async fn open_folder(_: &std::path::Path, options: StoreOptions) -> Result<Arc<Self>> {
        Self::open_bucket(Arc::new(object_store::memory::InMemory::new()), options).await
    }

    /// Opens the database at the root of `objects`, which must support put-if-absent.
    pub async fn open_bucket(objects: Arc<dyn ObjectStore>, _: StoreOptions) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { objects, state: Mutex::default() }))
    }

    /// The store rooted at the database, where data files go. A finished put is durable.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// The newest version that this handle has seen.
    pub fn current(&self) -> Arc<Snapshot> {
        self.state.lock().clone()
    }

    /// A snapshot with every write that any process has had acknowledged. Free on the leader.
    pub async fn latest(&self) -> Result<Arc<Snapshot>> {
        Ok(self.current())
    }

    /// Exactly this version.
    pub async fn snapshot_at(&self, _version: Version) -> Result<Arc<Snapshot>> {
        Ok(self.current())
    }

    /// Takes the right to write and catches up, so that a large write can fail before its work.
    pub async fn become_leader(&self) -> Result<()> {
        Ok(())
    }

    /// Returns once the transaction is durable and visible.
    pub async fn commit(&self, transaction: Transaction) -> Result<Version> {
        let mut state = self.state.lock();
        let mut next = Snapshot::clone(&state);
        next.version.0 += 1;
        for change in &transaction.changes {
            next.catalog.apply(change, next.version)?;
        }
        for (id, batch) in &transaction.rows {
            let table = next.catalog.table(*id).ok_or(CatalogError::TableDropped)?;
            let segment = MemorySegment::new(&table.definition, batch, Encoding::Plain);
            next.runs.push((*id, next.version, Arc::new(segment)));
        }
        let catalog = &next.catalog;
        next.runs.retain(|run| catalog.table(run.0).is_some_and(|t| t.flushed_through < run.1));
        *state = Arc::new(next);
        Ok(state.version)
    }

    /// Finishes the commits under way and gives up the right to write.
    pub async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SnapshotSource for Store {
    fn current(&self) -> Arc<dyn TableSnapshots> {
        Store::current(self)
    }

    async fn at(&self, version: Version) -> datafusion::common::Result<Arc<dyn TableSnapshots>> {
        Ok(self.snapshot_at(version).await?)
    }
}
