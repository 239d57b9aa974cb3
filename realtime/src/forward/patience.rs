//! Waiting, for a bounded time, for a cluster to have a leader again.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use fulmar_catalog::Version;

use crate::{Result, Store, StoreError};

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(200);

/// Spaces out the tries of one request. Its time counts from the first failure.
#[derive(Debug)]
pub struct Patience<'a> {
    store: &'a Store,
    failing_since: Option<SystemTime>,
    /// The first is none, as the sender may only have had to catch up.
    next_pause: Duration,
}

impl Store {
    pub fn patience(&self) -> Patience<'_> {
        Patience { store: self, failing_since: None, next_pause: Duration::ZERO }
    }

    /// Catches up with a version that the leader has named.
    pub async fn reach(&self, version: Version) -> Result<()> {
        let mut patience = self.patience();
        while self.current().version < version {
            match self.latest().await.map(|latest| latest.version) {
                Ok(reached) if reached >= version => break,
                Ok(_) => patience.pause(&"this node's log is behind the leader's").await?,
                Err(cause) => patience.pause(&cause).await?,
            }
        }
        Ok(())
    }
}

impl Patience<'_> {
    /// Waits before the next try, or fails if there is to be none.
    pub async fn pause(&mut self, cause: &(dyn Display + Sync)) -> Result<()> {
        self.store.check_is_open()?;
        let (clock, wait) = (self.store.clock(), self.store.peers()?.leader_wait());
        if clock.since(*self.failing_since.get_or_insert_with(|| clock.now())) > wait {
            let message = format!("no node has been able to write for {wait:?}: {cause}");
            return Err(StoreError::Unavailable(message));
        }
        if !self.next_pause.is_zero() {
            clock.sleep(self.next_pause).await;
        }
        self.next_pause = (self.next_pause * 2).clamp(PAUSE_MIN, PAUSE_MAX);
        Ok(())
    }
}
