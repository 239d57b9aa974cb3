//! Finding the version that was the newest at some time.
//!
//! Each group in the log has a later time than the one before, whatever the clock does. So a time is
//! *settled* once the log has a later one, and its version is found by bisecting the checkpoints and
//! reading on from one of them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, SystemTime};

use fulmar_catalog::Version;
use parking_lot::Mutex;

use crate::log::{Group, LOG_FOLDER, Read};
use crate::record::{StoredGroup, StoredTime};
use crate::{Result, Store, StoreError, Transaction};

/// A few megabytes. They are forgotten together, since any can be found again.
const MARKS_MAX: usize = 1 << 16;
/// How often a follower looks whether a time has been settled.
const PAUSE: Duration = Duration::from_millis(100);
/// How long it waits for the leader to settle it.
const LEADER_WAIT: Duration = Duration::from_secs(1);

/// Some of the log's groups: by its time, the first and the last version of each.
#[derive(Debug, Default)]
pub(crate) struct Timeline(Mutex<BTreeMap<StoredTime, (Version, Version)>>);

#[derive(Clone, Copy)]
struct Mark {
    time: StoredTime,
    first: Version,
    last: Version,
}

impl Timeline {
    fn note(&self, marks: &[Mark]) {
        let mut known = self.0.lock();
        if known.len() > MARKS_MAX {
            known.clear();
        }
        for mark in marks {
            let (first, last) = known.entry(mark.time).or_insert((mark.first, mark.last));
            (*first, *last) = (mark.first.min(*first), mark.last.max(*last));
        }
    }

    /// The last mark up to `time`, and the first version that is known to be later.
    fn around(&self, time: StoredTime) -> (Option<Mark>, Option<Version>) {
        let known = self.0.lock();
        let before = known.range(..=time).next_back();
        let after = known.range((Excluded(time), Unbounded)).next();
        (
            before.map(|(&time, &(first, last))| Mark { time, first, last }),
            after.map(|(_, it)| it.0),
        )
    }
}

impl Store {
    /// The version that was the newest at `time`, which messages call `name`.
    pub async fn version_at(&self, time: SystemTime, name: &str) -> Result<Version> {
        self.settle(time, name).await?;
        let found = self.search(time, Duration::ZERO).await?;
        match found.filter(|found| *found >= self.current().catalog.history().oldest) {
            Some(version) => Ok(version),
            None => Err(self.expired(format!("the version of {name}")).await?),
        }
    }

    /// A version such that all before it had stopped being the newest `age` ago. It is the last of
    /// those, or one from up to `slack` before that.
    pub async fn version_of_age(&self, age: Duration, slack: Duration) -> Result<Version> {
        let (now, newest) = (self.clock().now(), self.current());
        let (version, committed_at) = (newest.version, SystemTime::from(newest.committed_at));
        drop(newest);
        if age.is_zero() {
            return Ok(version);
        }
        let Some(cutoff) = now.checked_sub(age) else { return Ok(Version(0)) };
        let found = self.search(cutoff, slack).await?.unwrap_or_default();
        if committed_at <= now {
            return Ok(found);
        }
        // A clock that was once far ahead holds the log's times there, but not those of files.
        let mut checkpoints = self.checkpoints().await?.into_iter();
        let old = checkpoints.rfind(|(_, object)| SystemTime::from(object.last_modified) <= cutoff);
        Ok(old.map_or(found, |(saved, _)| found.max(Version(saved))))
    }

    /// Makes sure that no commit will get this time or an earlier one.
    async fn settle(&self, time: SystemTime, name: &str) -> Result<()> {
        let stored = StoredTime::from(time);
        let (mut is_quiet, mut may_ask) = (false, self.has_peers());
        while self.latest().await?.committed_at <= stored && !is_quiet {
            if time > self.clock().now() {
                return Err(StoreError::Invalid(format!(
                    "{name} is in the future, so its version is not known yet; use an earlier \
                     time, or leave AS OF out to read the newest version"
                )));
            }
            if self.is_leader() {
                self.commit(Transaction::default()).await?;
                continue;
            }
            // A cluster's leader does the same, if it answers soon and its clock is not behind.
            if std::mem::take(&mut may_ask) {
                self.clock().timeout(LEADER_WAIT, self.commit(Transaction::default())).await;
                continue;
            }
            // A follower cannot write, so it waits out a commit that may be under way.
            is_quiet =
                self.clock().since(time) >= self.options().lease / 3 || !self.has_leader().await?;
            if !is_quiet {
                self.clock().sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    /// The last version that was committed by `time`, or by up to `slack` before it. `None` if the
    /// log no longer tells.
    async fn search(&self, time: SystemTime, slack: Duration) -> Result<Option<Version>> {
        let (newest, time) = (self.current(), StoredTime::from(time));
        let end = Mark { time: newest.committed_at, first: newest.version, last: newest.version };
        let oldest = newest.catalog.history().oldest;
        drop(newest);
        // A checkpoint from before format 4 has no time.
        if end.time == StoredTime::default() && end.last > Version(0) {
            return Ok(None);
        }
        self.timeline.note(&[end]);
        if end.time <= time {
            return Ok(Some(end.last));
        }
        let (before, after) = self.timeline.around(time);
        let after = after.unwrap_or(end.last);
        let is_near = |mark: &Mark| {
            let gap = SystemTime::from(time).duration_since(mark.time.into());
            mark.last.0 + 1 == after.0 || gap.is_ok_and(|gap| gap < slack)
        };
        if let Some(mark) = before.filter(is_near) {
            return Ok(Some(mark.last));
        }
        if after <= oldest {
            return Ok(None);
        }
        let known = before.map_or(Version(0), |mark| mark.last);
        let saved = self.checkpoints().await?.into_keys().map(Version);
        let saved = saved.filter(|saved| known < *saved && *saved < after);
        let starts = Vec::from_iter([known].into_iter().chain(saved));
        for &start in &starts[self.bisect(&starts, time).await?..] {
            let Some(found) = self.read_past(start, time).await? else { continue };
            let time_of_found = match found {
                Version(0) => Some(StoredTime::default()),
                _ if found > start || found == known => return Ok(Some(found)),
                _ => self.time_of_checkpoint(found).await?,
            };
            let mark = time_of_found.map(|time| Mark { time, first: found, last: found });
            self.timeline.note(mark.as_slice());
            return Ok(mark.filter(|mark| mark.time <= time).map(|mark| mark.last));
        }
        Ok(None)
    }

    /// The place of the last of `starts` that is not followed by a later time, or else of the first.
    async fn bisect(&self, starts: &[Version], time: StoredTime) -> Result<usize> {
        let (mut low, mut high) = (0, starts.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            let next = match self.log.read_after(starts[middle]).read().await? {
                Read::Groups(groups) => Some(self.mark_of(&groups[0])?),
                Read::End | Read::Gone => None,
            };
            self.timeline.note(next.as_slice());
            *(if next.is_some_and(|next| next.time > time) { &mut high } else { &mut low }) =
                middle;
        }
        Ok(low)
    }

    /// The version before the first group after `start` that is later than `time`.
    async fn read_past(&self, start: Version, time: StoredTime) -> Result<Option<Version>> {
        let mut reader = self.log.read_after(start);
        while let Read::Groups(groups) = reader.read().await? {
            let marks = groups.iter().map(|group| self.mark_of(group));
            let marks = marks.collect::<Result<Vec<_>>>()?;
            if let Some(later) = marks.iter().position(|mark| mark.time > time) {
                // A time such as `now() - INTERVAL '5 minutes'` will be asked for again, a bit later.
                self.timeline.note(&marks[later.saturating_sub(1)..]);
                return Ok(Some(Version(marks[later].first.0 - 1)));
            }
            self.timeline.note(&marks[marks.len() - 1..]);
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    async fn time_of_checkpoint(&self, version: Version) -> Result<Option<StoredTime>> {
        let saved = self.load_checkpoint(Version(version.0 - 1), version).await?;
        Ok(saved.map(|saved| saved.committed_at).filter(|time| *time != StoredTime::default()))
    }

    fn mark_of(&self, group: &Group) -> Result<Mark> {
        let stored = StoredGroup::decode(&group.payload)
            .map_err(|error| StoreError::unreadable(self.name_of(LOG_FOLDER), error))?;
        Ok(Mark { time: stored.committed_at, first: group.first, last: group.last() })
    }
}
