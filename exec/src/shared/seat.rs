//! One rider's place in a pass: the chunks that it still needs, and what has been found for it.
//!
//! The pass moves for riders that are *hungry*, and takes along all that have *room*. So the
//! quickest reader sets the pace, and one that falls behind gets its chunks on a later lap.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use fulmar_catalog::FileId;

use super::Rider;
use crate::Segment;
use crate::scan::{Cursor, Finding, Task, TaskId};

/// The weight of a chunk that leaves its rider much to do. A lighter one weighs as its rows.
const CHUNK_WEIGHT: usize = 1 << 14;
const PARCEL_WEIGHT: usize = 16;

/// In heavy chunks that the rider has yet to take.
const HUNGRY_BELOW: usize = 2;
const ROOM_BELOW: usize = 4;

/// Some rows that never change, whatever the snapshot. The hand passes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Chunk {
    source: Source,
    rows: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    File(FileId),
    /// By its address, which stays taken while a scan has a task in it.
    Memory(usize),
}

impl Chunk {
    fn of(task: &Task) -> Self {
        let source = match &task.segment {
            Segment::File(file) => Source::File(file.id),
            Segment::Memory(segment) => Source::Memory(Arc::as_ptr(segment).addr()),
        };
        Self { source, rows: (task.rows().start, task.rows().end) }
    }
}

/// One task of a rider.
pub(super) struct Leg {
    pub(super) at: TaskId,
    /// Set if it is open already.
    pub(super) cursor: Option<Box<Cursor>>,
}

/// What a pass made of one leg.
pub(super) enum Parcel {
    /// With the memory of any streamed columns that they keep.
    Found(Result<Vec<Finding>>, Option<Arc<MemoryReservation>>),
    /// Nothing, and the rider has to scan it alone.
    Returned(TaskId),
}

impl Parcel {
    fn weight(&mut self) -> usize {
        let Self::Found(Ok(findings), None) = self else { return CHUNK_WEIGHT };
        let rows = findings.iter_mut().map(|finding| match finding {
            Finding::Rows(cursor) => cursor.rows_left(),
            Finding::States(states) => states.len(),
        });
        CHUNK_WEIGHT.min(PARCEL_WEIGHT + rows.sum::<usize>())
    }

    fn has_rows(&self) -> bool {
        let Self::Found(Ok(findings), _) = self else { return false };
        findings.iter().any(|finding| matches!(finding, Finding::Rows(_)))
    }

    /// With its weight, which takes a moment to find, and so is found outside the pass's lock.
    pub(super) fn weighed(mut self) -> (usize, Self) {
        (self.weight(), self)
    }
}

pub(super) struct Seat {
    pub(super) rider: Arc<Rider>,
    legs: BTreeMap<Chunk, Leg>,
    /// Legs that the pass's threads are working on.
    under_way: usize,
    parcels: VecDeque<(usize, Parcel)>,
    backlog: usize,
    parcels_taken: usize,
    waker: Option<Waker>,
}

impl Seat {
    pub(super) fn new(rider: Rider, legs: Vec<Leg>) -> Self {
        let legs = legs.into_iter().map(|leg| (Chunk::of(rider.run.task(leg.at)), leg)).collect();
        let (under_way, parcels, backlog, parcels_taken, waker) = Default::default();
        Self { rider: Arc::new(rider), legs, under_way, parcels, backlog, parcels_taken, waker }
    }

    pub(super) fn is_hungry(&self) -> bool {
        self.backlog < HUNGRY_BELOW * CHUNK_WEIGHT && !self.legs.is_empty()
    }

    /// Its first chunk past the hand, and whether that is on the next lap.
    pub(super) fn next_chunk(&self, hand: Option<Chunk>) -> Option<(bool, Chunk)> {
        let from = hand.map_or(Bound::Unbounded, Bound::Excluded);
        let ahead = self.legs.range((from, Bound::Unbounded)).next();
        Some((ahead.is_none(), *ahead.or(self.legs.first_key_value())?.0))
    }

    /// Its leg in a chunk, if it has room for what that may give. So many threads could each give
    /// a hungry rider one more.
    pub(super) fn start(&mut self, chunk: Chunk, threads: usize) -> Option<Leg> {
        let has_room = self.backlog < (ROOM_BELOW + threads) * CHUNK_WEIGHT;
        let leg = has_room.then(|| self.legs.remove(&chunk))??;
        self.under_way += 1;
        Some(leg)
    }

    /// Gives the waker to call, if the rider should now look. Waking a thread costs as much as its
    /// share of a chunk, so states wait until the end, and few rows for twice as long each time.
    pub(super) fn deliver(&mut self, (weight, parcel): (usize, Parcel)) -> Option<Waker> {
        let is_awaited = parcel.has_rows() && self.parcels.len() >= self.parcels_taken;
        self.under_way -= 1;
        self.backlog += weight;
        self.parcels.push_back((weight, parcel));
        let is_due = is_awaited || self.backlog >= CHUNK_WEIGHT || self.has_had_all();
        self.waker.take_if(|_| is_due)
    }

    /// Leaves all that it still needs to the rider.
    pub(super) fn give_up(&mut self) -> Option<Waker> {
        let legs = std::mem::take(&mut self.legs).into_values();
        self.parcels.extend(legs.map(|leg| (0, Parcel::Returned(leg.at))));
        self.waker.take()
    }

    fn has_had_all(&self) -> bool {
        self.legs.is_empty() && self.under_way == 0
    }

    pub(super) fn poll(&mut self, context: &Context) -> Poll<Option<Parcel>> {
        if let Some((weight, parcel)) = self.parcels.pop_front() {
            self.backlog -= weight;
            self.parcels_taken += 1;
            return Poll::Ready(Some(parcel));
        }
        if self.has_had_all() {
            return Poll::Ready(None);
        }
        self.waker = Some(context.waker().clone());
        Poll::Pending
    }
}
