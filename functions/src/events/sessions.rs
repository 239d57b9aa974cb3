//! Runs of events that no long pause parts.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::Result;

use super::time;
use super::timeline::{self, Event, Events, Reading};
use crate::declared::{About, Aggregate, Window};

pub(super) static SESSIONS: Aggregate = Aggregate {
    about: About {
        usage: "sessions(gap, time)",
        meaning: "A list of structs of `start_time`, `end_time` and `events`. A session ends where \
                  the time to the next event is longer than the interval `gap`.",
        coerce,
    },
    result: |types| DataType::new_list(DataType::Struct(fields(&types[1])), true),
    state: timeline::state,
    prepare: |call| {
        let gap = time::span(call, "gap")?;
        Ok(timeline::start(Sessions { gap, time: call.types[1].clone() }))
    },
};

pub(super) static SESSION_NUMBER: Window = Window {
    about: About {
        usage: "session_number(gap, time) OVER (PARTITION BY …)",
        meaning: "The row's session, from 1. A session ends where the time to the next event is \
                  longer than the interval `gap`.",
        coerce,
    },
    result: |_| DataType::Int64,
    start: |call| {
        let gap = time::span(call, "gap")?;
        Ok(Box::new(move |arguments| number(gap, &arguments[1])))
    },
};

fn coerce(types: &[DataType]) -> Option<Vec<DataType>> {
    let [gap, time] = types else { return None };
    time::as_span_and_time(gap, time)
}

fn fields(time: &DataType) -> Fields {
    let fields = [("start_time", time), ("end_time", time), ("events", &DataType::Int64)];
    fields.into_iter().map(|(name, of)| Field::new(name, of.clone(), true)).collect()
}

fn split(events: &[Event], gap: u64) -> impl Iterator<Item = &[Event]> {
    events.chunk_by(move |a, b| a.time.abs_diff(b.time) <= gap)
}

fn number(gap: u64, times: &ArrayRef) -> Result<ArrayRef> {
    let times = time::numbers(times)?;
    let events = times.iter().zip(0..).filter_map(|(time, what)| Some(Event { time: time?, what }));
    let mut events = Vec::from_iter(events);
    events.sort_unstable_by_key(|event| event.time);
    let mut numbers = vec![0; times.len()];
    for (session, number) in split(&events, gap).zip(1..) {
        session.iter().for_each(|event| numbers[event.what as usize] = number);
    }
    Ok(Arc::new(Int64Array::new(numbers.into(), times.into_parts().2)))
}

#[derive(Clone)]
struct Sessions {
    gap: u64,
    time: DataType,
}

impl Reading for Sessions {
    fn events(&self, arguments: &[ArrayRef]) -> Result<Events> {
        let times = time::numbers(&arguments[1])?;
        Ok(Events { whats: vec![0; times.len()], times, valid: None })
    }

    fn results<'a>(&self, groups: impl Iterator<Item = &'a [Event]>) -> Result<ArrayRef> {
        let (mut starts, mut ends, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        let offsets = OffsetBuffer::from_lengths(groups.map(|events| {
            let before = counts.len();
            for session in split(events, self.gap) {
                starts.push(session[0].time);
                ends.push(session[session.len() - 1].time);
                counts.push(session.len() as i64);
            }
            counts.len() - before
        }));
        let columns = vec![
            time::times_of(starts.into(), &self.time)?,
            time::times_of(ends.into(), &self.time)?,
            Arc::new(Int64Array::from(counts)),
        ];
        let fields = fields(&self.time);
        let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
        let sessions = Arc::new(StructArray::try_new(fields, columns, None)?);
        Ok(Arc::new(ListArray::try_new(item, offsets, sessions, None)?))
    }
}
