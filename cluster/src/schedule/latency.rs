//! Quantiles of how long recent requests took, by their size.

use std::collections::VecDeque;

/// Enough to place a 90th percentile, and few enough to follow a change within a few queries.
const SAMPLES_MAX: usize = 64;

/// The latest requests in each class of size. A class spans a power of two.
#[derive(Debug, Default)]
pub(super) struct Latencies {
    classes: Vec<Class>,
}

#[derive(Debug)]
struct Class {
    log_size: u32,
    /// Seconds per row, oldest first.
    paces: VecDeque<f64>,
    sorted: Vec<f64>,
}

impl Latencies {
    pub fn record(&mut self, size: u64, seconds: f64) {
        let log_size = size.ilog2();
        let place = self.classes.iter().position(|class| class.log_size == log_size);
        let place = place.unwrap_or_else(|| {
            self.classes.push(Class { log_size, paces: VecDeque::new(), sorted: Vec::new() });
            self.classes.len() - 1
        });
        let Class { paces, sorted, .. } = &mut self.classes[place];
        if paces.len() == SAMPLES_MAX
            && let Some(oldest) = paces.pop_front()
        {
            sorted.remove(sorted.partition_point(|other| *other < oldest));
        }
        let pace = seconds / size as f64;
        paces.push_back(pace);
        sorted.insert(sorted.partition_point(|other| *other < pace), pace);
    }

    /// The seconds within which the share `quantile` of requests of this size end.
    ///
    /// Part of a request's time is fixed. So where only larger ones have been seen, time is taken
    /// to fall with the root of the size.
    pub fn seconds(&self, size: u64, quantile: f64) -> Option<f64> {
        let log_size = size.ilog2();
        let class = self.classes.iter().min_by_key(|class| {
            let doubt = if class.sorted.len() < 3 { 2 } else { 0 };
            class.log_size.abs_diff(log_size) + doubt
        })?;
        let pace = class.sorted[((class.sorted.len() - 1) as f64 * quantile).round() as usize];
        let (size, least_seen) = (size as f64, (1u64 << class.log_size) as f64);
        Some(pace * size.max((size * least_seen).sqrt()))
    }
}

/// Latencies of workers that have probably cached what they read, apart from those that have not.
#[derive(Debug, Default)]
pub(super) struct ByWarmth {
    pub warm: Latencies,
    pub cold: Latencies,
}

impl ByWarmth {
    pub fn record(&mut self, size: u64, is_warm: bool, seconds: f64) {
        if is_warm { &mut self.warm } else { &mut self.cold }.record(size, seconds);
    }

    /// What to expect of a request. These are its own query's latencies, which count for more than
    /// `history`, since queries differ in what a row costs.
    pub fn expect(&self, history: &Self, size: u64, is_warm: bool, quantile: f64) -> Option<f64> {
        let of = |latencies: &Latencies| latencies.seconds(size, quantile);
        if is_warm {
            return (of(&self.warm).or_else(|| of(&history.warm)))
                .or_else(|| of(&self.cold))
                .or_else(|| of(&history.cold));
        }
        of(&self.cold).or_else(|| match (of(&self.warm), of(&history.cold)) {
            (Some(warm), Some(cold)) => Some(warm.max(cold)),
            (warm, cold) => warm.or(cold),
        })
    }
}
