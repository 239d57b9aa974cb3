//! Lets old versions expire, and deletes what only they needed.
//!
//! ```text
//! replaced ──retention──► expired, by a record in the log ──grace──► files deleted
//! ```
//!
//! The log goes as it expires. The grace lets a query in another process finish, or lease its files. A folder that no other
//! process has open needs none.

use std::time::{Duration, SystemTime};

use datafusion::common::Result;
use fulmar_catalog::{History, Version};

use super::Chores;
use super::collect::Collected;

/// A version may outlast its retention by this part of it, which spares a search of the log.
const SLACK_PARTS: u32 = 32;
/// Thinning leaves a checkpoint in each such part of the retention, so that the log can still be
/// trimmed as it expires.
const THINNING_PARTS: u32 = 8;

/// While no retention is set, history takes no more than this part of a disk's free room.
const ROOM_PARTS: u64 = 4;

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
        let period = match self.history().is_retention_set() {
            true => self.retention() / SLACK_PARTS,
            false => self.options.interval,
        };
        let is_due = ran_at.is_none_or(|at| self.store.clock().since(at) >= period);
        if is_due { self.collect().await } else { Ok(()) }
    }

    pub(super) async fn collect_keeping(&self, keep: Keep) -> Result<Collected> {
        let progress = &mut *self.collecting.lock().await;
        self.store.become_leader().await?;
        progress.ran_at = Some(self.store.clock().now());
        self.free_cached_columns(progress);
        let is_forced = matches!(keep, Keep::Only(Some(_)));
        let grace = if is_forced { Duration::ZERO } else { self.options.grace };
        let (before, is_past_grace) = (self.history().oldest, self.has_passed(grace));
        let retained = self.store.current().catalog.retired().size() as u64;
        // First, since the next expiry may start the grace anew.
        let mut collected = match is_past_grace && !grace.is_zero() {
            true => self.delete_retired(self.graced()).await?,
            false => Collected { retained, ..Collected::default() },
        };

        let oldest = self.oldest_to_keep(keep).await?.max(before);
        let frees_files = is_past_grace && {
            let (catalog, graced) = (&self.store.current().catalog, self.graced());
            catalog.retired().values().any(|file| graced < file.since && file.since <= oldest)
        };
        // The record is a version too, so an idle database would write one after another.
        let is_worth_a_record = frees_files
            || oldest > before
                && (matches!(keep, Keep::Only(_))
                    || self.store.last_checkpoint(oldest).await? > before);
        if is_worth_a_record && let Err(error) = self.store.expire_before(oldest, frees_files).await
        {
            if !is_forced || self.store.check_disk_has_room().is_ok() {
                return Err(error.into());
            }
            // Even the reserve is used up, and deleting is what makes room for the record.
            self.store.trim(oldest).await?;
            collected = self.delete_retired(oldest).await?;
            self.store.expire_before(oldest, true).await?;
        }

        let oldest = self.history().oldest;
        if oldest > progress.trimmed_before {
            self.store.trim(oldest).await?;
            progress.trimmed_before = oldest;
        }
        if grace.is_zero() || frees_files && self.has_passed(grace) {
            let last = self.delete_retired(self.graced()).await?;
            collected = Collected { deleted: collected.deleted + last.deleted, ..last };
        }
        self.store.thin_checkpoints(self.retention() / THINNING_PARTS).await?;
        Ok(collected)
    }

    async fn oldest_to_keep(&self, keep: Keep) -> Result<Version> {
        let retention = self.retention();
        let slack = match keep {
            Keep::Only(Some(age)) => {
                return Ok(self.store.version_of_age(age, Duration::ZERO).await?);
            }
            Keep::Only(None) => Duration::ZERO,
            Keep::Enough => retention / SLACK_PARTS,
        };
        let by_age = self.store.version_of_age(retention, slack).await?;
        if self.history().is_retention_set() {
            return Ok(by_age);
        }
        // An hour of heavy ingest would fill most disks, and nobody has asked for it.
        let room = self.store.free_bytes().unwrap_or(u64::MAX) / ROOM_PARTS;
        Ok(by_age.max(self.store.oldest_within(room.min(self.options.history_bytes_max)).await?))
    }

    /// Whether the files of the versions before [`Self::graced`] may go.
    fn has_passed(&self, grace: Duration) -> bool {
        let now = self.store.clock().now();
        // A time far ahead comes from a clock that has been put right since.
        let apart = |at| now.duration_since(at).unwrap_or_else(|ahead| ahead.duration());
        self.history().grace.is_none_or(|(_, from)| apart(from) >= grace) || self.store.is_alone()
    }

    fn graced(&self) -> Version {
        self.history().grace.map_or(Version(0), |(oldest, _)| oldest)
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

    /// A follower collects nothing, and may not even see a file between its retirement and its end.
    pub(super) async fn free_cached_columns_as_follower(&self) {
        if self.store.is_leader() {
            return;
        }
        let progress = &mut *self.collecting.lock().await;
        if self.store.current().version > progress.freed_through {
            self.free_cached_columns(progress);
            let known = self.known_files();
            self.storage.cache.forget(|file| !known.contains(&file));
        }
    }

    fn history(&self) -> History {
        self.store.current().catalog.history().clone()
    }

    fn retention(&self) -> Duration {
        self.history().retention().duration
    }
}
