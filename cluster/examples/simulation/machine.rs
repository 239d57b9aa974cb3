//! A simulated worker: what a unit costs on it, and what it caches.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

/// A xorshift generator, so that a seed gives the same run in every version.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self((seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn within(&mut self, range: Range<f64>) -> f64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        range.start + (range.end - range.start) * (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.within(0.0..end as f64) as usize
    }
}

#[derive(Clone)]
pub struct Machine {
    /// How many units it reads at once. With one, its requests share its speed.
    pub lanes: usize,
    /// During these seconds, it takes [`Self::slowdown`] times as long.
    pub slow: Range<f64>,
    pub slowdown: f64,
    /// When it stops for good, without a word.
    pub stops_at: f64,
    pub cache: Cache,
}

impl Machine {
    pub fn new(lanes: usize) -> Self {
        let cache = Cache::default();
        Self { lanes, slow: 0.0..0.0, slowdown: 10.0, stops_at: f64::INFINITY, cache }
    }

    pub fn slowdown_at(&self, time: f64) -> f64 {
        if self.slow.contains(&time) { self.slowdown } else { 1.0 }
    }

    /// The seconds of a healthy lane's work that it could have done by `time`.
    pub fn capacity_until(&self, time: f64) -> f64 {
        let alive = time.min(self.stops_at);
        let slow = (alive.min(self.slow.end) - self.slow.start).max(0.0);
        (alive - slow + slow / self.slowdown) * self.lanes as f64
    }
}

/// Like the column cache, it admits a unit on its second read. It evicts the least recently used.
#[derive(Clone, Default)]
pub struct Cache {
    pub units_max: usize,
    held: VecDeque<u64>,
    /// The count of misses at each unit's last one.
    missed: HashMap<u64, usize>,
    misses: usize,
}

impl Cache {
    pub fn holds(&self, unit: u64) -> bool {
        self.held.contains(&unit)
    }

    pub fn note_read(&mut self, unit: u64) {
        if self.units_max == 0 {
            return;
        }
        if let Some(place) = self.held.iter().position(|other| *other == unit) {
            self.held.remove(place);
        } else {
            self.misses += 1;
            let last = self.missed.insert(unit, self.misses);
            if last.is_none_or(|last| self.misses - last > self.units_max * 4) {
                return;
            }
        }
        self.held.push_front(unit);
        self.held.truncate(self.units_max);
    }
}
