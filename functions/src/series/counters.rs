//! Counters, which only rise until their process restarts. A fall is taken as a restart from zero.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::fill::as_value_and_time;
use crate::declared::{About, Aggregate, Window, as_double};
use crate::events::time::{self, SECOND_NS};
use crate::events::timeline::{self, Event, Events, Reading};

pub(super) static INCREASE: Aggregate = Aggregate {
    about: About {
        usage: "counter_increase(value, time)",
        meaning: "How much a counter rose from its first sample to its last, across restarts.",
        coerce: as_value_and_time,
    },
    result: |_| DataType::Float64,
    state: timeline::state,
    prepare: |_| Ok(timeline::start(Counter { seconds_per_unit: None })),
};

pub(super) static RATE: Aggregate = Aggregate {
    about: About {
        usage: "counter_rate(value, time)",
        meaning: "A counter's rise for each second from its first sample to its last, across \
                  restarts.",
        coerce: as_value_and_time,
    },
    prepare: |call| {
        let seconds = time::unit_ns(&call.types[1]) as f64 / SECOND_NS as f64;
        Ok(timeline::start(Counter { seconds_per_unit: Some(seconds) }))
    },
    ..INCREASE
};

pub(super) static DELTA: Window = Window {
    about: About {
        usage: "counter_delta(value) OVER (… ORDER BY time)",
        meaning: "How much a counter has risen since its last sample, across a restart.",
        coerce: |types| if let [value] = types { Some(vec![as_double(value)?]) } else { None },
    },
    result: |_| DataType::Float64,
    start: |_| Ok(Box::new(deltas)),
};

fn rise(before: f64, after: f64) -> f64 {
    if after < before { after } else { after - before }
}

fn deltas(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (values, mut last) = (arguments[0].as_primitive::<Float64Type>().iter(), None);
    let deltas = values.map(|value| Some(rise(last.replace(value?)?, value?)));
    Ok(Arc::new(Float64Array::from_iter(deltas)))
}

#[derive(Clone)]
struct Counter {
    /// Set for a rate.
    seconds_per_unit: Option<f64>,
}

impl Counter {
    fn result(&self, events: &[Event]) -> Option<f64> {
        let span = events.first()?.time.abs_diff(events.last()?.time);
        // Samples of one time have no order, and so must not look like a restart.
        let greatest = |together: &[Event]| {
            together.iter().map(|event| f64::from_bits(event.what)).fold(f64::NAN, f64::max)
        };
        let mut samples = events.chunk_by(|a, b| a.time == b.time).map(greatest);
        let mut last = samples.next()?;
        let increase: f64 = samples.map(|it| rise(std::mem::replace(&mut last, it), it)).sum();
        let seconds = self.seconds_per_unit.map_or(1.0, |unit| span as f64 * unit);
        (span > 0).then(|| increase / seconds)
    }
}

impl Reading for Counter {
    fn events(&self, arguments: &[ArrayRef]) -> Result<Events> {
        let values = arguments[0].as_primitive::<Float64Type>();
        let whats = values.values().iter().map(|value| value.to_bits()).collect();
        Ok(Events { times: time::numbers(&arguments[1])?, whats, valid: values.nulls().cloned() })
    }

    fn results<'a>(&self, groups: impl Iterator<Item = &'a [Event]>) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from_iter(groups.map(|events| self.result(events)))))
    }
}
