//! Calling other nodes, and being called.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::peers::{Contact, Peer};
use super::transport::only_reply;
use super::{Handler, Member, Node, NodeId, PeerError, Replies};

impl Node {
    /// Answers the calls of `method`, a name such as `run_shard`. The handler lives as long as the
    /// node, so it should hold the database only weakly.
    pub fn serve(&self, method: &'static str, handler: Arc<dyn Handler>) {
        self.door.handlers.write().insert(method, handler);
    }

    /// Runs a handler of any node, this one too. Dropping the future or the stream cancels it. Both
    /// fail soon after the node dies or freezes, but wait for as long as a live one takes.
    pub async fn call(
        &self,
        to: &Member,
        method: &'static str,
        request: Bytes,
    ) -> Result<Replies, PeerError> {
        if to.id == self.me().id {
            let handler = self.door.handlers.read().get(method).cloned();
            let missing = || PeerError::NotSent(format!("this node does not serve {method}"));
            return Ok(handler.ok_or_else(missing)?.handle(request).err_into().boxed());
        }
        let peer = self.answering(&to.id)?;
        let outcome = tokio::select! {
            biased;
            outcome = peer.link.call(method, request) => outcome,
            // One that has said goodbye still finishes what it has begun.
            () = peer.until(|it| it.state().is_none() && !peer.forgotten.is_cancelled()) => {
                Err(peer.link.silent())
            }
        };
        outcome.inspect_err(|_| peer.doubt.notify_one())
    }

    /// As [`Self::call`], for a handler that gives one answer.
    pub async fn ask(
        &self,
        to: &Member,
        method: &'static str,
        request: Bytes,
    ) -> Result<Bytes, PeerError> {
        only_reply(&to.id, self.call(to, method, request).await?).await
    }

    fn answering(&self, id: &NodeId) -> Result<Arc<Peer>, PeerError> {
        let has_left = || PeerError::NotSent(format!("node {id} has left the cluster"));
        let peer = self.peers.get(id).ok_or_else(has_left)?;
        if let Contact::Failed(problem) = &*peer.contact.borrow() {
            return Err(PeerError::NotSent(problem.clone()));
        }
        if peer.state().is_none() {
            return Err(peer.link.not_sent("it has yet to answer"));
        }
        Ok(peer)
    }
}
