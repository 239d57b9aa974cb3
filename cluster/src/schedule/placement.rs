//! Rendezvous hashing: each worker draws a score for a key, and the highest wins.
//!
//! A worker that joins takes only the keys that it wins, and one that leaves gives each of its keys
//! to the runner-up. Every node must draw the same scores, so the hashes are written out here.

use std::collections::HashMap;

use super::Worker;

/// About 8 MB of remembered choices.
const REMEMBERED_KEYS_MAX: usize = 200_000;

/// The indexes of the first and second choice for `key`, which are the same if only one worker is
/// not a reserve. Reserves are chosen only if there is nobody else.
pub fn choices(key: u64, workers: &[Worker]) -> Option<[usize; 2]> {
    best_two(key, &candidates(workers))
}

/// The choices among one set of workers. They are remembered, since each costs a draw per worker.
#[derive(Debug, Default)]
pub(super) struct Placement {
    candidates: Vec<(usize, u64)>,
    remembered: HashMap<u64, [usize; 2]>,
}

impl Placement {
    /// Returns whether the workers differ from the last ones.
    pub fn set_workers(&mut self, workers: &[Worker]) -> bool {
        let candidates = candidates(workers);
        let has_changed = candidates != self.candidates;
        if has_changed {
            *self = Self { candidates, remembered: HashMap::new() };
        }
        has_changed
    }

    pub fn choices(&mut self, key: u64) -> Option<[usize; 2]> {
        if let Some(choices) = self.remembered.get(&key) {
            return Some(*choices);
        }
        if self.remembered.len() >= REMEMBERED_KEYS_MAX {
            self.remembered.clear();
        }
        let choices = best_two(key, &self.candidates)?;
        self.remembered.insert(key, choices);
        Some(choices)
    }

    /// Two neighbours, picked by `draw` alone.
    pub fn arbitrary_choices(&self, draw: u64) -> Option<[usize; 2]> {
        let count = self.candidates.len();
        let first = (mix(draw) as usize).checked_rem(count)?;
        Some([first, (first + 1) % count].map(|place| self.candidates[place].0))
    }
}

fn candidates(workers: &[Worker]) -> Vec<(usize, u64)> {
    let has_only_reserves = workers.iter().all(|worker| worker.is_reserve);
    (workers.iter().enumerate())
        .filter(|(_, worker)| has_only_reserves || !worker.is_reserve)
        .map(|(index, worker)| (index, hash_name(&worker.name)))
        .collect()
}

fn best_two(key: u64, candidates: &[(usize, u64)]) -> Option<[usize; 2]> {
    let (&(index, name), others) = candidates.split_first()?;
    let key = mix(key);
    let (mut first, mut second) = ((mix(key ^ name), index), (0, index));
    for &(index, name) in others {
        let drawn = (mix(key ^ name), index);
        if drawn.0 > first.0 {
            (first, second) = (drawn, first);
        } else if drawn.0 > second.0 {
            second = drawn;
        }
    }
    Some([first.1, second.1])
}

/// A hash of two numbers, which is also the score of the worker named by `second` for a key.
pub(super) fn combine(first: u64, second: u64) -> u64 {
    mix(mix(first) ^ second)
}

pub(super) fn hash_name(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

/// A step of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
