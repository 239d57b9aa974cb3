//! Gathers small inserts on their way to the leader.
//!
//! A lone insert leaves at once. Those that come while a few requests are under way share the next.
//! Each table has a lane of its own, since the leader may hold back one table's writes.

use std::collections::{BTreeMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use fulmar_catalog::{TableId, Version};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Parcel;
use crate::pressure::{QueueRoom, Room};
use crate::{Append, Result, Store, StoreError};

/// While some wait for the leader's sync, or read it back, others can join the next.
const COURIERS_MAX: usize = 4;
/// A parcel takes no more inserts once it is this large.
const PARCEL_BYTES: usize = 1 << 20;

/// A table, and the revision whose columns the rows have.
type Address = (TableId, u32);

#[derive(Debug, Default)]
pub(super) struct Outbox {
    lanes: Mutex<BTreeMap<Address, Lane>>,
    /// Apart from the leader's, which these rows need too if this node takes the lead.
    room: QueueRoom,
}

#[derive(Debug, Default)]
struct Lane {
    waiting: VecDeque<(Append, Caller)>,
    couriers: usize,
}

#[derive(Debug)]
struct Caller {
    reply: oneshot::Sender<Result<Version>>,
    _room: Room,
}

impl Outbox {
    /// The next parcel. Without one, the courier that asks has ended.
    fn take(&self, address: Address) -> Option<(Vec<Append>, Vec<Caller>)> {
        let mut lanes = self.lanes.lock();
        let (lane, mut taken, mut bytes) = (lanes.get_mut(&address)?, Vec::new(), 0);
        while let Some(next) = lane.waiting.pop_front_if(|_| bytes < PARCEL_BYTES) {
            bytes += next.0.bytes;
            taken.push(next);
        }
        if !taken.is_empty() {
            return Some(taken.into_iter().unzip());
        }
        lane.couriers -= 1;
        if lane.couriers == 0 {
            lanes.remove(&address);
        }
        None
    }
}

impl Store {
    /// [`Self::append`], in a cluster.
    pub(crate) async fn post(&self, append: Append) -> Result<Version> {
        if self.is_leader() {
            return self.deliver_one(Parcel::Appends(vec![append])).await;
        }
        let (outbox, address) = (&self.forwarding.outbox, (append.table, append.revision));
        let _room = self.take_room_in(&outbox.room, append.bytes).await?;
        let (reply, outcome) = oneshot::channel();
        {
            let mut lanes = outbox.lanes.lock();
            let lane = lanes.entry(address).or_default();
            lane.waiting.push_back((append, Caller { reply, _room }));
            if lane.couriers < COURIERS_MAX {
                lane.couriers += 1;
                self.runtime.spawn(carry(self.shared(), address));
            }
        }
        outcome.await.unwrap_or_else(|_| Err(StoreError::cut_off()))
    }
}

/// Delivers parcels until the lane is empty.
async fn carry(store: Arc<Store>, address: Address) {
    while let Some((appends, callers)) = store.forwarding.outbox.take(address) {
        // A panic fails its own parcel's callers, and leaves no later ones waiting for ever.
        let delivery = AssertUnwindSafe(store.deliver(Parcel::Appends(appends))).catch_unwind();
        for (caller, outcome) in callers.into_iter().zip(delivery.await.unwrap_or_default()) {
            // The caller may have been cancelled.
            caller.reply.send(outcome).ok();
        }
    }
}
