//! An open database. Commits, replay, history and back-pressure each add their part in a file of
//! their own.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};
use std::{fs, io};

use async_trait::async_trait;
use fulmar_catalog::Version;
use fulmar_exec::{SnapshotSource, TableSnapshots, UntakenSnapshots};
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::commit::Leader;
use crate::durable::DurableFolder;
use crate::footprint::LogSizes;
use crate::forward::Forwarding;
use crate::line::Lines;
use crate::log::Log;
use crate::moves::Moves;
use crate::past::Past;
use crate::pauses::Pauses;
use crate::published::Published;
use crate::replay::Follower;
use crate::root::{self, Marker, Presence};
use crate::timeline::Timeline;
use crate::whereabouts::Site;
use crate::writes::Writes;
use crate::{Disk, Result, Snapshot, StoreError, StoreOptions};

/// A handle on a database. Any number may read; the first to write leads until it closes.
#[derive(Debug)]
pub struct Store {
    this: Weak<Self>,
    /// The path or URL by which messages name it.
    place: String,
    options: StoreOptions,
    objects: Arc<dyn ObjectStore>,
    /// The same as `objects`, if the database is local.
    folder: Option<DurableFolder>,
    presence: Mutex<Option<Presence>>,
    is_closed: AtomicBool,
    pub(crate) is_marked: AtomicBool,
    pub(crate) runtime: Handle,
    pub(crate) log: Box<dyn Log>,
    pub(crate) published: Arc<Published>,
    pub(crate) leader: Leader,
    pub(crate) follower: Follower,
    pub(crate) forwarding: Forwarding,
    /// For the queries of sessions that are not the database's own.
    pub untaken_snapshots: UntakenSnapshots,
    pub(crate) past: Past,
    pub(crate) timeline: Timeline,
    pub(crate) log_sizes: LogSizes,
    pub(crate) lines: Arc<Lines>,
    pub(crate) moves: Moves,
    pub(crate) pauses: Pauses,
    pub(crate) writes: Writes,
    pub(crate) attention: Notify,
    pub(crate) flush_failure: Mutex<Option<String>>,
    /// How much log there is after the last checkpoint.
    pub(crate) unsaved_log_bytes: AtomicUsize,
    pub(crate) saved_catalog_bytes: AtomicUsize,
}

impl Store {
    /// Opens the database in a folder, which becomes one if it is missing or empty. Does not take
    /// the right to write.
    pub async fn open_folder(path: &Path, options: StoreOptions) -> Result<Arc<Self>> {
        let path = &make_folder(&*options.disk, path).map_err(|error| {
            let path = path.display();
            StoreError::Invalid(format!("cannot use {path} as a database's folder: {error}"))
        })?;
        let site = Site::in_folder(DurableFolder::new(path, &options)?, options);
        if root::read_marker(&site.objects, &site.place).await? == Marker::Missing {
            root::mark_as_database(&site.objects).await?;
        }
        site.move_log_if_asked().await?;
        let presence = Presence::announce(path, &*site.options.clock).await?;
        let site = site.anchored()?;
        // Only now can the log no longer move.
        let log = site.open_log(root::read_marker(&site.objects, &site.place).await?).await?;
        Self::open(site, log, Some(presence), true).await
    }

    /// Opens the database at the root of `objects`, which must support put-if-absent, and which
    /// messages call `place`. Writes nothing before the first commit, unless it moves the log.
    pub async fn open_bucket(
        place: &str,
        objects: Arc<dyn ObjectStore>,
        options: StoreOptions,
    ) -> Result<Arc<Self>> {
        let site = Site::in_bucket(place, objects, options);
        site.move_log_if_asked().await?;
        let marker = root::read_marker(&site.objects, place).await?;
        let log = site.open_log(marker).await?;
        Self::open(site, log, None, marker != Marker::Missing).await
    }

    async fn open(
        site: Site,
        log: Box<dyn Log>,
        presence: Option<Presence>,
        is_marked: bool,
    ) -> Result<Arc<Self>> {
        let Site { place, objects, folder, options } = site;
        let store = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            place,
            published: Published::new(options.encoding, Handle::current()),
            options,
            objects,
            folder,
            presence: Mutex::new(presence),
            is_closed: AtomicBool::new(false),
            is_marked: AtomicBool::new(is_marked),
            runtime: Handle::current(),
            log,
            leader: Leader::default(),
            follower: Follower::default(),
            forwarding: Forwarding::default(),
            untaken_snapshots: UntakenSnapshots::default(),
            past: Past::default(),
            timeline: Timeline::default(),
            log_sizes: LogSizes::default(),
            lines: Arc::default(),
            moves: Moves::default(),
            pauses: Pauses::default(),
            writes: Writes::default(),
            attention: Notify::new(),
            flush_failure: Mutex::default(),
            unsaved_log_bytes: AtomicUsize::new(0),
            saved_catalog_bytes: AtomicUsize::new(0),
        });
        store.restore_checkpoint().await?;
        store.catch_up().await?;
        Ok(store)
    }

    /// The store rooted at the database, where data files go. A finished put is durable.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// Writes the marker of a new database in a bucket, which must come before any other object.
    pub async fn mark_as_database(&self) -> Result<()> {
        if !self.is_marked.load(SeqCst) {
            root::mark_as_database(self.objects()).await?;
            self.is_marked.store(true, SeqCst);
        }
        Ok(())
    }

    pub fn options(&self) -> &StoreOptions {
        &self.options
    }

    /// The newest version that this handle has seen.
    pub fn current(&self) -> Arc<Snapshot> {
        self.published.current()
    }

    /// A snapshot with every write that any process has had acknowledged. Free on the leader.
    pub async fn latest(&self) -> Result<Arc<Snapshot>> {
        self.check_is_open()?;
        if !self.is_leader() {
            self.catch_up().await?;
        }
        Ok(self.current())
    }

    /// A snapshot with every write that was acknowledged before `time`, or before now. It is free
    /// too if this handle has read the log to its end since then.
    pub async fn latest_as_of(&self, time: Option<Instant>) -> Result<Arc<Snapshot>> {
        if time.is_some() && *self.follower.complete_as_of.lock() > time {
            return self.check_is_open().map(|()| self.current());
        }
        self.latest().await
    }

    /// Whether it is known that no other handle has the database open. Never so in a bucket.
    pub fn is_alone(&self) -> bool {
        self.is_leader() && self.presence.lock().as_ref().is_some_and(Presence::is_alone)
    }

    /// Deletes the parts of objects whose writers were killed before `time`. In a bucket that is
    /// left to its rule for incomplete uploads.
    pub async fn delete_unfinished_before(&self, time: SystemTime) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        folder.check_is_in_place()?;
        match folder.delete_staged_before(time).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(StoreError::Unavailable(format!("cannot tidy {folder}: {error}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a store is only ever reached through its Arc")
    }

    pub(crate) fn folder_path(&self) -> Option<&Path> {
        self.folder.as_ref().map(|_| Path::new(&self.place))
    }

    /// How messages name one of the database's files.
    pub(crate) fn name_of(&self, path: impl Display) -> String {
        format!("{}/{path}", self.place.trim_end_matches('/'))
    }

    pub fn check_is_open(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) { Err(StoreError::Closed) } else { Ok(()) }
    }

    /// Keeps a handle that outlived its folder from mixing its history with another database's.
    pub(crate) fn check_is_in_place(&self) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), DurableFolder::check_is_in_place)
    }

    /// A local object can be listed although its put failed, or was killed, before its name was synced.
    pub(crate) async fn make_names_durable(&self, folder: &str) -> Result<()> {
        let Some(local) = &self.folder else { return Ok(()) };
        Ok(local.sync(&folder.into(), 0..2).await?)
    }

    /// Refuses new rows while the disk has room only for removing data.
    pub fn check_disk_has_room(&self) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), |folder| folder.reserve.check())
    }

    pub(crate) fn refuse_more_work(&self) {
        self.is_closed.store(true, SeqCst);
        self.published.catalog_changed.notify_waiters();
    }

    /// Stops counting as a reader.
    pub(crate) fn leave(&self) {
        self.presence.lock().take();
    }
}

/// Makes the folder, durably, if it is missing, and returns its one true path.
fn make_folder(disk: &dyn Disk, path: &Path) -> io::Result<std::path::PathBuf> {
    let missing = std::path::absolute(path)?.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(path)?;
    let path = path.canonicalize()?;
    path.ancestors().skip(1).take(missing).try_for_each(|folder| disk.sync_path(folder))?;
    Ok(path)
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
