//! What a node has learnt about the workers, over all the queries that it has sent them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Worker;
use super::budget::Budget;
use super::latency::{ByWarmth, Latencies};
use super::placement::{Placement, combine, hash_name};

/// So many slow requests in a row make a slow worker.
const STRIKES_MAX: u32 = 4;
/// So many good ones in a row restore it.
const GOOD_PROBES_MIN: u32 = 2;
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A slow worker is then tried afresh. Probes alone would never restore one that is slow only
/// because its cache is empty.
const DEMOTION_MAX: Duration = Duration::from_secs(60);
/// A worker that has been no part of any query for so long is forgotten.
const ABSENCE_MAX: Duration = Duration::from_secs(600);
/// The column cache admits what is read for the second time.
const READS_TO_WARM: u32 = 2;
/// The pairs of a worker and a unit whose reads are counted, at four bytes each.
const READ_COUNTERS: usize = 1 << 18;

/// The workers' latencies and health, and the budget for hedges. A node has one.
#[derive(Debug, Default)]
pub struct Fleet {
    state: Mutex<FleetState>,
}

impl Fleet {
    /// Whether the worker of this name has lost its first-choice work.
    pub fn is_slow(&self, name: &str, now: Instant) -> bool {
        let state = self.lock();
        let demotion = state.workers.get(&hash_name(name)).and_then(|it| it.demotion.as_ref());
        demotion.is_some_and(|it| now - it.since < DEMOTION_MAX)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, FleetState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Workers are known here by the hashes of their names.
#[derive(Debug, Default)]
pub(super) struct FleetState {
    pub placement: Placement,
    pub budget: Budget,
    pub history: ByWarmth,
    workers: HashMap<u64, Health>,
    /// Each holds 30 bits of its pair's hash, and a count. A pair overwrites any other.
    reads: Vec<u32>,
    draws: u64,
}

#[derive(Debug)]
struct Health {
    latencies: Latencies,
    /// Part of the hash in `reads`, so that changing it forgets what the worker has read.
    cache_id: u64,
    strikes: u32,
    demotion: Option<Demotion>,
    seen_at: Instant,
}

#[derive(Debug)]
struct Demotion {
    since: Instant,
    probe_at: Instant,
    good_probes: u32,
}

impl FleetState {
    /// Notes the workers of a new query.
    pub fn meet(&mut self, workers: &[Worker], now: Instant) {
        self.reads.resize(READ_COUNTERS, 0);
        if self.placement.set_workers(workers) {
            self.workers.retain(|_, health| now - health.seen_at < ABSENCE_MAX);
        }
        for worker in workers {
            let (id, cache_id) = (hash_name(&worker.name), self.draw());
            let fresh = || Health {
                latencies: Latencies::default(),
                cache_id,
                strikes: 0,
                demotion: None,
                seen_at: now,
            };
            let health = self.workers.entry(id).or_insert_with(fresh);
            health.seen_at = now;
            if health.demotion.as_ref().is_some_and(|it| now - it.since >= DEMOTION_MAX) {
                *health = fresh();
            }
        }
    }

    /// A number that differs each time.
    pub fn draw(&mut self) -> u64 {
        self.draws += 1;
        combine(self.draws, 0)
    }

    /// A worker that was lost may come back with an empty cache.
    pub fn forget(&mut self, worker: u64) {
        self.workers.remove(&worker);
    }

    pub fn is_slow(&self, worker: u64) -> bool {
        self.workers.get(&worker).is_some_and(|health| health.demotion.is_some())
    }

    /// Whether a slow worker is due a probe. If so, the next one is put off.
    pub fn take_probe(&mut self, worker: u64, now: Instant) -> bool {
        let demotion = self.workers.get_mut(&worker).and_then(|health| health.demotion.as_mut());
        let due = demotion.filter(|demotion| demotion.probe_at <= now);
        due.map(|demotion| demotion.probe_at = now + PROBE_INTERVAL).is_some()
    }

    /// Notes that a request was, or was not, much slower than its like on other workers.
    pub fn judge(&mut self, worker: u64, was_slow: bool, now: Instant) {
        let Some(health) = self.workers.get_mut(&worker) else { return };
        health.strikes = if was_slow { health.strikes.saturating_add(1) } else { 0 };
        match &mut health.demotion {
            None if health.strikes >= STRIKES_MAX => {
                let probe_at = now + PROBE_INTERVAL;
                health.demotion = Some(Demotion { since: now, probe_at, good_probes: 0 });
            }
            None => {}
            Some(demotion) if was_slow => demotion.good_probes = 0,
            Some(demotion) if demotion.good_probes + 1 < GOOD_PROBES_MIN => {
                demotion.good_probes += 1;
                demotion.probe_at = now;
            }
            Some(_) => health.demotion = None,
        }
    }

    pub fn record(&mut self, worker: u64, size: u64, is_warm: bool, seconds: f64) {
        let Some(health) = self.workers.get_mut(&worker) else { return };
        health.latencies.record(size, seconds);
        if health.demotion.is_none() {
            self.history.record(size, is_warm, seconds);
        }
    }

    /// The 90th percentile, for this size, of the middling one among `workers`.
    pub fn usual_tail(&self, workers: impl Iterator<Item = u64>, size: u64) -> Option<f64> {
        let mut tails: Vec<f64> = workers
            .filter_map(|worker| self.workers.get(&worker)?.latencies.seconds(size, 0.9))
            .collect();
        tails.sort_by(f64::total_cmp);
        tails.get(tails.len().saturating_sub(1) / 2).copied()
    }

    pub fn count_read(&mut self, worker: u64, unit: u64) {
        if let Some((place, tag)) = self.counter(worker, unit) {
            self.reads[place] = tag | (self.reads_at(place, tag) + 1).min(READS_TO_WARM);
        }
    }

    /// Whether the worker has read the unit often enough to have cached it.
    pub fn is_warm(&self, worker: u64, unit: u64) -> bool {
        (self.counter(worker, unit))
            .is_some_and(|(place, tag)| self.reads_at(place, tag) == READS_TO_WARM)
    }

    fn counter(&self, worker: u64, unit: u64) -> Option<(usize, u32)> {
        let hash = combine(unit, self.workers.get(&worker)?.cache_id);
        Some((hash as usize % READ_COUNTERS, (hash >> 32) as u32 & !3))
    }

    fn reads_at(&self, place: usize, tag: u32) -> u32 {
        if self.reads[place] & !3 == tag { self.reads[place] & 3 } else { 0 }
    }
}
