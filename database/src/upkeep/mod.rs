//! Background work: flushing, compaction, checkpoints and garbage collection.

mod aging;
mod collect;
mod compact;
mod copying;
mod crew;
mod cutoff;
mod flush;
mod job;
mod journal;
mod merging;
mod pace;
mod parts;
mod policy;
mod priority;
mod readers;
mod retention;
mod runs;
mod rush;
mod tiers;
mod transform;
mod vacuum;

use std::fmt::Display;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use fulmar_catalog::{CatalogError, DataFile, JobKind, Table, TableId, Version};
use fulmar_exec::Storage;
use fulmar_provider::{FileWriter, Tables, WriteOptions};
use fulmar_realtime::{Store, StoreError};
use futures::future::BoxFuture;
use object_store::path::Path;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::database::{Call, Shared};
use crate::settings::Context;
use crate::{Cause, Error, ErrorKind, Result};
use aging::Passes;
pub(crate) use copying::Copying;
use journal::Occasion;
pub(crate) use journal::{Amount, Journal, Report, State};
pub use policy::Policy;
use transform::Engine;
pub(crate) use transform::rows_of;
pub use vacuum::Vacuumed;

/// Retired files are looked at, and a failed job is tried again, after this many intervals.
const SLOW_INTERVALS: u32 = 60;
/// The data folder is listed after this many.
const SWEEP_INTERVALS: u32 = 3600;
/// Closing waits for no job larger than this.
const CLOSING_BYTES_MAX: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct UpkeepOptions {
    /// A memtable is flushed once it holds this much.
    pub flush_bytes: usize,
    /// A memtable is flushed once its oldest row is this old.
    pub flush_age: Duration,
    /// A partition that has had no new file for this long is merged more eagerly.
    pub cold_after: Duration,
    /// How long the files of a version that has expired stay, for queries in other processes.
    pub grace: Duration,
    /// While no retention is set, old versions expire early if they would take more than this.
    pub history_bytes_max: u64,
    /// A file that is still uncommitted at this age is deleted, unless this handle is writing it.
    pub orphan_age: Duration,
    /// How often the background tasks look for work.
    pub interval: Duration,
    /// How long closing may go on filling materialized views.
    pub closing_wait: Duration,
    pub write: WriteOptions,
}

impl Default for UpkeepOptions {
    fn default() -> Self {
        Self {
            flush_bytes: 64 << 20,
            flush_age: Duration::from_secs(600),
            cold_after: Duration::from_secs(3600),
            grace: Duration::from_secs(300),
            history_bytes_max: 4 << 30,
            orphan_age: Duration::from_secs(24 * 3600),
            interval: Duration::from_secs(1),
            closing_wait: Duration::from_secs(5),
            write: WriteOptions::default(),
        }
    }
}

/// A kind of background work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Flush,
    /// Merges, purges and rearranges files.
    Compact,
    Expire,
    Transform,
    /// Deletes replaced files and old history.
    Collect,
    /// Deletes files that were never committed.
    Sweep,
    /// Leases the replaced files that this process's queries hold, if it is not the leader.
    Pin,
}

/// Looks after one database while this process leads it. Dropping it stops the work.
#[derive(Debug)]
pub struct Upkeep {
    chores: Arc<Chores>,
    tasks: TaskTracker,
    stop: DropGuard,
}

/// What statements and the background tasks share.
#[derive(Debug)]
struct Chores {
    store: Arc<Store>,
    storage: Arc<Storage>,
    options: UpkeepOptions,
    policy: Policy,
    journal: Journal,
    crew: crew::Crew,
    engine: OnceLock<Engine>,
    expiries: Passes,
    transforms: Passes,
    urgent_until: parking_lot::Mutex<Option<SystemTime>>,
    rush_until: parking_lot::Mutex<Option<SystemTime>>,
    flushing: Mutex<()>,
    collecting: Mutex<retention::Progress>,
    filling: Mutex<()>,
    pacing: parking_lot::Mutex<parts::Pacing>,
    /// Where this process's lease as a reader is, if it has one.
    reader_lease: Mutex<Option<Path>>,
}

/// The kinds of compaction. Each has a task of its own, so that none waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lane {
    SmallFiles,
    LargeFiles,
    Expiry,
    Transforms,
}

impl Upkeep {
    /// Spawns the background tasks on the current Tokio runtime.
    pub fn start(store: Arc<Store>, storage: Arc<Storage>, options: UpkeepOptions) -> Self {
        let chores = Arc::new(Chores {
            store,
            storage,
            policy: Policy::new(&options.write),
            options,
            journal: Journal::default(),
            crew: Default::default(),
            engine: OnceLock::new(),
            expiries: Passes::default(),
            transforms: Passes::default(),
            urgent_until: Default::default(),
            rush_until: Default::default(),
            flushing: Mutex::default(),
            collecting: Mutex::default(),
            filling: Mutex::default(),
            pacing: Default::default(),
            reader_lease: Mutex::default(),
        });
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_flushing()));
        for lane in [Lane::SmallFiles, Lane::LargeFiles, Lane::Expiry, Lane::Transforms] {
            let work = chores.clone().keep_compacting(lane);
            tasks.spawn(stop.clone().run_until_cancelled_owned(work));
        }
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_collecting()));
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_pinning()));
        tasks.spawn(stop.clone().run_until_cancelled_owned(chores.clone().keep_filling()));
        tasks.close();
        Self { chores, tasks, stop: stop.drop_guard() }
    }

    /// Lets it run transforms and fill views.
    pub(crate) fn attach(&self, context: Arc<Context>, tables: Tables, database: Weak<Shared>) {
        self.chores.engine.get_or_init(|| Engine { context, tables, database });
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.chores.journal
    }

    /// Does now what the background would do in time.
    #[inline(never)]
    pub fn run(&self, chore: Chore) -> Call<'_, ()> {
        Box::pin(self.chores.run(chore))
    }

    /// Flushes every table and returns the version at which that is done.
    #[inline(never)]
    pub fn checkpoint(&self) -> Call<'_, Version> {
        Box::pin(async move {
            let chores = &self.chores;
            chores.store.become_leader().await?;
            let tables: Vec<_> =
                chores.store.current().memtables().map(|(table, _)| table.id).collect();
            for table in tables {
                chores.flush(table).await?;
            }
            chores.save_and_tidy().await?;
            Ok(chores.store.current().version)
        })
    }

    /// Flushes the table, applies its `ttl` and `compact_with`, and compacts it into large, sorted
    /// files, and fills its views. A failure of any of those is reported after the rest is done.
    #[inline(never)]
    pub fn optimize(&self, table: TableId) -> Call<'_, ()> {
        Box::pin(async move {
            let chores = &self.chores;
            chores.store.become_leader().await?;
            let _table = chores.journal.reserve(table).await;
            chores.flush(table).await?;
            let apply = |kind| async move {
                let is_complete = chores.catch_up(kind, table, Occasion::Statement).await?;
                let is_dropped = chores.store.current().catalog.table(table).is_none();
                if is_complete || is_dropped { Ok(()) } else { Err(kept_changing()) }
            };
            let expired = apply(JobKind::Expire).await;
            let transformed = apply(JobKind::Transform).await;
            chores.optimize_files(table).await?;
            let filled = chores.fill_fully(table, None).await;
            chores.save_and_tidy().await?;
            expired.map_err(|error| error.within("ttl"))?;
            transformed.map_err(|error| error.within("compact_with"))?;
            filled
        })
    }

    /// Rewrites the files that hold anything deleted, of one table or of all, and deletes what only
    /// versions older than `retain` need. That is the retention unless it is given.
    #[inline(never)]
    pub fn vacuum(&self, table: Option<TableId>, retain: Option<Duration>) -> Call<'_, Vacuumed> {
        Box::pin(self.chores.vacuum(table, retain))
    }

    /// Stops the background work and waits for it. Call it before [`Store::close`].
    ///
    /// Quick chores that are due are done first, or a database that is only ever opened for one
    /// statement would never be looked after.
    #[inline(never)]
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.stop.token().cancel();
            self.tasks.wait().await;
            let chores = &self.chores;
            if chores.store.is_leader() {
                report("flushing", chores.flush_what_is_due().await);
                let expiry = chores.keep_up(JobKind::Expire, &chores.expiries, CLOSING_BYTES_MAX);
                report("expiring rows", expiry.await);
                let merge = chores.merge_small_files(CLOSING_BYTES_MAX, chores.background());
                report("merging files", merge.await);
                chores.fill_before_closing().await;
                report("deleting replaced files", chores.collect().await);
            }
            report("ending a reader's lease", chores.unpin().await);
        })
    }
}

impl Chores {
    async fn run(&self, chore: Chore) -> Result<()> {
        if chore != Chore::Pin {
            self.store.become_leader().await?;
        }
        let at_once = Occasion::Background(None);
        match chore {
            Chore::Flush => Ok(self.flush_what_is_due().await?),
            Chore::Compact => {
                let small = self.merge_small_files(u64::MAX, at_once).await;
                small.and(self.rewrite_large_files(at_once).await)
            }
            Chore::Expire | Chore::Transform => {
                let kind =
                    if chore == Chore::Expire { JobKind::Expire } else { JobKind::Transform };
                let mut outcome = Ok(());
                for table in self.table_ids() {
                    outcome = outcome.and(self.catch_up(kind, table, at_once).await.map(drop));
                }
                outcome
            }
            Chore::Collect => Ok(self.collect().await?),
            Chore::Sweep => Ok(self.sweep().await?),
            Chore::Pin => self.pin().await,
        }
    }

    async fn keep_flushing(self: Arc<Self>) {
        let (clock, interval) = (self.store.clock(), self.options.interval);
        loop {
            // Age needs the timer; size and pressure do not wait for it.
            clock.timeout(interval, self.store.needs_attention()).await;
            if self.store.is_leader() && !report("flushing", self.flush_what_is_due().await) {
                clock.sleep(interval).await;
            }
        }
    }

    async fn keep_compacting(self: Arc<Self>, lane: Lane) {
        let mut seen = None;
        for turn in (0..SLOW_INTERVALS).cycle() {
            self.store.clock().sleep(self.options.interval).await;
            // Deletes and the passing of time can also make files due.
            let catalog_version = Some(self.store.current().catalog_version);
            let is_news = turn == 0 || seen != catalog_version;
            if !self.store.is_leader() {
                continue;
            }
            seen = catalog_version.filter(|_| !self.is_rushed());
            let outcome = match lane {
                Lane::SmallFiles | Lane::LargeFiles if !is_news => continue,
                Lane::SmallFiles => self.merge_small_files(u64::MAX, self.background()).await,
                Lane::LargeFiles => self.rewrite_large_files(self.background()).await,
                Lane::Expiry => self.keep_up(JobKind::Expire, &self.expiries, u64::MAX).await,
                Lane::Transforms => {
                    self.keep_up(JobKind::Transform, &self.transforms, u64::MAX).await
                }
            };
            report("compaction", outcome);
        }
    }

    async fn keep_collecting(self: Arc<Self>) {
        let (clock, interval, mut swept_at) = (self.store.clock(), self.options.interval, None);
        loop {
            clock.sleep(interval * SLOW_INTERVALS).await;
            if !self.store.is_leader() {
                continue;
            }
            report("deleting replaced files", self.collect().await);
            if swept_at.is_none_or(|at| clock.since(at) > interval * SWEEP_INTERVALS) {
                report("deleting leftover files", self.sweep().await);
                swept_at = Some(clock.now());
            }
        }
    }

    async fn keep_pinning(self: Arc<Self>) {
        loop {
            self.store.clock().sleep(self.pin_period()).await;
            self.store.drop_stale_snapshots();
            // A reader need not have the right to write.
            if let Err(error) = self.pin().await {
                tracing::debug!(%error, "long queries keep their files only for the grace");
            }
            self.clear_disk_cache();
            self.free_cached_columns_as_follower().await;
        }
    }

    /// The statement has done its job even if nothing can be deleted.
    async fn save_and_tidy(&self) -> Result<()> {
        let saved = self.store.save_checkpoint().await;
        report("deleting replaced files", self.collect().await);
        saved?;
        report("deleting leftover files", self.sweep().await);
        Ok(())
    }

    fn background(&self) -> Occasion {
        Occasion::Background(Some(self.options.interval * SLOW_INTERVALS))
    }

    fn table_ids(&self) -> Vec<TableId> {
        self.store.current().catalog.tables().map(|table| table.id).collect()
    }

    /// Some of a table's files, in order of id. Holding a snapshot would keep all from being deleted.
    fn files_of(&self, id: TableId, is_wanted: impl Fn(&DataFile) -> bool) -> Vec<Arc<DataFile>> {
        let snapshot = self.store.current();
        let files = snapshot.catalog.table(id).into_iter().flat_map(|table| table.files.values());
        files.filter(|file| is_wanted(file)).cloned().collect()
    }

    fn writer(&self, table: &Table) -> FileWriter {
        let options = self.options.write.clone();
        FileWriter::new(self.store.clone(), table.id, table.definition.clone(), options)
    }
}

/// Logs a failure that no caller waits for, and returns whether the chore succeeded.
fn report(chore: &str, outcome: std::result::Result<(), impl Display>) -> bool {
    outcome.inspect_err(|error| tracing::error!(%error, "{chore} failed")).is_ok()
}

fn kept_changing() -> Error {
    let message = "the table kept changing while this statement ran; run it again";
    Error::new(ErrorKind::Unavailable, message).because(Cause::Conflict)
}

/// Rows that were dropped or truncated while a chore moved them need no moving.
fn unless_overtaken(outcome: fulmar_realtime::Result<Version>) -> datafusion::common::Result<()> {
    match outcome {
        Ok(_)
        | Err(StoreError::Catalog(CatalogError::TableDropped | CatalogError::Conflict(_))) => {
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}
