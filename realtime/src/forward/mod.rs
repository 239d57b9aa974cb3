//! Commits from the nodes of a cluster that do not lead.
//!
//! Each try of a write is an [`Errand`], whose mark goes into the log with it. If no clear answer
//! comes back, the sender has the leader of the day *withdraw* the errand, after which it can never
//! commit. The log then tells whether it did:
//!
//! ```text
//! send 7 to A ─ A commits 7, and dies ─ B withdraws 7 ─ the log has 7:  done
//! send 7 to A ─ A freezes ───────────── B withdraws 7 ─ the log lacks 7: send 8 to B
//! ```

mod delivery;
mod errand;
mod fence;
mod outbox;
mod patience;
mod receiving;
mod underway;
mod wire;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Result, Store, StoreError};
pub(crate) use delivery::Parcel;
pub use errand::{Errand, Mark, Sent};
pub(crate) use fence::Fence;
pub use patience::Patience;

/// The other nodes of a cluster. Each hands the requests that reach it to [`Store::answer`].
#[async_trait]
pub trait Peers: Debug + Send + Sync {
    /// Fails with [`StoreError::NotLeader`] if the request was certainly not carried out, and else
    /// with [`StoreError::InDoubt`].
    async fn ask_leader(&self, request: Bytes) -> Result<Bytes>;

    /// The answer of each other node that is thought to be alive, if it gives one.
    async fn ask_others(&self, request: Bytes) -> Vec<Option<Bytes>>;

    /// How long a write is tried again while no node can take it.
    fn leader_wait(&self) -> Duration;
}

#[derive(Debug, Default)]
pub(crate) struct Forwarding {
    /// With the number that tells this handle's errands from those of all others.
    joined: OnceLock<(Arc<dyn Peers>, u64)>,
    pub awaited: errand::Awaited,
    pub fence: Fence,
    outbox: outbox::Outbox,
    watches: underway::Watches,
}

impl Store {
    /// Makes it a node of a cluster. From now on its commits go to whichever node leads, and it
    /// takes the lead only by [`Self::run_for_leader`].
    pub fn join(&self, peers: Arc<dyn Peers>) {
        let (high, low) = self.clock().random_id().as_u64_pair();
        if self.forwarding.joined.set((peers, high ^ low)).is_ok() {
            self.runtime.spawn(underway::watch_for_others(Arc::downgrade(&self.shared())));
        }
    }

    pub fn has_peers(&self) -> bool {
        self.forwarding.joined.get().is_some()
    }

    /// Has a write that could not commit fail before its work. In a cluster, any node's can.
    pub async fn prepare_to_write(&self) -> Result<()> {
        if self.has_peers() { self.check_is_in_place() } else { self.become_leader().await }
    }

    fn peers(&self) -> Result<&dyn Peers> {
        let joined = self.forwarding.joined.get();
        joined.map(|(peers, _)| &**peers).ok_or_else(StoreError::not_leader)
    }
}
