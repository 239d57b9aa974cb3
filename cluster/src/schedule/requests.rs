//! The life of a request: which units it holds, which of its rows count, and what its time shows.
//!
//! A unit is accepted from whichever request delivers it first. Until then it is always in a queue
//! or held by a running request, and a request that holds nothing is cancelled.

use std::ops::Range;
use std::time::Instant;

use super::fleet::FleetState;
use super::query::Schedule;
use super::{Action, Reason, RequestId};

/// A request is slow if it takes this many times the median of its like.
pub(super) const SLOW_FACTOR: f64 = 2.0;
/// Any worker's cache misses are slow, so it must also pass others' 90th percentile by this much.
const TAIL_FACTOR: f64 = 1.25;
/// It must also be this late, since a remote worker is a round trip slower than the node that calls it.
const DELAY_MIN_SECONDS: f64 = 0.002;
/// How many other workers are asked for that percentile.
const PEERS_COMPARED: usize = 5;

#[derive(Debug)]
pub(super) struct Request {
    pub worker: usize,
    pub units: Vec<usize>,
    pub size: u64,
    pub is_warm: bool,
    pub started_at: Instant,
    pub delivered: usize,
    pub delivered_size: u64,
    pub delivered_at: Instant,
    /// The size of the units that it holds.
    pub held_size: u64,
    pub is_running: bool,
    /// Whether its time says something about its worker.
    pub is_timed: bool,
    is_probe: bool,
}

impl Schedule {
    pub(super) fn start(
        &mut self,
        fleet: &FleetState,
        worker: usize,
        units: Vec<usize>,
        reason: Reason,
        now: Instant,
    ) {
        let (request, size) = (self.requests.len(), self.size_of(&units));
        let is_probe = reason == Reason::Probe;
        if !is_probe {
            units.iter().for_each(|unit| self.units[*unit].holders.push(request));
        }
        self.requests.push(Request {
            worker,
            units: units.clone(),
            size,
            is_warm: self.is_warm(fleet, worker, &units),
            started_at: now,
            delivered: 0,
            delivered_size: 0,
            delivered_at: now,
            held_size: if is_probe { 0 } else { size },
            is_running: true,
            is_timed: true,
            is_probe,
        });
        self.workers[worker].running.push(request);
        self.actions.push(Action::Run { request: RequestId(request), worker, units, reason });
        self.counts.requests += 1;
        match reason {
            Reason::Home | Reason::Moved => {}
            Reason::Stolen => self.counts.stolen += 1,
            Reason::Split => self.counts.splits += 1,
            Reason::Hedge => self.counts.hedges += 1,
            Reason::Probe => self.counts.probes += 1,
        }
    }

    /// Whether the worker has probably cached nearly all of these units. A few misses would take
    /// most of the time.
    pub(super) fn is_warm(&self, fleet: &FleetState, worker: usize, units: &[usize]) -> bool {
        let worker = self.workers[worker].id;
        let cold = units.iter().filter(|unit| !fleet.is_warm(worker, self.units[**unit].id));
        cold.count() * 8 <= units.len()
    }

    pub(super) fn deliver(
        &mut self,
        fleet: &mut FleetState,
        id: usize,
        count: usize,
        now: Instant,
    ) -> bool {
        let request = &mut self.requests[id];
        if !request.is_running {
            return false;
        }
        let range = request.delivered..request.units.len().min(request.delivered + count);
        let units = request.units[range.clone()].to_vec();
        for unit in &units {
            fleet.count_read(self.workers[request.worker].id, self.units[*unit].id);
            request.delivered_size += self.units[*unit].size;
        }
        (request.delivered, request.delivered_at) = (range.end, now);
        let (is_probe, is_complete) = (request.is_probe, range.end == request.units.len());
        self.report_size_max = self.report_size_max.max(Some(self.size_of(&units).max(1)));

        // The rows of several units cannot be told apart, so they count together or not at all. A
        // unit that nobody holds is accepted already, or waits in a queue.
        let is_wanted = !is_probe && units.iter().all(|it| !self.units[*it].holders.is_empty());
        let mut emptied = Vec::new();
        if is_wanted {
            units.iter().for_each(|unit| self.accept(*unit, &mut emptied));
        } else {
            let orphans = self.release(id, range);
            fleet.budget.spend(self.enqueue(orphans, self.shard_size));
            emptied.extend((!is_probe && self.requests[id].held_size == 0).then_some(id));
        }
        if is_complete {
            self.complete(fleet, id, now);
        }
        if is_wanted {
            self.put_off_stall(fleet, now);
        }
        if self.is_done() {
            emptied.extend(self.workers.iter().flat_map(|worker| &worker.running));
        }
        for loser in emptied {
            if self.requests[loser].is_running {
                self.judge(fleet, loser, now);
                self.cancel(loser);
            }
        }
        is_wanted
    }

    /// Takes the units at these places from a request. Returns those that nobody holds any more.
    pub(super) fn release(&mut self, id: usize, places: Range<usize>) -> Vec<usize> {
        let request = &mut self.requests[id];
        let mut orphans = Vec::new();
        for &index in &request.units[places] {
            let unit = &mut self.units[index];
            if let Some(place) = unit.holders.iter().position(|holder| *holder == id) {
                unit.holders.remove(place);
                request.held_size -= unit.size;
                orphans.extend(unit.holders.is_empty().then_some(index));
            }
        }
        orphans
    }

    pub(super) fn cancel(&mut self, id: usize) {
        self.end(id);
        self.actions.push(Action::Cancel(RequestId(id)));
        self.counts.cancelled += 1;
    }

    /// Adds the requests that now hold nothing to `emptied`.
    fn accept(&mut self, unit: usize, emptied: &mut Vec<usize>) {
        let unit = &mut self.units[unit];
        self.units_left -= 1;
        for holder in std::mem::take(&mut unit.holders) {
            self.requests[holder].held_size -= unit.size;
            emptied.extend((self.requests[holder].held_size == 0).then_some(holder));
        }
    }

    fn complete(&mut self, fleet: &mut FleetState, id: usize, now: Instant) {
        self.judge(fleet, id, now);
        self.end(id);
        let Request { worker, size, is_warm, started_at, is_timed, is_probe, .. } =
            self.requests[id];
        if !is_timed {
            return;
        }
        let seconds = (now - started_at).as_secs_f64();
        fleet.record(self.workers[worker].id, size, is_warm, seconds);
        if !is_probe {
            self.latencies.record(size, is_warm, seconds);
        }
    }

    fn end(&mut self, id: usize) {
        let request = &mut self.requests[id];
        request.is_running = false;
        self.workers[request.worker].running.retain(|other| *other != id);
        self.ready.push(request.worker);
        self.ended_since_help += 1;
    }

    /// Tells the fleet what a request that is ending shows about its worker, if anything. One that
    /// is cut short can show only that the worker is slow.
    fn judge(&mut self, fleet: &mut FleetState, id: usize, now: Instant) {
        let request = &self.requests[id];
        if !request.is_timed {
            return;
        }
        let next = request.units.get(request.delivered);
        let size = match next {
            Some(next) if request.delivered > 0 => request.delivered_size + self.units[*next].size,
            _ => request.size,
        };
        let Some(usual) = self.latencies.expect(&fleet.history, size, request.is_warm, 0.5) else {
            return;
        };
        let (worker, seconds) = (request.worker, (now - request.started_at).as_secs_f64());
        let lag = seconds / usual.max(f64::MIN_POSITIVE);
        if lag <= SLOW_FACTOR {
            if next.is_none() {
                self.workers[worker].lag = lag;
                fleet.judge(self.workers[worker].id, false, now);
            }
            return;
        }
        // Beside other queries' requests alone, it may only be that this query is a heavy one.
        let peers = match request.is_warm {
            true => self.latencies.warm.seconds(size, 0.5),
            false => {
                self.latencies.warm.seconds(size, 0.5).and(fleet.history.cold.seconds(size, 0.5))
            }
        };
        let Some(peers) = peers.or_else(|| self.latencies.cold.seconds(size, 0.5)) else { return };
        if seconds <= (peers * SLOW_FACTOR).max(peers + DELAY_MIN_SECONDS) {
            return;
        }
        self.workers[worker].lag = lag;
        let count = self.workers.len();
        let others =
            (1..count).take(PEERS_COMPARED).map(|it| self.workers[(worker + it) % count].id);
        if fleet.usual_tail(others, size).is_none_or(|tail| seconds > tail * TAIL_FACTOR) {
            fleet.judge(self.workers[worker].id, true, now);
        }
    }
}
