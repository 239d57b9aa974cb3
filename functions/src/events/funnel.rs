//! How far each group gets through a series of steps, within a window of time.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};

use super::time;
use super::timeline::{self, Event, Events, Reading};
use crate::declared::{About, Aggregate, Call, Start, as_boolean};

pub(super) const CONDITIONS_MAX: usize = u64::BITS as usize;

pub(super) static WINDOW_FUNNEL: Aggregate = Aggregate {
    about: About {
        usage: "window_funnel(window, time, step, … [, 'strict'])",
        meaning: "How many of up to 64 conditions were met in order, within an interval of the \
                  first. With 'strict', each must be later than the one before.",
        coerce: |types| {
            let [window, time, rest @ ..] = types else { return None };
            let (mode, steps) = match rest {
                [steps @ .., mode] if mode.is_string() => (Some(mode.clone()), steps),
                _ => (None, rest),
            };
            let all = [time::as_span_and_time(window, time)?, as_conditions(steps)?];
            Some(all.into_iter().flatten().chain(mode).collect())
        },
    },
    result: |_| DataType::Int32,
    state: timeline::state,
    prepare,
};

pub(super) fn as_conditions(types: &[DataType]) -> Option<Vec<DataType>> {
    let conditions: Vec<_> = types.iter().map(as_boolean).collect::<Option<_>>()?;
    (1..=CONDITIONS_MAX).contains(&conditions.len()).then_some(conditions)
}

/// For each row, a bit for each condition that is true.
pub(super) fn bits_of(conditions: &[ArrayRef]) -> Vec<u64> {
    let mut bits = vec![0; conditions[0].len()];
    for (place, condition) in conditions.iter().enumerate() {
        let words = truths(condition);
        for (rows, word) in bits.chunks_mut(64).zip(words.bit_chunks().iter_padded()) {
            for (row, bits) in rows.iter_mut().enumerate() {
                *bits |= (word >> row & 1) << place;
            }
        }
    }
    bits
}

fn truths(condition: &ArrayRef) -> BooleanBuffer {
    let values = condition.as_boolean().values();
    condition.nulls().map_or_else(|| values.clone(), |nulls| nulls.inner() & values)
}

fn prepare(call: &Call) -> Result<Start> {
    let last = call.types.len() - 1;
    let is_strict = call.types[last].is_string();
    if is_strict && !call.constant(last, "mode")?.to_string().eq_ignore_ascii_case("strict") {
        return plan_err!("the only mode of `window_funnel` is 'strict'");
    }
    let steps = call.types.len() - 2 - usize::from(is_strict);
    Ok(timeline::start(Funnel { window: time::span(call, "window")?, steps, is_strict }))
}

#[derive(Clone)]
struct Funnel {
    window: u64,
    steps: usize,
    is_strict: bool,
}

impl Funnel {
    /// `starts` is for the latest start of a chain that has reached each step. That chain has the
    /// most time left, so no other matters.
    fn steps_reached(&self, events: &[Event], starts: &mut [i64; CONDITIONS_MAX]) -> usize {
        let mut reached = 0;
        for together in events.chunk_by(|a, b| a.time == b.time) {
            let time = together[0].time;
            let mut met = together.iter().fold(0, |met, event| met | event.what);
            while met != 0 {
                // Taken from the last, no step sees what another did at the same time.
                let step = if self.is_strict { met.ilog2() } else { met.trailing_zeros() } as usize;
                met &= !(1 << step);
                let start = if step == 0 { time } else { starts[step - 1] };
                if step <= reached && time.abs_diff(start) <= self.window {
                    starts[step] = start;
                    reached = reached.max(step + 1);
                }
            }
            if reached == self.steps {
                break;
            }
        }
        reached
    }
}

impl Reading for Funnel {
    fn events(&self, arguments: &[ArrayRef]) -> Result<Events> {
        let whats = bits_of(&arguments[2..2 + self.steps]);
        let valid = BooleanBuffer::collect_bool(whats.len(), |row| whats[row] != 0);
        Ok(Events { times: time::numbers(&arguments[1])?, whats, valid: Some(valid.into()) })
    }

    fn results<'a>(&self, groups: impl Iterator<Item = &'a [Event]>) -> Result<ArrayRef> {
        let mut starts = [0; CONDITIONS_MAX];
        let reached = groups.map(|events| self.steps_reached(events, &mut starts) as i32);
        Ok(Arc::new(Int32Array::from_iter_values(reached)))
    }
}
