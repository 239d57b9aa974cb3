//! Cuts units into shards, which wait in the queue of the worker that caches them.

use std::cmp::Reverse;
use std::time::Instant;

use super::Reason;
use super::fleet::FleetState;
use super::placement::combine;
use super::query::{Schedule, Standing, WorkerState};

#[derive(Debug)]
pub(super) struct Shard {
    pub units: Vec<usize>,
    pub size: u64,
    pub reason: Reason,
}

/// 3 n ln n for n workers, which makes the last shard a small part of each one's work. Slow workers
/// are counted, so that a query has as many shards with them as without.
pub(super) fn shard_count(workers: &[WorkerState]) -> u64 {
    let regulars = || workers.iter().filter(|worker| worker.standing != Standing::Reserve);
    let count = regulars().count().max(1) as f64;
    let slots: usize = regulars().map(|worker| worker.slots).sum();
    ((3.0 * count * count.ln()).round() as u64).max(slots as u64).max(1)
}

impl Schedule {
    /// Queues units that nobody holds. Returns the number of shards.
    pub(super) fn enqueue(&mut self, units: Vec<usize>, shard_size: u64) -> usize {
        let mut homes: Vec<(usize, usize)> = Vec::with_capacity(units.len());
        for file in units.chunk_by(|a, b| self.units[*a].key == self.units[*b].key) {
            let Some(worker) = self.home(file[0]) else { return 0 };
            homes.extend(file.iter().map(|unit| (worker, *unit)));
        }
        // Units with the same other choice share shards, which that worker can then take whole.
        homes.sort_by_key(|&(worker, unit)| {
            (worker, self.units[unit].choices.into_iter().find(|choice| *choice != worker))
        });
        let (mut shards, mut size) = (0, 0);
        for home in homes.chunk_by(|a, b| a.0 == b.0) {
            let worker = home[0].0;
            let units: Vec<usize> = home.iter().map(|(_, unit)| *unit).collect();
            // Rounding the running total keeps the number of shards, wherever the units go.
            size += self.size_of(&units);
            let total = ((size + shard_size / 2) / shard_size) as usize;
            for units in self.cut(&units, total.saturating_sub(shards)) {
                let is_home = self.units[units[0]].choices[0] == worker;
                let reason = if is_home { Reason::Home } else { Reason::Moved };
                let size = self.size_of(&units);
                self.workers[worker].queued_size += size;
                self.workers[worker].queue.push_back(Shard { units, size, reason });
                shards += 1;
            }
            self.ready.push(worker);
        }
        shards
    }

    /// Fills free slots from their workers' own queues.
    pub(super) fn start_queued(&mut self, fleet: &FleetState, now: Instant) {
        while let Some(worker) = self.ready.pop() {
            while self.workers[worker].running.len() < self.workers[worker].slots
                && let Some(shard) = self.workers[worker].queue.pop_front()
            {
                self.workers[worker].queued_size -= shard.size;
                self.start(fleet, worker, shard.units, shard.reason, now);
            }
        }
    }

    /// Sends each slow worker that is due a probe some of the units that it has lost.
    pub(super) fn probe(&mut self, fleet: &mut FleetState, now: Instant) {
        if self.workers.iter().all(|worker| worker.standing != Standing::Slow) {
            return;
        }
        let mut probes = vec![(Vec::new(), 0); self.workers.len()];
        for (index, unit) in self.units.iter().enumerate() {
            let (units, size) = &mut probes[unit.choices[0]];
            // Half a shard, so that a worker that has recovered ends it before the query ends.
            let has_room = units.is_empty() || *size + unit.size <= self.shard_size / 2;
            if self.workers[unit.choices[0]].standing == Standing::Slow && has_room {
                units.push(index);
                *size += unit.size;
            }
        }
        for (worker, (units, _)) in probes.into_iter().enumerate() {
            if !units.is_empty()
                && fleet.budget.spare(self.counts.shards) > 0
                && fleet.take_probe(self.workers[worker].id, now)
            {
                fleet.budget.spend(1);
                self.start(fleet, worker, units, Reason::Probe, now);
            }
        }
    }

    /// Cuts `units` into at most `count` runs of about equal size, and at least one.
    pub(super) fn cut(&self, units: &[usize], count: usize) -> Vec<Vec<usize>> {
        let mut runs = vec![Vec::new(); count.max(1)];
        let runs_per_row = runs.len() as f64 / self.size_of(units) as f64;
        let (last, mut before) = (runs.len() - 1, 0);
        for &unit in units {
            let size = self.units[unit].size;
            let middle = before as f64 + size as f64 / 2.0;
            runs[last.min((middle * runs_per_row) as usize)].push(unit);
            before += size;
        }
        runs.retain(|run| !run.is_empty());
        runs
    }

    pub(super) fn size_of(&self, units: &[usize]) -> u64 {
        units.iter().map(|unit| self.units[*unit].size).sum()
    }

    /// The unit's best choice among the workers of the best standing.
    fn home(&self, unit: usize) -> Option<usize> {
        let unit = &self.units[unit];
        let is_good = |choice: &usize| {
            self.workers.get(*choice).is_some_and(|worker| worker.standing == Standing::Good)
        };
        unit.choices.into_iter().find(is_good).or_else(|| {
            (self.workers.iter().enumerate())
                .filter(|(_, worker)| worker.standing != Standing::Lost)
                .min_by_key(|(_, worker)| (worker.standing, Reverse(combine(unit.key, worker.id))))
                .map(|(index, _)| index)
        })
    }
}
