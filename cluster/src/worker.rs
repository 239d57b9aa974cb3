//! A node that runs shards of other nodes' queries.
//!
//! It keeps nothing of a query but its decoded fragment, and that only to save time. Each call names
//! some units, and is answered with all their rows.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SessionState, TaskContext};
use fulmar_exec::{SharedSnapshot, Storage};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use prost::Message;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::fan_out::{Call, Fragment, Reply, replies};
use crate::stages::Exchange;
use crate::{Answers, Plan, Refusal};

pub(crate) const RUN_SHARD: &str = "run_shard";

/// Of the fragments that are kept, as they were sent.
const FRAGMENT_BYTES_MAX: u64 = 32 << 20;
const FRAGMENT_OVERHEAD_BYTES: u64 = 32 << 10;

/// What a statement brings along to each worker.
#[derive(Clone, Message)]
pub struct Terms {
    /// Names it in the whole cluster.
    #[prost(string, tag = "1")]
    pub statement: String,
    /// Those that differ from the built-in defaults.
    #[prost(btree_map = "string, string", tag = "2")]
    pub settings: BTreeMap<String, String>,
    #[prost(bool, tag = "3")]
    pub is_low_priority: bool,
    /// What was left of its time-out when it was planned.
    #[prost(uint64, optional, tag = "4")]
    pub timeout_ms: Option<u64>,
    #[prost(string, tag = "5")]
    pub user: String,
    /// The user's statements a second. Zero is no limit.
    #[prost(uint32, tag = "6")]
    pub rate_limit: u32,
}

/// Whose fault a worker's error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Any node would give it.
    Query,
    /// So would any node that sees the same registered files.
    QueryOrFiles,
    /// The worker has no room just now.
    Load,
    Worker,
}

/// The database, as a worker needs it.
pub trait Host: Debug + Send + Sync + 'static {
    /// A session with the statement's settings, and with this node's functions and memory.
    fn state(&self, terms: &Terms) -> Result<SessionState>;

    /// The same session's context, which is not made anew.
    fn task(&self, terms: &Terms) -> Result<Arc<TaskContext>>;

    /// Makes a plan as safe to run as the node's own.
    fn guard(&self, plan: Plan, task: &TaskContext) -> Result<Plan>;

    /// Does `work` at the statement's priority and within its time-out. Only another node's work
    /// can be refused.
    fn admit(
        &self,
        terms: &Terms,
        is_own: bool,
        work: BoxStream<'static, Result<Bytes>>,
    ) -> Answers;

    fn blame(&self, refusal: &Refusal) -> Blame;
}

#[derive(Debug)]
pub struct Worker {
    storage: Arc<Storage>,
    host: Arc<dyn Host>,
    exchange: Arc<Exchange>,
    fragments: Cache<Bytes, (Arc<Fragment>, u64), BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Bytes, (Arc<Fragment>, u64)> for BySize {
    fn weight(&self, _: &Bytes, (_, bytes): &(Arc<Fragment>, u64)) -> u64 {
        FRAGMENT_OVERHEAD_BYTES + bytes
    }
}

impl Worker {
    pub(crate) fn new(storage: Arc<Storage>, host: Arc<dyn Host>, exchange: Arc<Exchange>) -> Self {
        // So few that the cache has one shard, which a large fragment fits.
        let fragments = Cache::with_weighter(32, FRAGMENT_BYTES_MAX, BySize);
        Self { storage, host, exchange, fragments }
    }

    pub(crate) fn exchange(&self) -> &Arc<Exchange> {
        &self.exchange
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub fn host(&self) -> &Arc<dyn Host> {
        &self.host
    }

    pub(crate) fn serve(self: &Arc<Self>, call: Bytes) -> Answers {
        match Call::decode(call) {
            Ok(call) => self.answer(call, None),
            Err(error) => stream::iter([Err(Refusal::new(error))]).boxed(),
        }
    }

    /// The coordinator gives its `own` worker the snapshot, which may have expired for others.
    pub(crate) fn answer(self: &Arc<Self>, call: Call, own: Option<SharedSnapshot>) -> Answers {
        let (worker, terms, is_own) = (self.clone(), call.terms.clone(), own.is_some());
        let work = async move { worker.start(call, own.unwrap_or_default()) };
        self.host.admit(&terms, is_own, work.try_flatten_stream().boxed())
    }

    fn start(
        &self,
        call: Call,
        snapshot: SharedSnapshot,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let found = match &call.fragment {
            None => self.fragments.get(&call.fragment_id),
            // A slice of the request would keep all of it alive.
            Some(bytes) => Some(self.fragments.get_or_insert_with(
                &Bytes::copy_from_slice(&call.fragment_id),
                || -> Result<_> {
                    let task = self.host.task(&call.terms)?;
                    let fragment = Fragment::decode(bytes, &self.storage, task)?;
                    Ok((Arc::new(fragment), bytes.len() as u64))
                },
            )?),
        };
        let Some((fragment, _)) = found else {
            let reply = Reply { needs_fragment: true, ..Reply::default() };
            return Ok(stream::iter([Ok(Bytes::from(reply.encode_to_vec()))]).boxed());
        };
        let plan = fragment.instance(call.shard.load()?, snapshot, &self.exchange)?;
        let guarded = self.host.guard(plan, &fragment.task)?;
        replies(guarded, fragment.task.clone())
    }
}
