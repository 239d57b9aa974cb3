//! Following the log: catching up with its end.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use fulmar_catalog::Version;
use tokio::sync::Mutex;

use crate::log::{Group, LOG_FOLDER, LogReader, Read};
use crate::record::StoredGroup;
use crate::snapshot::Step;
use crate::{Result, Snapshot, Store, StoreError};

/// A handle's place in the log.
#[derive(Debug, Default)]
pub(crate) struct Follower {
    place: Mutex<Place>,
    /// How many catch-ups have begun.
    begun: AtomicU64,
    /// When the last one that succeeded began.
    pub complete_as_of: parking_lot::Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Place {
    /// With the version that it has read up to.
    reader: Option<(Version, Box<dyn LogReader>)>,
    /// The number of the last catch-up that succeeded.
    finished: u64,
}

impl Store {
    /// Publishes every record that was acknowledged before the call.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let begun_before = self.follower.begun.load(SeqCst);
        let mut place = self.follower.place.lock().await;
        // Callers that queue behind one request share the next.
        if place.finished > begun_before {
            return Ok(());
        }
        let number = self.follower.begun.fetch_add(1, SeqCst) + 1;
        let (begun_at, mut gone_after) = (Instant::now(), None);
        loop {
            let snapshot = self.current();
            let version = snapshot.version;
            // Taken out, so that a failure or a cancellation leaves no reader that is ahead.
            let mut reader = match place.reader.take() {
                Some((read_through, reader)) if read_through == version => reader,
                _ => self.log.read_after(version),
            };
            let read = reader.read().await?;
            if !matches!(read, Read::End) {
                self.check_is_in_place()?;
            }
            match read {
                Read::End => {
                    *place = Place { reader: Some((version, reader)), finished: number };
                    *self.follower.complete_as_of.lock() = Some(begun_at);
                    return Ok(());
                }
                Read::Groups(groups) => {
                    let step = self.replay(&snapshot, &groups, Version(u64::MAX))?;
                    let read_through = step.to;
                    self.published.advance(step)?;
                    groups.iter().for_each(|group| self.count_unsaved(group));
                    place.reader = Some((read_through, reader));
                }
                Read::Gone if gone_after == Some(version) => {
                    let problem = format!("the records after version {version} are missing");
                    return Err(StoreError::damaged(self.name_of(LOG_FOLDER), problem));
                }
                Read::Gone => {
                    gone_after = Some(version);
                    self.restore_checkpoint().await?;
                }
            }
        }
    }

    /// Jumps to the newest checkpoint, if that is ahead.
    pub(crate) async fn restore_checkpoint(&self) -> Result<()> {
        let after = self.current().version;
        if let Some(snapshot) = self.load_checkpoint(after, Version(u64::MAX)).await? {
            self.forwarding.awaited.note_gap();
            self.published.restore(snapshot);
            self.unsaved_log_bytes.store(0, Relaxed);
        }
        Ok(())
    }

    pub(crate) fn count_unsaved(&self, group: &Group) {
        let bytes = group.payload.len() + self.log.group_overhead_bytes();
        self.unsaved_log_bytes.fetch_add(bytes, Relaxed);
    }

    /// The step over the records of `groups` that follow `snapshot`, as far as `through`.
    pub(crate) fn replay(
        &self,
        snapshot: &Snapshot,
        groups: &[Group],
        through: Version,
    ) -> Result<Step> {
        let mut step = Step::replaying(snapshot);
        let name =
            |step: &Step| format!("record {} of {}", step.to.0 + 1, self.name_of(LOG_FOLDER));
        for group in groups {
            if step.to == through {
                break;
            }
            let taken = (step.to.0 + 1).saturating_sub(group.first.0) as usize;
            let group = StoredGroup::decode(&group.payload)
                .map_err(|error| StoreError::unreadable(name(&step), error))?;
            step.committed_at = step.committed_at.max(group.committed_at);
            for record in group.records.iter().skip(taken) {
                if step.to == through {
                    return Ok(step);
                }
                let transaction =
                    record.load().map_err(|error| StoreError::unreadable(name(&step), error))?;
                step.add(&transaction, group.committed_at.into())
                    .map_err(|error| StoreError::damaged(name(&step), error))?;
                self.forwarding.awaited.note(&transaction.marks, step.to);
            }
        }
        Ok(step)
    }
}
