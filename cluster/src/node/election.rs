//! Keeps the log led. The log's own lease decides who wins, and fences the loser. Heartbeats only
//! say when it is worth trying, so a cluster that has a leader makes no request for this.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use fulmar_realtime::StoreError;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::Role;
use super::peers::{Peers, Phase};

pub(super) struct Election {
    peers: Arc<Peers>,
    /// Why this node's last attempt failed.
    pub obstacle: Mutex<Option<String>>,
}

impl Election {
    pub fn new(peers: Arc<Peers>) -> Self {
        Self { peers, obstacle: Mutex::default() }
    }

    pub async fn run(self: Arc<Self>) {
        let mut changes = self.peers.changes.subscribe();
        loop {
            drop(timeout(self.peers.options.heartbeat(), changes.changed()).await);
            self.stand().await;
        }
    }

    /// Takes the lead if nobody is known to have it.
    pub async fn stand(&self) {
        let peers = &self.peers;
        self.tell_of_change();
        // A node that is shutting down may have the last statements to commit, and nobody to do it.
        let is_wanted = |others: &[super::Member]| {
            peers.own_state().phase == Phase::Serving
                || !others.iter().any(|it| it.id != peers.me.id && it.roles.has(Role::Ingest))
        };
        if !peers.me.roles.has(Role::Ingest)
            || peers.leader().is_some()
            || !is_wanted(&peers.members())
        {
            return;
        }
        let outcome = peers.store.run_for_leader().await;
        let obstacle = outcome.as_ref().err().map(|error| match error {
            StoreError::Locked { holder } => format!("{holder} holds the log, but does not answer"),
            error => error.to_string(),
        });
        let before = std::mem::replace(&mut *self.obstacle.lock(), obstacle.clone());
        if before != obstacle
            && let Err(error) = outcome
            && !matches!(error, StoreError::Locked { .. })
        {
            tracing::warn!(%error, "cannot take the lead");
        }
        self.tell_of_change();
    }

    fn tell_of_change(&self) {
        let leads = self.peers.store.is_leader();
        if self.peers.has_claimed_lead.swap(leads, SeqCst) != leads {
            tracing::info!("this node {}", if leads { "leads" } else { "no longer leads" });
            self.peers.announce();
        }
    }
}
