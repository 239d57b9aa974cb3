//! Earlier versions: rebuilding them, keeping a few at hand, and holding on to their files.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use fulmar_catalog::stored::FormatError;
use fulmar_catalog::{FileId, Version};
use fulmar_exec::Encoding;
use parking_lot::Mutex;

use crate::log::Read;
use crate::memtable::Run;
use crate::{Result, Snapshot, Store, StoreError};

const KEPT_MAX: usize = 32;
/// A kept snapshot holds its files, so one that is not used for this long is dropped.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// Roughly what a file's entry takes, and again each of its columns.
const ENTRY_BYTES: usize = 160;

#[derive(Debug, Default)]
pub(crate) struct Past {
    /// From the least recently used.
    kept: Mutex<Vec<Kept>>,
    /// The files of the snapshots that have been rebuilt, by the address of their `readers`.
    files: Mutex<HashMap<usize, (FileId, Weak<()>)>>,
    /// One at a time bounds their memory, and lets each start from the last.
    rebuilding: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Kept {
    snapshot: Arc<Snapshot>,
    /// The end of a group at or before it, from where replay can go on. `None` if it was rewound.
    resumes_after: Option<Version>,
    bytes: usize,
    used_at: SystemTime,
}

impl Past {
    fn get(&self, version: Version, now: SystemTime) -> Option<Arc<Snapshot>> {
        let mut kept = self.kept.lock();
        let at = kept.iter().position(|it| it.snapshot.version == version)?;
        kept[at..].rotate_left(1);
        let found = kept.last_mut()?;
        found.used_at = now;
        Some(found.snapshot.clone())
    }

    fn nearest_before(&self, version: Version) -> Option<(Snapshot, Version)> {
        let kept = self.kept.lock();
        let earlier = kept.iter().filter(|it| it.snapshot.version < version);
        let earlier = earlier.filter_map(|it| Some((&it.snapshot, it.resumes_after?)));
        let (snapshot, after) = earlier.max_by_key(|(snapshot, _)| snapshot.version)?;
        Some((Snapshot::clone(snapshot), after))
    }

    fn keep(&self, new: Kept, bytes_max: usize) {
        let mut files = self.files.lock();
        files.retain(|_, (_, readers)| readers.strong_count() > 0);
        for file in new.snapshot.catalog.stored_tables().flat_map(|table| table.files.values()) {
            let readers = &file.readers.0;
            files.insert(Arc::as_ptr(readers).addr(), (file.id, Arc::downgrade(readers)));
        }
        let mut kept = self.kept.lock();
        kept.extend(Some(new).filter(|new| new.bytes <= bytes_max));
        while kept.len() > KEPT_MAX || kept.iter().map(|it| it.bytes).sum::<usize>() > bytes_max {
            kept.remove(0);
        }
    }
}

impl Store {
    /// Exactly this version. Its files stay for as long as it or their entries are held.
    pub async fn snapshot_at(&self, version: Version) -> Result<Arc<Snapshot>> {
        let mut newest = self.current();
        if newest.version < version {
            self.check_is_open()?;
            // Even on the leader: a follower may see a record before its commit has returned.
            self.catch_up().await?;
            newest = self.current();
        }
        if newest.version == version {
            return Ok(newest);
        }
        let (last, oldest) = (newest.version, newest.catalog.history().oldest);
        drop(newest);
        if last < version {
            return Err(StoreError::Invalid(format!(
                "there is no version {version} yet; use one from {oldest}, the oldest that is \
                 kept, to {last}, the newest"
            )));
        }
        let found = match self.past.get(version, self.clock().now()) {
            None if version >= oldest => Box::pin(self.rebuild(version)).await?,
            found => found,
        };
        // Only now that its files are held: whoever deletes them logs the expiry before looking.
        match found.filter(|_| version >= self.current().catalog.history().oldest) {
            Some(snapshot) => Ok(snapshot),
            None => Err(Box::pin(self.expired(format!("version {version}"))).await?),
        }
    }

    /// The retired files that a snapshot or a scan in this process still holds.
    pub fn retired_in_use(&self) -> BTreeSet<FileId> {
        self.drop_stale_snapshots();
        let (mut in_use, catalog) = (self.published.retired_in_use(), &self.current().catalog);
        let mut files = self.past.files.lock();
        files.retain(|_, (_, readers)| readers.strong_count() > 0);
        in_use.extend(
            files.values().map(|(id, _)| *id).filter(|id| catalog.retired().contains_key(id)),
        );
        in_use
    }

    /// Stops keeping the snapshots that have expired, or that are no longer asked for.
    pub fn drop_stale_snapshots(&self) {
        let oldest = self.current().catalog.history().oldest;
        let is_wanted =
            |it: &Kept| it.snapshot.version >= oldest && self.clock().since(it.used_at) < IDLE_MAX;
        self.past.kept.lock().retain(is_wanted);
    }

    /// The oldest version that can be read.
    pub async fn oldest_version(&self) -> Result<Version> {
        let oldest = self.current().catalog.history().oldest;
        // Before format 4, the log was trimmed without a record of it.
        if oldest == Version(0) && matches!(self.log.read_after(oldest).read().await?, Read::Gone) {
            return Ok(Version(self.checkpoints().await?.into_keys().next().unwrap_or_default()));
        }
        Ok(oldest)
    }

    pub(crate) async fn expired(&self, what: String) -> Result<StoreError> {
        let history = self.latest().await?.catalog.history().clone();
        let mut retention = history.retention().text;
        if !history.is_retention_set() {
            retention.push_str(" by default, and less when history grows large");
        }
        Ok(StoreError::Expired { what, oldest: self.oldest_version().await?, retention })
    }

    /// `None` if the log no longer leads to it.
    async fn rebuild(&self, version: Version) -> Result<Option<Arc<Snapshot>>> {
        let _turn = self.past.rebuilding.lock().await;
        if let Some(found) = self.past.get(version, self.clock().now()) {
            return Ok(Some(found));
        }
        let rewound = self.current().rewind(version)?;
        let (snapshot, resumes_after) = match rewound {
            Some(snapshot) => (snapshot, None),
            None => match self.replay_up_to(version).await? {
                Some((snapshot, after)) => (snapshot, Some(after)),
                None => return Ok(None),
            },
        };
        let encoding = self.options().encoding;
        let sealing = tokio::task::spawn_blocking(move || sealed(snapshot, encoding));
        let snapshot = Arc::new(sealing.await.map_err(FormatError::unstorable)?);
        let files = snapshot.catalog.stored_tables().flat_map(|table| table.files.values());
        let entries: usize = files.map(|file| 1 + file.columns.len()).sum();
        let (bytes, used_at) =
            (snapshot.memtable_bytes() + entries * ENTRY_BYTES, self.clock().now());
        let kept = Kept { snapshot: snapshot.clone(), resumes_after, bytes, used_at };
        self.past.keep(kept, self.options().memtable_bytes_max / 2);
        // It may have expired meanwhile, which another process learns only so.
        self.latest().await?;
        Ok(Some(snapshot))
    }

    /// Replays from the nearest checkpoint or kept snapshot. Also gives where replay can go on.
    async fn replay_up_to(&self, version: Version) -> Result<Option<(Snapshot, Version)>> {
        let (mut snapshot, mut after) = self.past.nearest_before(version).unwrap_or_default();
        let mut stopped_at = None;
        // The log may be trimmed up to a later checkpoint meanwhile.
        while stopped_at.replace(snapshot.version) != Some(snapshot.version) {
            if let Some(saved) = self.load_checkpoint(snapshot.version, version).await? {
                (after, snapshot) = (saved.version, saved);
            }
            let mut reader = self.log.read_after(after);
            while snapshot.version < version
                && let Read::Groups(groups) = reader.read().await?
            {
                snapshot.advance(self.replay(&snapshot, &groups, version)?)?;
                let ends = groups.iter().map(|group| group.last());
                after = ends.take_while(|end| *end <= version).last().unwrap_or(after);
                tokio::task::yield_now().await;
            }
            if snapshot.version == version {
                return Ok(Some((snapshot, after)));
            }
        }
        Ok(None)
    }
}

/// Sorts and encodes its memtables as the newest version's are, so that they scan as quickly.
fn sealed(mut snapshot: Snapshot, encoding: Encoding) -> Snapshot {
    for id in Vec::from_iter(snapshot.memtables().map(|(table, _)| table.id)) {
        snapshot.edit_memtable(id, |table, memtable| {
            while let Some(inputs) = memtable.due_to_seal(encoding).map(<[_]>::to_vec)
                && let Ok(merged) = Run::merge(&table.definition, &inputs, Some(encoding))
            {
                memtable.replace(&inputs, merged);
            }
        });
    }
    snapshot
}
