//! Keeping memtables and the queue of commits bounded: asking for flushes, and making writers wait for them.

use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::snapshot::Step;
use crate::{Result, Store, StoreError};

/// Upkeep is woken each time the memtables grow past a multiple of this, not by every commit.
const ATTENTION_BYTES: usize = 1 << 20;

/// The rows that are on their way into the log take about this much at most, or one write's.
const QUEUED_BYTES_MAX: usize = 32 << 20;

#[derive(Debug)]
pub(crate) struct QueueRoom(Arc<Semaphore>);

/// A write's share of [`QueueRoom`].
pub(crate) type Room = OwnedSemaphorePermit;

impl Default for QueueRoom {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(QUEUED_BYTES_MAX)))
    }
}

impl Store {
    /// Waits until there may be something new to flush, merge or checkpoint. For one caller only.
    pub async fn needs_attention(&self) {
        self.attention.notified().await;
    }

    /// Says why flushing fails, or that it works again. Writers who find the memtables full get the
    /// failure at once.
    pub fn report_flush_failure(&self, failure: Option<String>) {
        *self.flush_failure.lock() = failure;
        self.published.catalog_changed.notify_waiters();
    }

    /// Publishes the leader's own records.
    pub(crate) fn publish_own(&self, step: Step) -> Result<()> {
        let level = || self.current().memtable_bytes() / ATTENTION_BYTES;
        let (level_before, changes_catalog) = (level(), step.catalog_version.is_some());
        self.published.advance(step)?;
        if changes_catalog || level() != level_before {
            self.attention.notify_one();
        }
        Ok(())
    }

    /// Waits until the queue and the memtables can take rows. Writers that wait for a flush keep
    /// their place in the queue, so the end of a flush lets in only as many as that holds.
    pub(crate) async fn take_room(&self, bytes: usize) -> Result<Room> {
        let began = self.clock().now();
        let room = self.take_room_in(&self.leader.queue_room, bytes).await?;
        self.wait_for_room(began).await?;
        Ok(room)
    }

    pub(crate) async fn take_room_in(&self, queue: &QueueRoom, bytes: usize) -> Result<Room> {
        let (queue, bytes) = (&queue.0, bytes.min(QUEUED_BYTES_MAX) as u32);
        if let Ok(room) = queue.clone().try_acquire_many_owned(bytes) {
            return Ok(room);
        }
        let room = queue.clone().acquire_many_owned(bytes);
        let room = self.clock().timeout(self.options().flush_wait, room).await;
        room.and_then(Result::ok).ok_or_else(|| {
            let busy = "rows are arriving faster than they can be saved; try again";
            StoreError::Unavailable(busy.into())
        })
    }

    async fn wait_for_room(&self, began: SystemTime) -> Result<()> {
        self.check_disk_has_room()?;
        let bytes_max = self.options().memtable_bytes_max;
        if self.current().memtable_bytes() <= bytes_max {
            return Ok(());
        }
        // Only the leader flushes.
        self.become_leader().await?;
        loop {
            let flushed = pin!(self.published.catalog_changed.notified());
            self.check_is_open()?;
            let bytes = self.current().memtable_bytes();
            if bytes <= bytes_max {
                return Ok(());
            }
            if self.has_peers() && !self.is_leader() {
                return Err(StoreError::not_leader());
            }
            self.attention.notify_one();
            let failure = self.flush_failure.lock().clone();
            let patience = self.options().flush_wait.saturating_sub(self.clock().since(began));
            let cause = match failure {
                Some(failure) => format!("flushing them fails: {failure}"),
                None if !patience.is_zero()
                    && self.clock().timeout(patience, flushed).await.is_some() =>
                {
                    continue;
                }
                None => "flushing has not kept up; try again, or raise `memtable_bytes_max`".into(),
            };
            return Err(StoreError::Unavailable(format!(
                "the memtables are full with {bytes} bytes, and {cause}"
            )));
        }
    }
}
