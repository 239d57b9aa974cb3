//! Lets old versions expire, and deletes what only they needed.
//!
//! ```text
//! replaced ──retention──► expired, by a record in the log ──grace──► deleted
//! ```
//!
//! The grace lets a query in another process finish, or lease its files. A folder that no other
//! process has open needs none.

use std::time::{Duration, SystemTime};

use datafusion::common::Result;
use fulmar_catalog::Version;

use super::Chores;
use super::collect::Collected;

/// A version may outlast its retention by this part of it, which spares a search of the log.
const SLACK_PARTS: u32 = 32;
/// Thinning leaves a checkpoint in each such part of the retention, so that the log can still be
/// trimmed as it expires.
const THINNING_PARTS: u32 = 8;

/// What earlier passes have done.
#[derive(Debug, Default)]
pub(super) struct Progress {
    ran_at: Option<SystemTime>,
    trimmed_before: Version,
    /// The cached columns of the files that were retired up to this have been freed.
    freed_through: Version,
}

/// Which versions a pass keeps.
#[derive(Clone, Copy, Debug)]
pub(super) enum Keep {
    /// Those within the retention, and older ones whose expiry would free nothing.
    Enough,
    /// Just those within the retention, or within this time and with no grace.
    Only(Option<Duration>),
}

impl Chores {
    pub(super) async fn collect(&self) -> Result<()> {
        self.collect_keeping(Keep::Enough).await.map(drop)
    }

    /// For a caller that comes far more often than versions expire.
    pub(super) async fn collect_if_due(&self) -> Result<()> {
        let ran_at = self.collecting.lock().await.ran_at;
        let slack = self.retention() / SLACK_PARTS;
        let is_due = ran_at.is_none_or(|at| self.store.clock().since(at) >= slack);
        if is_due { self.collect().await } else { Ok(()) }
    }

    pub(super) async fn collect_keeping(&self, keep: Keep) -> Result<Collected> {
        let progress = &mut *self.collecting.lock().await;
        self.store.become_leader().await?;
        progress.ran_at = Some(self.store.clock().now());
        self.free_cached_columns(progress);
        let (age, grace) = match keep {
            Keep::Only(Some(age)) => (age, Duration::ZERO),
            _ => (self.retention(), self.options.grace),
        };
        let mut collected = Collected::default();
        if self.has_passed(grace) {
            // First, since the next expiry starts the grace anew.
            if !grace.is_zero() {
                collected = self.delete_before(self.oldest(), progress).await?;
            }
            let has_expired = self.expire(age, keep, progress).await?;
            if grace.is_zero() || has_expired && self.has_passed(grace) {
                let last = self.delete_before(self.oldest(), progress).await?;
                collected = Collected { deleted: collected.deleted + last.deleted, ..last };
            }
        } else {
            collected.retained = self.store.current().catalog.retired().size() as u64;
        }
        self.store.thin_checkpoints(self.retention() / THINNING_PARTS).await?;
        Ok(collected)
    }

    /// Gives up the versions that stopped being the newest `age` ago, and says if there were any.
    async fn expire(&self, age: Duration, keep: Keep, progress: &mut Progress) -> Result<bool> {
        let is_asked = matches!(keep, Keep::Only(_));
        let slack = if is_asked { Duration::ZERO } else { age / SLACK_PARTS };
        let (before, oldest) = (self.oldest(), self.store.version_of_age(age, slack).await?);
        let frees_files = || {
            let catalog = &self.store.current().catalog;
            catalog.retired().values().any(|file| before < file.since && file.since <= oldest)
        };
        // The record is a version too, so an idle database would write one after another.
        if oldest <= before
            || !(is_asked || frees_files() || self.store.last_checkpoint(oldest).await? > before)
        {
            return Ok(false);
        }
        if let Err(error) = self.store.expire_before(oldest).await {
            if !matches!(keep, Keep::Only(Some(_))) || self.store.check_disk_has_room().is_ok() {
                return Err(error.into());
            }
            // Even the reserve is used up, and deleting is what makes room for the record.
            self.delete_before(oldest, progress).await?;
            self.store.expire_before(oldest).await?;
        }
        Ok(true)
    }

    async fn delete_before(&self, oldest: Version, progress: &mut Progress) -> Result<Collected> {
        if oldest > progress.trimmed_before {
            self.store.trim(oldest).await?;
            progress.trimmed_before = oldest;
        }
        self.delete_retired(oldest).await
    }

    /// Whether the last expiry is past its grace.
    fn has_passed(&self, grace: Duration) -> bool {
        let expired_at = self.store.current().catalog.history().expired_at;
        let now = self.store.clock().now();
        // A time far ahead comes from a clock that has been put right since.
        let apart = |at| now.duration_since(at).unwrap_or_else(|ahead| ahead.duration());
        expired_at.is_none_or(|at| apart(at) >= grace) || self.store.is_alone()
    }

    /// Once for each file, so that one which old versions are read from may be cached again.
    fn free_cached_columns(&self, progress: &mut Progress) {
        let snapshot = self.store.current();
        let (retired, after) = (snapshot.catalog.retired(), progress.freed_through);
        if retired.values().any(|file| file.since > after) {
            self.storage.cache.forget(|id| retired.get(&id).is_some_and(|file| file.since > after));
        }
        progress.freed_through = snapshot.version;
    }

    fn oldest(&self) -> Version {
        self.store.current().catalog.history().oldest
    }

    fn retention(&self) -> Duration {
        self.store.current().catalog.history().retention().duration
    }
}
