//! Carries the store's commits to the leader, and other requests that only the leader can answer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fulmar_catalog::TableId;
use fulmar_cluster::{Member, Node, PeerError, Refusal, unary};
use fulmar_realtime::{Peers, StoreError};
use futures::future::join_all;

use super::wire::{decode, encode};
use crate::database::Shared;
use crate::{Cause, Error, ErrorKind};

const STORE: &str = "store";
const RECIPE: &str = "conversion_recipe";

#[derive(Debug)]
struct Nodes {
    node: Weak<Node>,
    leader_wait: Duration,
}

pub(super) fn serve(node: &Arc<Node>, shared: &Arc<Shared>) {
    let (store, conversions) = (&shared.tables.store, shared.tables.conversions.clone());
    let leader_wait = node.options().leader_wait;
    store.join(Arc::new(Nodes { node: Arc::downgrade(node), leader_wait }));
    let store = Arc::downgrade(store);
    let answer = move |request: Bytes| {
        let store = store.upgrade();
        async move {
            let store = store.ok_or_else(|| Refusal::new("the leader has closed"))?;
            store.answer(&request).await.map_err(Refusal::new)
        }
    };
    node.serve(STORE, unary(answer));
    let recipe = move |request: Bytes| {
        let last = decode::<TableId>(&request).ok().and_then(|table| conversions.last(table));
        let recipe = last.map(|conversion| conversion.recipe.clone());
        std::future::ready(recipe.ok_or_else(|| Refusal::new("the conversion is not known")))
    };
    node.serve(RECIPE, unary(recipe));
}

#[async_trait]
impl Peers for Nodes {
    async fn ask_leader(&self, request: Bytes) -> Result<Bytes, StoreError> {
        let node = self.node.upgrade().ok_or(StoreError::Closed)?;
        let node = &*node;
        let ask = |leader: Member| async move { node.ask(&leader, STORE, request).await };
        with_leader(node, ask).await.map_err(store_error)
    }

    async fn ask_others(&self, request: Bytes) -> Vec<Option<Bytes>> {
        let Some(node) = self.node.upgrade() else { return Vec::new() };
        let (members, mut calls) = (node.members(), Vec::new());
        for other in members.iter().filter(|member| member.id != node.me().id) {
            calls.push(node.ask(other, STORE, request.clone()));
        }
        join_all(calls).await.into_iter().map(Result::ok).collect()
    }

    fn leader_wait(&self) -> Duration {
        self.leader_wait
    }
}

impl Shared {
    /// That of the table's last conversion, if the leader made it.
    pub(crate) async fn leaders_recipe(&self, table: TableId) -> Option<Bytes> {
        let (node, request) = (self.node.as_deref()?, encode(&table).ok()?);
        let ask = |leader: Member| async move { node.ask(&leader, RECIPE, request).await };
        with_leader(node, ask).await.ok()
    }
}

/// Makes a call to the leader, if that is another node. The call is lost once a third one leads,
/// since a leader whose storage has stalled may answer heartbeats and nothing else.
pub(crate) async fn with_leader<T, F: Future<Output = Result<T, PeerError>>>(
    node: &Node,
    call: impl FnOnce(Member) -> F,
) -> Result<T, PeerError> {
    let mut changes = node.changes();
    let leader = node.known_leader().filter(|leader| leader.id != node.me().id);
    let leader = leader.ok_or_else(|| node.leaderless())?;
    let id = leader.id.clone();
    let replaced = async {
        while changes.changed().await.is_ok() && node.known_leader().is_none_or(|it| it.id == id) {}
    };
    tokio::select! {
        biased;
        outcome = call(leader) => outcome,
        () = replaced => Err(PeerError::Lost(format!("node {id} has lost the lead"))),
    }
}

/// What a failed call means for the write that it carried.
pub(crate) fn store_error(error: PeerError) -> StoreError {
    match error {
        PeerError::Lost(cause) => StoreError::InDoubt(cause),
        undone => StoreError::NotLeader(undone.to_string()),
    }
}

/// Whether work has failed only for the node that it was given to, and the next leader can do it.
pub(crate) fn needs_another_leader(error: &Error) -> bool {
    matches!(error.cause(), Cause::NotLeader | Cause::ShuttingDown)
        || matches!(error.kind(), ErrorKind::InDoubt | ErrorKind::Locked)
}
