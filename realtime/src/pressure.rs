//! Keeping memtables bounded: asking for flushes, and making writers wait for them.

use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use crate::snapshot::Step;
use crate::{Result, Store, StoreError};

/// Upkeep is woken each time the memtables grow past a multiple of this, not by every commit.
const ATTENTION_BYTES: usize = 1 << 20;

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

    pub(crate) async fn wait_for_room(&self) -> Result<()> {
        let bytes_max = self.options().memtable_bytes_max;
        if self.current().memtable_bytes() <= bytes_max {
            return Ok(());
        }
        // Only the leader flushes.
        self.become_leader().await?;
        let deadline = Instant::now() + self.options().flush_wait;
        loop {
            let flushed = pin!(self.published.catalog_changed.notified());
            self.check_is_open()?;
            let bytes = self.current().memtable_bytes();
            if bytes <= bytes_max {
                return Ok(());
            }
            self.attention.notify_one();
            let failure = self.flush_failure.lock().clone();
            let cause = match failure {
                Some(failure) => format!("flushing them fails: {failure}"),
                None if timeout_at(deadline, flushed).await.is_ok() => continue,
                None => "flushing has not kept up; try again, or raise `memtable_bytes_max`".into(),
            };
            return Err(StoreError::Unavailable(format!(
                "the memtables are full with {bytes} bytes, and {cause}"
            )));
        }
    }
}
