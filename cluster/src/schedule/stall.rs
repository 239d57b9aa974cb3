//! The last resort, for a query that has had no rows for long.
//!
//! A worker whose reads hang still answers heartbeats, so it is never lost. If the budget is spent,
//! or the other workers have been slow, nothing else would take its units from it.

use std::time::{Duration, Instant};

use super::fleet::FleetState;
use super::query::{Schedule, Standing};

/// A stall lasts this many times what a shard takes, which is beyond any merely slow worker.
const STALL_FACTOR: f64 = 16.0;
const STALL_MIN: Duration = Duration::from_secs(1);

impl Schedule {
    pub(super) fn put_off_stall(&mut self, fleet: &FleetState, now: Instant) {
        let shard = self.latencies.expect(&fleet.history, self.shard_size, false, 0.5);
        let stall = Duration::from_secs_f64(shard.unwrap_or(0.0) * STALL_FACTOR);
        self.stalls_at = now + stall.max(STALL_MIN);
    }

    /// Lets every worker that has a free slot help, and pays for a copy of each running request.
    pub(super) fn break_stall(&mut self, fleet: &mut FleetState, now: Instant) {
        let (mut running, mut has_helper) = (0, false);
        for worker in self.workers.iter_mut().filter(|worker| worker.standing <= Standing::Slow) {
            running += worker.running.len();
            if worker.running.len() < worker.slots {
                (worker.standing, worker.lag, has_helper) = (Standing::Good, 1.0, true);
            }
        }
        if has_helper {
            fleet.budget.top_up(running);
        }
        self.help_at = now;
        self.put_off_stall(fleet, now);
    }
}
