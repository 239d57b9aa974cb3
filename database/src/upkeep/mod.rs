//! Background work: flushing, compaction, checkpoints and garbage collection.

mod collect;
mod compact;
mod flush;
mod policy;

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use fulmar_catalog::{CatalogError, Table, TableId, Version};
use fulmar_exec::Storage;
use fulmar_provider::{FileWriter, WriteOptions};
use fulmar_realtime::{Store, StoreError};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::admission::in_background;

/// Retired files are looked at, and a failed merge is tried again, after this many intervals.
const SLOW_INTERVALS: u32 = 60;
/// The data folder is listed after this many.
const SWEEP_INTERVALS: u32 = 3600;
/// Closing waits for no merge larger than this.
const CLOSING_MERGE_BYTES_MAX: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct UpkeepOptions {
    /// A memtable is flushed once it holds this much.
    pub flush_bytes: usize,
    /// A memtable is flushed once its oldest row is this old.
    pub flush_age: Duration,
    /// How long other processes can go on reading a version after it has been replaced.
    pub grace: Duration,
    /// A file that is still uncommitted at this age is deleted, so no write can take longer.
    pub orphan_age: Duration,
    /// How often the background tasks look for work.
    pub interval: Duration,
    pub write: WriteOptions,
}

impl Default for UpkeepOptions {
    fn default() -> Self {
        Self {
            flush_bytes: 64 << 20,
            flush_age: Duration::from_secs(600),
            grace: Duration::from_secs(3600),
            orphan_age: Duration::from_secs(24 * 3600),
            interval: Duration::from_secs(1),
            write: WriteOptions::default(),
        }
    }
}

/// Looks after one database while this process leads it. Dropping it stops the work.
#[derive(Debug)]
pub struct Upkeep {
    chores: Arc<Chores>,
    tasks: TaskTracker,
    stop: DropGuard,
}

/// What statements and the background tasks share. Each kind of chore runs one at a time, and none
/// waits for another kind.
#[derive(Debug)]
struct Chores {
    store: Arc<Store>,
    storage: Arc<Storage>,
    options: UpkeepOptions,
    flushing: Mutex<()>,
    merging: Mutex<()>,
    collecting: Mutex<()>,
}

impl Upkeep {
    /// Spawns the background tasks on the current Tokio runtime.
    pub fn start(store: Arc<Store>, storage: Arc<Storage>, options: UpkeepOptions) -> Self {
        let (flushing, merging, collecting) = Default::default();
        let chores = Arc::new(Chores { store, storage, options, flushing, merging, collecting });
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_flushing()));
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_merging()));
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_collecting()));
        tasks.close();
        Self { chores, tasks, stop: stop.drop_guard() }
    }

    /// Flushes every table and returns the version at which that is done.
    pub async fn checkpoint(&self) -> Result<Version> {
        let chores = &self.chores;
        chores.store.become_leader().await?;
        let tables: Vec<_> =
            chores.store.current().memtables().map(|(table, _)| table.id).collect();
        for table in tables {
            chores.flush(table).await?;
        }
        chores.save_and_tidy().await?;
        Ok(chores.store.current().version)
    }

    /// Flushes the table, then compacts it into large, sorted files.
    pub async fn optimize(&self, table: TableId) -> Result<()> {
        self.chores.store.become_leader().await?;
        self.chores.flush(table).await?;
        let chores = self.chores.clone();
        in_background(async move { chores.optimize(table).await }).await?;
        self.chores.save_and_tidy().await
    }

    /// Stops the background work and waits for it. Call it before [`Store::close`].
    ///
    /// Quick chores that are due are done first, or a database that is only ever opened for one
    /// statement would never be looked after.
    pub async fn close(&self) {
        self.stop.token().cancel();
        self.tasks.wait().await;
        let chores = &self.chores;
        if chores.store.is_leader() {
            report("flushing", chores.flush_what_is_due().await);
            report("merging files", chores.merge_small_files(CLOSING_MERGE_BYTES_MAX).await);
            report("deleting replaced files", chores.collect().await);
        }
    }
}

impl Chores {
    async fn keep_flushing(self: Arc<Self>) {
        loop {
            // Age needs the timer; size and pressure do not wait for it.
            tokio::time::timeout(self.options.interval, self.store.needs_attention()).await.ok();
            if self.store.is_leader() && !report("flushing", self.flush_what_is_due().await) {
                sleep(self.options.interval).await;
            }
        }
    }

    async fn keep_merging(self: Arc<Self>) {
        let mut seen = None;
        loop {
            sleep(self.options.interval).await;
            let catalog_version = Some(self.store.current().catalog_version);
            if !self.store.is_leader() || seen == catalog_version {
                continue;
            }
            let chores = self.clone();
            let merge = in_background(async move { chores.merge_small_files(u64::MAX).await });
            if report("merging files", merge.await) {
                seen = catalog_version;
            } else {
                sleep(self.options.interval * SLOW_INTERVALS).await;
            }
        }
    }

    async fn keep_collecting(self: Arc<Self>) {
        let mut swept_at: Option<Instant> = None;
        loop {
            sleep(self.options.interval * SLOW_INTERVALS).await;
            if !self.store.is_leader() {
                continue;
            }
            report("deleting replaced files", self.collect().await);
            if swept_at.is_none_or(|at| at.elapsed() > self.options.interval * SWEEP_INTERVALS) {
                report("deleting leftover files", self.sweep().await);
                swept_at = Some(Instant::now());
            }
        }
    }

    /// The statement has done its job even if nothing can be deleted.
    async fn save_and_tidy(&self) -> Result<()> {
        self.store.save_checkpoint().await?;
        report("deleting replaced files", self.collect().await);
        report("deleting leftover files", self.sweep().await);
        Ok(())
    }

    fn writer(&self, table: &Table) -> FileWriter {
        let options = self.options.write.clone();
        FileWriter::new(self.store.clone(), table.id, table.definition.clone(), options)
    }
}

/// Logs a failure that no caller waits for, and returns whether the chore succeeded.
fn report(chore: &str, outcome: Result<()>) -> bool {
    outcome.inspect_err(|error| tracing::error!(%error, "{chore} failed")).is_ok()
}

/// Rows that were dropped or truncated while a chore moved them need no moving.
fn unless_overtaken(outcome: fulmar_realtime::Result<Version>) -> Result<()> {
    match outcome {
        Ok(_)
        | Err(StoreError::Catalog(CatalogError::TableDropped | CatalogError::Conflict(_))) => {
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}
