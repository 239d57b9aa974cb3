//! Shares merges among the nodes of a cluster.
//!
//! A job stays the leader's, from its lease to its commit. Only its heavy part is lent:
//!
//! ```text
//! leader:  choose ─ lease ─ send the inputs' entries ··········· take over ─ land ─ commit
//! another:                                 └─ merge ─ hand over the files and their trace
//! ```
//!
//! So deletes are carried over as on a lone server, and a node that fails has nothing to undo.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use datafusion::common::Result;
use fulmar_catalog::JobId;
use fulmar_cluster::{Answers, Member, Node, NodeId, Refusal, Role};
use fulmar_provider::{Handover, NewFiles};
use fulmar_realtime::StoreError;
use futures::stream::{self, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::merging::{Merging, decode_handed, encode_handed};
use super::{Chores, Upkeep};
use crate::Error;

const METHOD: &str = "merge";
/// Once this many nodes have failed, the fault may be the files', and the leader finds out.
const FAILURES_MAX: usize = 2;

/// The nodes that merge. It is empty outside a cluster.
#[derive(Debug, Default)]
pub(super) struct Crew {
    node: OnceLock<Weak<Node>>,
    rota: Mutex<Rota>,
    /// Has the leader do one at a time of the merges that others have failed at.
    last_resort: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Rota {
    turn: usize,
    /// One for each merge that is running.
    busy: Vec<Weak<Member>>,
}

impl Crew {
    /// How many jobs of one kind may run at once.
    pub fn width(&self) -> usize {
        self.members().len().max(1)
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.node.get()?.upgrade()
    }

    fn members(&self) -> Vec<Member> {
        let Some(node) = self.node() else { return Vec::new() };
        node.members().iter().filter(|it| it.roles.has(Role::Compact)).cloned().collect()
    }

    /// The least busy, which counts as busier while the result lasts. Equals take turns, but the
    /// leader comes last, since it also flushes.
    fn hire(&self, leader: &NodeId, failed: &[NodeId]) -> Option<Arc<Member>> {
        let mut members = self.members();
        members.retain(|member| !failed.contains(&member.id));
        let mut rota = self.rota.lock();
        rota.turn += 1;
        let first = rota.turn.checked_rem(members.len())?;
        members.rotate_left(first);
        rota.busy.retain(|member| member.strong_count() > 0);
        let load = |member: &Member| {
            let busy = rota.busy.iter().filter_map(Weak::upgrade);
            (busy.filter(|it| it.id == member.id).count(), member.id == *leader)
        };
        let hired = Arc::new(members.into_iter().min_by_key(load)?);
        rota.busy.push(Arc::downgrade(&hired));
        Some(hired)
    }
}

impl Upkeep {
    /// From now on it merges for the leader, and lends its own merges while it leads.
    pub(crate) fn join(&self, node: &Arc<Node>) {
        self.chores.crew.node.get_or_init(|| Arc::downgrade(node));
        let chores = Arc::downgrade(&self.chores);
        let serve = move |request: Bytes| -> Answers {
            let handover = stream::once(merge_for_leader(chores.clone(), request)).try_flatten();
            let answers = handover.map(|handed| encode_handed(handed?));
            answers.map_err(Refusal::from).boxed()
        };
        node.serve(METHOD, Arc::new(serve));
    }
}

impl Chores {
    /// Has a node with the role `compact` write a job's outputs, or this one if none can.
    pub(super) async fn merge(&self, job: JobId, merging: &Merging) -> Result<NewFiles> {
        let Some(node) = self.crew.node() else { return self.merge_here(merging).await };
        let note = |id: &NodeId| self.journal.update(job, |it| it.node = Some(id.to_string()));
        let (me, mut failed) = (node.me().id.clone(), Vec::new());
        while failed.len() < FAILURES_MAX {
            let Some(member) = self.crew.hire(&me, &failed) else { break };
            note(&member.id);
            if member.id == me {
                return self.merge_here(merging).await;
            }
            let handover = merge_on(node.clone(), member.clone(), merging.encode()?);
            match NewFiles::take_over(self.store.clone(), handover).await {
                Ok(files) => return Ok(files),
                Err(error) => tracing::warn!(%error, node = %member.id, "a merge is taken over"),
            }
            failed.push(member.id.clone());
        }
        note(&me);
        let _turn = match failed.is_empty() {
            true => None,
            false => Some(self.crew.last_resort.lock().await),
        };
        self.merge_here(merging).await
    }
}

/// The call is made when the stream is first polled, and dropping that stops the merge.
fn merge_on(node: Arc<Node>, member: Arc<Member>, request: Bytes) -> Handover {
    let call = async move { node.call(&member, METHOD, request).await };
    let replies = stream::once(call).try_flatten();
    replies.map(|reply| -> Result<_> { Ok(decode_handed(&reply?)?) }).boxed()
}

async fn merge_for_leader(chores: Weak<Chores>, request: Bytes) -> Result<Handover> {
    let chores = chores.upgrade().ok_or_else(|| Error::from(StoreError::Closed))?;
    let merging = Merging::decode(&request)?;
    Ok(chores.merge_here(&merging).await?.hand_over())
}
