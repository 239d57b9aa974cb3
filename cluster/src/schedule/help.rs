//! Finds work for idle workers: first from others' queues, which costs no further request, and then
//! from the running requests that will end last.

use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::fleet::FleetState;
use super::query::{Schedule, Standing};
use super::requests::{Request, SLOW_FACTOR};
use super::{Action, Reason, RequestId};

const HEDGE_QUANTILE: f64 = 0.7;
/// A unit is read by at most so many requests at once.
const COPIES_MAX: usize = 3;
/// A request is split among at most so many workers at a time. The pieces can be split again.
const PIECES_MAX: usize = 4;
/// A shard leaves its queue only if staying would take this many times as long.
const STEAL_MARGIN: f64 = 1.25;
/// A split must save this share of a shard's time.
const SPLIT_GAIN_MIN: f64 = 0.2;
/// Timers are no finer than this, and a shorter delay is not worth a request.
const DELAY_MIN_SECONDS: f64 = 0.001;
/// Stands in before any request has ended. It is the same for all, so it only orders the queues.
const GUESSED_SECONDS_PER_ROW: f64 = 1e-8;

impl Schedule {
    /// It looks at every worker. To keep the cost of an event constant, it does so only after an
    /// eighth of them have ended a request, or after a sixteenth of a shard's time.
    pub(super) fn help(&mut self, fleet: &mut FleetState, now: Instant) {
        if now < self.help_at && self.ended_since_help * 8 < self.workers.len() {
            return;
        }
        let mut idle: Vec<usize> = (0..self.workers.len()).filter(|it| self.is_idle(*it)).collect();
        idle.sort_by_key(|worker| self.workers[*worker].running.len());
        let mut idle = VecDeque::from(idle);
        if self.policy.rebalancing && !idle.is_empty() {
            self.steal(fleet, &mut idle, now);
        }
        if !idle.is_empty() {
            self.relieve_stragglers(fleet, &mut idle, now);
        }
        let shard = self.latencies.expect(&fleet.history, self.shard_size, true, 0.5);
        let age = (now - self.started_at).as_secs_f64();
        let pause = (shard.unwrap_or(0.0) / 16.0).max(age / 256.0).max(DELAY_MIN_SECONDS);
        self.help_at = now + Duration::from_secs_f64(pause);
        self.ended_since_help = 0;
        self.had_idle_workers = !idle.is_empty();
    }

    fn is_idle(&self, worker: usize) -> bool {
        let worker = &self.workers[worker];
        worker.standing == Standing::Good
            && worker.running.len() < worker.slots
            && worker.lag <= SLOW_FACTOR
    }

    /// An idle worker that is not reading `unit` already: one of its choices, or else the next.
    fn helper(&self, unit: usize, idle: &mut VecDeque<usize>) -> Option<usize> {
        let unit = &self.units[unit];
        let is_new =
            |worker: &usize| unit.holders.iter().all(|it| self.requests[*it].worker != *worker);
        if let Some(choice) = unit.choices.into_iter().find(|it| self.is_idle(*it) && is_new(it)) {
            return Some(choice);
        }
        for _ in 0..idle.len() {
            let worker = idle.pop_front()?;
            if self.is_idle(worker) {
                idle.push_back(worker);
                if is_new(&worker) {
                    return Some(worker);
                }
            }
        }
        None
    }

    /// Moves shards from the ends of the longest queues. A worker that has not cached a shard is
    /// expected to be as slow as such reads have been, so a short wait for a warm worker is kept.
    fn steal(&mut self, fleet: &FleetState, idle: &mut VecDeque<usize>, now: Instant) {
        // The bits of positive floats sort as the floats do.
        let entry =
            |this: &Self, worker| Some((this.backlog(fleet, worker, now)?.to_bits(), worker));
        let mut longest: BinaryHeap<_> =
            (0..self.workers.len()).filter_map(|worker| entry(self, worker)).collect();
        while let Some((backlog, owner)) = longest.pop() {
            let Some(shard) = self.workers[owner].queue.back() else { continue };
            let Some(thief) = self.helper(shard.units[0], idle) else { return };
            if f64::from_bits(backlog) > self.usual_on(fleet, thief, &shard.units) * STEAL_MARGIN
                && let Some(shard) = self.workers[owner].queue.pop_back()
            {
                self.workers[owner].queued_size -= shard.size;
                self.start(fleet, thief, shard.units, Reason::Stolen, now);
                longest.extend(entry(self, owner));
            }
        }
    }

    /// The seconds until a worker would end the last shard of its queue.
    fn backlog(&self, fleet: &FleetState, index: usize, now: Instant) -> Option<f64> {
        let worker = &self.workers[index];
        let last = worker.queue.back()?;
        let (mut lag, mut running) = (worker.lag.max(1.0), 0.0);
        for request in worker.running.iter().map(|id| &self.requests[*id]) {
            let usual = self.usual(fleet, request.size, request.is_warm);
            lag = lag.max((now - request.started_at).as_secs_f64() / usual);
            running += self.seconds_left(fleet, request, now);
        }
        let own = self.usual_on(fleet, index, &last.units) * lag;
        let ahead = own * (worker.queued_size - last.size) as f64 / last.size as f64;
        Some((running + ahead) / worker.slots as f64 + own)
    }

    fn relieve_stragglers(
        &mut self,
        fleet: &mut FleetState,
        idle: &mut VecDeque<usize>,
        now: Instant,
    ) {
        let mut running: Vec<(f64, usize)> = (self.workers.iter())
            .flat_map(|worker| &worker.running)
            .filter(|id| self.requests[**id].held_size > 0)
            .map(|id| (self.seconds_left(fleet, &self.requests[*id], now), *id))
            .collect();
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Each that has more than a shard's time left gets a like share of the budget.
        let shard = self.usual(fleet, self.shard_size, true);
        let stragglers = running.partition_point(|(seconds_left, _)| *seconds_left > shard).max(1);
        let pieces = match self.policy.rebalancing {
            true => (fleet.budget.spare(self.counts.shards).min(idle.len()) / stragglers).max(1),
            false => 1,
        };
        for (seconds_left, id) in running {
            self.relieve(fleet, id, seconds_left, pieces.min(PIECES_MAX), idle, now);
        }
    }

    /// Hedges a request that is late, or else splits one that has much left.
    fn relieve(
        &mut self,
        fleet: &mut FleetState,
        id: usize,
        seconds_left: f64,
        pieces: usize,
        idle: &mut VecDeque<usize>,
        now: Instant,
    ) {
        let Some(patience) = fleet.budget.patience(self.counts.shards) else { return };
        let pieces = pieces.min(fleet.budget.spare(self.counts.shards)).max(1);
        let request = &self.requests[id];
        let is_past = |size: u64, since: Instant| {
            let due = self.latencies.expect(&fleet.history, size, request.is_warm, HEDGE_QUANTILE);
            due.is_some_and(|due| {
                (now - since).as_secs_f64() > due.max(DELAY_MIN_SECONDS) * patience
            })
        };
        let next_report = self.next_report(request.size - request.delivered_size);
        let is_late =
            is_past(request.size, request.started_at) || is_past(next_report, request.delivered_at);
        let has_progress = request.delivered > 0;
        // The budget's lower half is kept for requests that are late.
        if !is_late && (!has_progress || fleet.budget.spare(self.counts.shards) == 0) {
            return;
        }
        // What a later request holds too is that one's to be relieved of.
        let is_own = |unit: &usize| {
            let holders = &self.units[*unit].holders;
            holders.last() == Some(&id) && holders.len() < COPIES_MAX
        };
        let units: Vec<usize> = request.units.iter().copied().filter(is_own).collect();
        let Some(helper) = units.last().and_then(|unit| self.helper(*unit, idle)) else { return };
        let elsewhere = self.usual_on(fleet, helper, &units);
        // A moment's delay in a cache is no reason to go to the store.
        let is_fair_race = !request.is_warm || self.is_warm(fleet, helper, &units);
        let may_win = seconds_left > elsewhere || !has_progress && is_fair_race;
        if self.policy.hedging && is_late && may_win {
            self.share_out(fleet, &units, pieces, Reason::Hedge, idle, now);
        } else if self.policy.rebalancing && units.len() > 1 {
            // It keeps what it is reading, and as many more as lets all end together.
            let count = units.len() as f64;
            let fair = count * elsewhere / (elsewhere + seconds_left * pieces as f64);
            let reading = count * next_report as f64 / self.size_of(&units) as f64;
            let kept = (fair.max(reading).round() as usize).clamp(1, units.len());
            // Units with one key are cached together, so they are parted only if they must be.
            let key = |place: usize| self.units[units[place]].key;
            let at_key = (kept..units.len()).find(|place| key(*place) != key(place - 1));
            let place = at_key.unwrap_or(kept);
            let (kept, given) = (place as f64, &units[place..]);
            let helpers = pieces.min(given.len()).max(1) as f64;
            let after = (seconds_left * kept).max(elsewhere * (count - kept) / helpers) / count;
            let gain_min = self.usual(fleet, self.shard_size, request.is_warm) * SPLIT_GAIN_MIN;
            if !given.is_empty()
                && seconds_left - after > gain_min.max(DELAY_MIN_SECONDS) * patience
            {
                let taken = self.share_out(fleet, given, pieces, Reason::Split, idle, now);
                let places = &self.requests[id].units;
                if let Some(first) = places.iter().position(|unit| Some(unit) == taken.as_ref()) {
                    let orphans = self.release(id, first..places.len());
                    fleet.budget.spend(self.enqueue(orphans, self.shard_size));
                    self.actions.push(Action::Shorten { request: RequestId(id), units: first });
                }
            }
        }
    }

    /// Starts `units` in pieces on idle workers, from the end, for as long as there are any. Returns
    /// the earliest unit that was started.
    fn share_out(
        &mut self,
        fleet: &mut FleetState,
        units: &[usize],
        pieces: usize,
        reason: Reason,
        idle: &mut VecDeque<usize>,
        now: Instant,
    ) -> Option<usize> {
        let mut earliest = None;
        for piece in self.cut(units, pieces).into_iter().rev() {
            let Some(helper) = self.helper(piece[0], idle) else { break };
            earliest = Some(piece[0]);
            fleet.budget.spend(1);
            self.start(fleet, helper, piece, reason, now);
        }
        earliest
    }

    /// By its own pace, once it has shown one. A report that is overdue is taken to need as long
    /// again, and the later ones to be as slow as it has been.
    fn seconds_left(&self, fleet: &FleetState, request: &Request, now: Instant) -> f64 {
        let per_row = match request.delivered_size {
            0 => self.usual(fleet, request.size, request.is_warm) / request.size as f64,
            size => (request.delivered_at - request.started_at).as_secs_f64() / size as f64,
        };
        let waited = (now - request.delivered_at).as_secs_f64();
        let next = self.next_report(request.held_size).max(1) as f64;
        let later = (request.held_size as f64 - next).max(0.0);
        (per_row * next - waited).abs() + later * per_row.max(waited / next)
    }

    /// How much of `size` a request is likely to deliver at once.
    fn next_report(&self, size: u64) -> u64 {
        self.report_size_max.map_or(size, |most| most.min(size))
    }

    fn usual_on(&self, fleet: &FleetState, worker: usize, units: &[usize]) -> f64 {
        self.usual(fleet, self.size_of(units), self.is_warm(fleet, worker, units))
    }

    fn usual(&self, fleet: &FleetState, size: u64, is_warm: bool) -> f64 {
        let seconds = self.latencies.expect(&fleet.history, size, is_warm, 0.5);
        seconds.unwrap_or(size as f64 * GUESSED_SECONDS_PER_ROW).max(1e-9)
    }
}
