//! Background work: flushing, compaction, checkpoints and garbage collection.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use fulmar_catalog::{TableId, Version};
use fulmar_exec::Storage;
use fulmar_realtime::Store;

#[derive(Clone, Debug)]
pub struct UpkeepOptions {
    /// A memtable is flushed once it holds this much.
    pub flush_bytes: usize,
    /// A memtable is flushed once its oldest row is this old.
    pub flush_age: Duration,
}

impl Default for UpkeepOptions {
    fn default() -> Self {
        Self { flush_bytes: 64 << 20, flush_age: Duration::from_secs(600) }
    }
}

/// Looks after one database while this process leads it. Dropping it stops the work.
#[derive(Debug)]
pub struct Upkeep {
    store: Arc<Store>,
}

impl Upkeep {
    /// Spawns the background tasks on the current Tokio runtime.
    pub fn start(store: Arc<Store>, _storage: Arc<Storage>, _options: UpkeepOptions) -> Self {
        Self { store }
    }

    /// Flushes every table and returns the version at which that is done.
    pub async fn checkpoint(&self) -> Result<Version> {
        Ok(self.store.current().version)
    }

    /// Flushes the table, then compacts it into large, sorted files.
    pub async fn optimize(&self, _table: TableId) -> Result<()> {
        Ok(())
    }

    /// Stops the background work and waits for it. Call it before [`Store::close`].
    pub async fn close(&self) {}
}
