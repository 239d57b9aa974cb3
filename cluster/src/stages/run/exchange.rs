//! The rows that a node keeps between two stages, and how other nodes get them.
//!
//! They are kept under the coordinator's *lease*. A node that keeps any holds a call to the
//! coordinator open, which ends with the lease or with the coordinator, and then drops them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio_util::sync::CancellationToken;

use crate::fan_out::Parcel;
use crate::{Answers, Node, NodeId, PeerError, Refusal, Replies};

const FETCH_ROWS: &str = "fetch_rows";
const WATCH_LEASE: &str = "watch_lease";

/// The rows of one call, by part.
type Parcels = Arc<Mutex<Vec<Parcel>>>;

/// One for each node.
#[derive(Debug)]
pub(crate) struct Exchange {
    pub(super) me: NodeId,
    node: Weak<Node>,
    /// By lease, and then by ticket.
    kept: Mutex<HashMap<u64, HashMap<u64, Parcels>>>,
    /// This node's own.
    leases: Mutex<HashMap<u64, Arc<LeaseState>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct LeaseId {
    pub coordinator: NodeId,
    pub number: u64,
}

/// Dropping it frees the rows on every node.
pub(super) struct Lease {
    pub id: LeaseId,
    state: Arc<LeaseState>,
    exchange: Arc<Exchange>,
}

#[derive(Debug, Default)]
struct LeaseState {
    ended: CancellationToken,
    is_broken: AtomicBool,
}

/// Asks for one part of the rows of one call.
#[derive(Clone, Copy, Message)]
pub(super) struct Claim {
    #[prost(uint64, tag = "1")]
    pub lease: u64,
    #[prost(uint64, tag = "2")]
    pub ticket: u64,
    #[prost(uint64, tag = "3")]
    pub part: u64,
}

/// A number that no node has drawn before, even one that has since restarted.
pub(super) fn draw() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

impl Exchange {
    /// Also has the node answer the others.
    pub fn new(node: &Arc<Node>) -> Arc<Self> {
        let exchange = Arc::new(Self {
            me: node.me().id.clone(),
            node: Arc::downgrade(node),
            kept: Mutex::default(),
            leases: Mutex::default(),
        });
        let (giving, watched) = (exchange.clone(), exchange.clone());
        let give = move |claim: Bytes| -> Answers {
            giving.give(claim).unwrap_or_else(|refusal| stream::iter([Err(refusal)]).boxed())
        };
        node.serve(FETCH_ROWS, Arc::new(give));
        node.serve(WATCH_LEASE, Arc::new(move |number: Bytes| watched.until_ended(number)));
        exchange
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        let (number, state) = (draw(), Arc::<LeaseState>::default());
        self.leases.lock().insert(number, state.clone());
        Lease {
            id: LeaseId { coordinator: self.me.clone(), number },
            state,
            exchange: self.clone(),
        }
    }

    /// Returns their ticket.
    pub(super) fn keep(self: &Arc<Self>, lease: LeaseId, parcels: Vec<Parcel>) -> u64 {
        let (ticket, mut kept) = (draw(), self.kept.lock());
        let tickets = kept.entry(lease.number).or_default();
        if tickets.is_empty() {
            tokio::spawn(self.clone().drop_after(lease));
        }
        tickets.insert(ticket, Arc::new(Mutex::new(parcels)));
        ticket
    }

    /// A worker that fails to get them is passed over, so the coordinator is the last to try. Only
    /// its own failure breaks the lease.
    pub(super) fn fetch(
        self: &Arc<Self>,
        holder: NodeId,
        claim: Claim,
    ) -> BoxStream<'static, Result<Bytes>> {
        let exchange = self.clone();
        let pieces = self.clone().call(holder, FETCH_ROWS, claim.encode_to_vec());
        let failed = move |error: PeerError| -> DataFusionError {
            if let Some(lease) = exchange.leases.lock().get(&claim.lease) {
                lease.is_broken.store(true, Relaxed);
            }
            PeerError::Lost(format!("the rows of an earlier stage are lost: {error}")).into()
        };
        pieces.try_flatten_stream().map_err(failed).boxed()
    }

    async fn call(
        self: Arc<Self>,
        to: NodeId,
        method: &'static str,
        request: Vec<u8>,
    ) -> Result<Replies, PeerError> {
        let gone = || PeerError::NotSent(format!("node {to} has left the cluster"));
        let node = self.node.upgrade().ok_or_else(gone)?;
        let member = node.members().iter().find(|member| member.id == to).cloned();
        let member = member.ok_or_else(gone)?;
        node.call(&member, method, request.into()).await
    }

    async fn drop_after(self: Arc<Self>, LeaseId { coordinator, number }: LeaseId) {
        let watch = self.clone().call(coordinator, WATCH_LEASE, number.encode_to_vec());
        if let Ok(mut replies) = watch.await {
            while let Some(Ok(_)) = replies.next().await {}
        }
        let tickets = self.kept.lock().remove(&number);
        drop(tickets);
    }

    fn until_ended(&self, number: Bytes) -> Answers {
        let lease = u64::decode(number).ok().and_then(|it| self.leases.lock().get(&it).cloned());
        let end = async move {
            if let Some(lease) = lease {
                lease.ended.cancelled().await;
            }
            Ok::<_, Refusal>(Bytes::new())
        };
        stream::once(end).boxed()
    }

    fn give(&self, claim: Bytes) -> Result<Answers, Refusal> {
        let Claim { lease, ticket, part } = Claim::decode(claim).map_err(Refusal::new)?;
        let missing = || Refusal::new(format!("node {} no longer has them", self.me));
        let parcels = self.kept.lock().get(&lease).and_then(|it| it.get(&ticket).cloned());
        let parcels = parcels.ok_or_else(missing)?;
        let pieces = parcels.lock().get_mut(part as usize).ok_or_else(missing)?.pieces();
        Ok(pieces.map_err(Refusal::new)?.map_err(Refusal::new).boxed())
    }
}

impl Lease {
    /// Whether the stages failed through no fault of the query's.
    pub fn is_broken(&self) -> bool {
        self.state.is_broken.load(Relaxed)
    }

    pub fn mark_broken(&self) {
        self.state.is_broken.store(true, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.exchange.leases.lock().remove(&self.id.number);
        self.state.ended.cancel();
    }
}
