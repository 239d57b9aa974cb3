//! What the leader keeps for work that is under way on other nodes: the files that they read or have
//! yet to commit, and the moves and keys that their transactions will be checked against.
//!
//! None of it is needed for a right result. Without it, such work fails.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fulmar_catalog::{FileId, Version};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::wire::{self, Request};
use crate::{Store, Watch};

/// How often the leader lets go of what no other node needs.
const INTERVAL: Duration = Duration::from_secs(1);
/// An older watch serves for any later one, so a few are enough.
const WATCHES_MAX: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Underway {
    write_horizon: FileId,
    /// `None` if it has no watch.
    needs_moves_after: Option<Version>,
}

/// This node's watches, from old to new, with the version at which each began.
#[derive(Debug, Default)]
pub(super) struct Watches(Mutex<Vec<(Version, Weak<Version>)>>);

impl Store {
    /// As [`Self::write_horizon`], for the writes of all the nodes.
    pub async fn cluster_write_horizon(&self) -> FileId {
        let own = self.write_horizon();
        self.underway_elsewhere().await.iter().map(|it| it.write_horizon).fold(own, FileId::min)
    }

    /// Has the leader keep its moves from now on, for as long as `watch` lasts.
    pub(crate) fn share_watch(&self, watch: &Arc<Version>) {
        if self.has_peers() {
            let mut watches = self.forwarding.watches.0.lock();
            watches.retain(|(_, watch)| watch.strong_count() > 0);
            watches.push((self.current().version, Arc::downgrade(watch)));
        }
    }

    pub(super) fn underway(&self) -> Underway {
        let write_horizon = self.write_horizon();
        let watches = self.forwarding.watches.0.lock();
        let oldest = watches.iter().find(|(_, watch)| watch.strong_count() > 0);
        Underway { write_horizon, needs_moves_after: oldest.map(|(version, _)| *version) }
    }

    /// As [`Self::retired_in_use`], for the other nodes. One that is silent has only its lease.
    pub async fn retired_in_use_elsewhere(&self) -> BTreeSet<FileId> {
        let answers = self.ask_others::<BTreeSet<FileId>>(&Request::FilesInUse).await;
        answers.into_iter().flatten().flatten().collect()
    }

    async fn underway_elsewhere(&self) -> Vec<Underway> {
        let silent = || Underway { write_horizon: FileId(0), needs_moves_after: Some(Version(0)) };
        let answers = self.ask_others(&Request::Underway).await;
        answers.into_iter().map(|answer| answer.unwrap_or_else(silent)).collect()
    }

    async fn ask_others<T: DeserializeOwned>(&self, request: &Request) -> Vec<Option<T>> {
        let (Ok(peers), Ok(request)) = (self.peers(), wire::encode(request)) else {
            return Vec::new();
        };
        let replies = peers.ask_others(request).await;
        replies.into_iter().map(|reply| wire::decode(&reply?).ok()).collect()
    }
}

/// Keeps a watch from before the snapshot of each other node's transactions, open or still to come.
/// A node that does not lead keeps one too, since it may at any moment.
pub(super) async fn watch_for_others(store: Weak<Store>) {
    let mut watches = VecDeque::<(Version, Watch)>::new();
    while let Some(store) = store.upgrade().filter(|store| store.check_is_open().is_ok()) {
        let watch = store.watch_moves_for_others();
        let version = store.current().version;
        watches.pop_back_if(|(last, _)| *last == version);
        watches.truncate(WATCHES_MAX - 1);
        watches.push_back((version, watch));
        let others = match watches.len() > 1 && store.is_leader() {
            true => store.underway_elsewhere().await,
            false => Vec::new(),
        };
        let needed = others.iter().filter_map(|other| other.needs_moves_after).min();
        while watches.get(1).is_some_and(|(next, _)| needed.is_none_or(|needed| *next <= needed)) {
            watches.pop_front();
        }
        let pause = store.clock().sleep(INTERVAL);
        drop(store);
        pause.await;
    }
}
