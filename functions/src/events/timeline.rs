//! Aggregates that need each group's events in order of time.
//!
//! All groups' events wait in one list, so a group costs nothing of its own. They are sorted only
//! when groups are given up. A partial state is its group's events, 16 bytes each.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use crate::declared::{Fold, Start};

const EVENT_BYTES: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Event {
    pub time: i64,
    /// What happened, in the aggregate's own terms.
    pub what: u64,
}

/// A time and a `what` for each row. Those that are null in either array are no events.
pub(crate) struct Events {
    pub times: Int64Array,
    pub whats: Vec<u64>,
    pub valid: Option<NullBuffer>,
}

pub(crate) trait Reading: Clone + Send + Sync + 'static {
    fn events(&self, arguments: &[ArrayRef]) -> Result<Events>;

    /// A result for each group. Events of the same time come in any order.
    fn results<'a>(&self, groups: impl Iterator<Item = &'a [Event]>) -> Result<ArrayRef>;
}

pub(crate) fn state(_: &[DataType]) -> Vec<DataType> {
    vec![DataType::LargeBinary]
}

pub(crate) fn start(reading: impl Reading) -> Start {
    Box::new(move || {
        let reading = reading.clone();
        Box::new(Timelines { reading, events: Vec::new(), groups: Vec::new(), total: 0 })
    })
}

struct Timelines<R> {
    reading: R,
    events: Vec<Event>,
    /// For each event.
    groups: Vec<u32>,
    total: usize,
}

impl<R> Timelines<R> {
    /// The events of those groups, one group after another, and where each ends.
    fn take(&mut self, which: EmitTo) -> (Vec<Event>, Vec<usize>) {
        let count = match which {
            EmitTo::All => self.total,
            EmitTo::First(count) => count,
        };
        self.total -= count;
        let (events, groups) = (std::mem::take(&mut self.events), std::mem::take(&mut self.groups));
        // The last is for the groups that stay.
        let mut next = vec![0; count + 1];
        groups.iter().for_each(|&group| next[count.min(group as usize)] += 1);
        next.truncate(count);
        let mut length = 0;
        for place in &mut next {
            length += std::mem::replace(place, length);
        }
        let mut taken = vec![Event::default(); length];
        for (event, group) in events.into_iter().zip(groups) {
            match next.get_mut(group as usize) {
                Some(place) => {
                    taken[*place] = event;
                    *place += 1;
                }
                None => {
                    self.events.push(event);
                    self.groups.push(group - count as u32);
                }
            }
        }
        (taken, next)
    }
}

impl<R: Reading> Fold for Timelines<R> {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        kept: Option<NullBuffer>,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        self.total = total;
        let Events { times, whats, valid } = self.reading.events(arguments)?;
        let valid = NullBuffer::union(valid.as_ref(), kept.as_ref());
        let event = |row: usize| Event { time: times.values()[row], what: whats[row] };
        let group = |row: usize| groups[row] as u32;
        match NullBuffer::union(valid.as_ref(), times.nulls()) {
            Some(valid) if valid.null_count() > 0 => {
                for row in valid.valid_indices() {
                    self.events.push(event(row));
                    self.groups.push(group(row));
                }
            }
            _ => {
                self.events.extend((0..groups.len()).map(event));
                self.groups.extend((0..groups.len()).map(group));
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.total = total;
        for (state, &group) in states[0].as_binary::<i64>().iter().zip(groups) {
            let events = state.unwrap_or_default().as_chunks::<EVENT_BYTES>().0.iter();
            let events = events.map(|bytes| u128::from_le_bytes(*bytes));
            self.events.extend(events.map(|it| Event { time: it as i64, what: (it >> 64) as u64 }));
            self.groups.resize(self.events.len(), group as u32);
        }
        Ok(())
    }

    fn take_states(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        let (events, ends) = self.take(which);
        let mut bytes = Vec::with_capacity(events.len() * EVENT_BYTES);
        for event in events {
            bytes.extend_from_slice(&event.time.to_le_bytes());
            bytes.extend_from_slice(&event.what.to_le_bytes());
        }
        let offsets = [0].into_iter().chain(ends).map(|end| (end * EVENT_BYTES) as i64);
        let offsets = OffsetBuffer::new(offsets.collect());
        Ok(vec![Arc::new(LargeBinaryArray::new(offsets, bytes.into(), None))])
    }

    fn take_results(&mut self, which: EmitTo) -> Result<ArrayRef> {
        let (mut events, ends) = self.take(which);
        let (mut rest, mut start) = (&mut events[..], 0);
        self.reading.results(ends.into_iter().map(|end| {
            let group;
            (group, rest) = std::mem::take(&mut rest).split_at_mut(end - start);
            start = end;
            group.sort_unstable_by_key(|event| event.time);
            &*group
        }))
    }

    /// Giving groups up makes a second copy of their events.
    fn bytes(&self) -> usize {
        (self.events.capacity() + self.events.len()) * EVENT_BYTES
            + self.groups.capacity() * size_of::<u32>()
    }
}
