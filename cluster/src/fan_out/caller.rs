//! Asks one worker for some units, and takes in all their rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryLimit;
use fulmar_exec::{Shard, SharedSnapshot};
use futures::{StreamExt, TryStreamExt};
use prost::Message;

use super::parcel::Parcel;
use super::tally::Tally;
use super::wire::{Call, Reply};
use super::{PARCELS_AHEAD, fragment};
use crate::codec::ShardMessage;
use crate::worker::RUN_SHARD;
use crate::{Blame, Member, PeerError, Plan, Replies, Role, Spread, Terms};

/// How many of one scan's requests a worker has at once. A call uses all its cores, and a second
/// fills the time between calls.
pub(super) const SLOTS: usize = 2;

/// The rows of all of a scan's calls get one part in this many of the memory for queries.
const MEMORY_SHARE: usize = 8;
const PARCEL_BYTES_MAX: usize = 64 << 20;

pub(super) struct Caller {
    pub spread: Spread,
    pub tally: Arc<Tally>,
    /// The data nodes, and this one in any case.
    pub workers: Vec<Member>,
    /// This node's place among them.
    pub own: usize,
    /// Whether the fragment gives far fewer rows than it reads.
    pub reduces: bool,
    snapshot: SharedSnapshot,
    fragment_id: Bytes,
    fragment: Bytes,
    has_fragment: Vec<AtomicBool>,
    parcel_bytes_max: usize,
}

pub(super) struct Answer {
    pub parcel: Parcel,
    pub counts: BTreeMap<String, u64>,
}

pub(super) struct Failure {
    pub blame: Blame,
    pub error: DataFusionError,
}

impl Caller {
    pub fn new(
        plan: &Plan,
        snapshot: SharedSnapshot,
        spread: &Spread,
        tally: &Arc<Tally>,
    ) -> Result<Self> {
        let (node, members) = (&spread.coordinator.node, spread.coordinator.node.members());
        let takes_part = |it: &&Member| it.id == node.me().id || it.roles.has(Role::Data);
        let workers: Vec<_> = members.iter().filter(takes_part).cloned().collect();
        let own = workers.iter().position(|member| member.id == node.me().id);
        let parcel_bytes_max = match spread.task.memory_pool().memory_limit() {
            MemoryLimit::Finite(all) => {
                all / MEMORY_SHARE / (workers.len() * SLOTS + PARCELS_AHEAD)
            }
            _ => usize::MAX,
        };
        let reduces = |node: &Plan| {
            let name = node.name();
            Ok(name.contains("Aggregate") || name == "KeepExec" || node.fetch().is_some())
        };
        Ok(Self {
            spread: spread.clone(),
            tally: tally.clone(),
            own: own.expect("a node is one of its own members"),
            reduces: plan.exists(reduces)?,
            snapshot,
            fragment_id: Bytes::copy_from_slice(uuid::Uuid::new_v4().as_bytes()),
            // Only now do its scalar subqueries have their values.
            fragment: fragment::encode(plan, spread.coordinator.worker.storage())?,
            has_fragment: workers.iter().map(|_| AtomicBool::new(false)).collect(),
            parcel_bytes_max: parcel_bytes_max.min(PARCEL_BYTES_MAX),
            workers,
        })
    }

    /// It reads the answer to its end whatever the query's reader does, so no worker waits for that.
    pub async fn call(&self, worker: usize, shard: Shard) -> Result<Answer, Failure> {
        let mut sends_fragment = !self.has_fragment[worker].load(Relaxed);
        'call: loop {
            let mut parcel = Parcel::new(self.spread.task.clone(), self.parcel_bytes_max);
            let mut counts = BTreeMap::new();
            let failed = |error| self.failure(worker, error);
            let mut replies = self.send(worker, &shard, sends_fragment).await.map_err(failed)?;
            while let Some(reply) = replies.try_next().await.map_err(failed)? {
                let reply = Reply::decode(reply).map_err(|it| PeerError::Lost(it.to_string()));
                let reply = reply.map_err(failed)?;
                if reply.needs_fragment {
                    sends_fragment = true;
                    continue 'call;
                }
                parcel.push(reply.rows).map_err(|error| Failure { blame: Blame::Query, error })?;
                counts.extend(reply.counts);
            }
            self.has_fragment[worker].store(true, Relaxed);
            return Ok(Answer { parcel, counts });
        }
    }

    async fn send(
        &self,
        worker: usize,
        shard: &Shard,
        sends_fragment: bool,
    ) -> Result<Replies, PeerError> {
        let call = Call {
            fragment_id: self.fragment_id.clone(),
            fragment: sends_fragment.then(|| self.fragment.clone()),
            terms: Terms::clone(&self.spread.terms),
            shard: ShardMessage::of(shard),
        };
        let coordinator = &self.spread.coordinator;
        if worker == self.own {
            let answers = coordinator.worker.answer(call, Some(self.snapshot.clone()));
            return Ok(answers.err_into().boxed());
        }
        coordinator.node.call(&self.workers[worker], RUN_SHARD, call.encode_to_vec().into()).await
    }

    /// What goes wrong on this node would have without a cluster too.
    fn failure(&self, worker: usize, error: PeerError) -> Failure {
        let blame = match &error {
            _ if worker == self.own => Blame::Query,
            PeerError::Refused(refusal) => self.spread.coordinator.worker.host().blame(refusal),
            PeerError::NotSent(_) | PeerError::Lost(_) => Blame::Worker,
        };
        Failure { blame, error: error.into() }
    }
}
