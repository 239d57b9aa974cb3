//! One query's schedule: its state, and the events that a driver reports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fleet::{Fleet, FleetState};
use super::latency::ByWarmth;
use super::placement::{combine, hash_name};
use super::queues::{Shard, shard_count};
use super::requests::Request;
use super::{Action, Counts, Policy, RequestId, Unit, Worker};

/// Hands one query's units to workers, and accepts each unit's rows exactly once.
///
/// Call [`poll`](Self::poll) at the start, after each event and at [`wake_at`](Self::wake_at), until
/// it [is done](Self::is_done) or [stranded](Self::is_stranded).
#[derive(Debug)]
pub struct Schedule {
    fleet: Arc<Fleet>,
    pub(super) policy: Policy,
    pub(super) workers: Vec<WorkerState>,
    pub(super) units: Vec<UnitState>,
    pub(super) requests: Vec<Request>,
    pub(super) units_left: usize,
    pub(super) shard_size: u64,
    /// The most that has been delivered at once, which shows when a request's next report is due.
    pub(super) report_size_max: Option<u64>,
    /// Of this query's own requests.
    pub(super) latencies: ByWarmth,
    /// Workers that may have both a free slot and a queue.
    pub(super) ready: Vec<usize>,
    pub(super) actions: Vec<Action>,
    pub(super) counts: Counts,
    pub(super) started_at: Instant,
    /// When idle workers next look for work, and how many requests have ended since they last did.
    pub(super) help_at: Instant,
    pub(super) ended_since_help: usize,
    pub(super) had_idle_workers: bool,
    /// When it has stalled, unless rows come before.
    pub(super) stalls_at: Instant,
    workers_left: usize,
}

#[derive(Debug)]
pub(super) struct WorkerState {
    /// The hash of its name.
    pub id: u64,
    pub slots: usize,
    pub standing: Standing,
    pub queue: VecDeque<Shard>,
    pub queued_size: u64,
    pub running: Vec<usize>,
    /// How many times longer than expected its last request took.
    pub lag: f64,
}

/// Work goes to the workers of the best standing that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Good,
    Slow,
    Reserve,
    Lost,
}

#[derive(Debug)]
pub(super) struct UnitState {
    pub key: u64,
    /// Tells it from the other units of its key, in this query and in others.
    pub id: u64,
    pub size: u64,
    pub choices: [usize; 2],
    /// The running requests from which it is still wanted, oldest first.
    pub holders: Vec<usize>,
}

impl Schedule {
    pub fn new(
        fleet: Arc<Fleet>,
        workers: &[Worker],
        units: &[Unit],
        policy: Policy,
        now: Instant,
    ) -> Self {
        let mut state = fleet.lock();
        state.meet(workers, now);
        let units = place(&mut state, units, policy);
        let workers = stand(&state, workers, policy);
        let size: u64 = units.iter().map(|unit| unit.size).sum();
        let mut schedule = Self {
            fleet: Arc::clone(&fleet),
            policy,
            requests: Vec::new(),
            units_left: units.len(),
            shard_size: size.div_ceil(shard_count(&workers)).max(1),
            report_size_max: None,
            latencies: ByWarmth::default(),
            ready: Vec::new(),
            actions: Vec::new(),
            counts: Counts::default(),
            started_at: now,
            help_at: now,
            ended_since_help: 0,
            had_idle_workers: false,
            stalls_at: now,
            workers_left: workers.len(),
            workers,
            units,
        };
        schedule.counts.shards =
            schedule.enqueue((0..schedule.units.len()).collect(), schedule.shard_size);
        state.budget.earn(schedule.counts.shards);
        schedule.put_off_stall(&state, now);
        schedule.start_queued(&state, now);
        schedule.probe(&mut state, now);
        schedule
    }

    /// What to do now.
    pub fn poll(&mut self, now: Instant) -> Vec<Action> {
        self.with_fleet(|schedule, fleet| {
            schedule.start_queued(fleet, now);
            if schedule.can_help() {
                if now >= schedule.stalls_at {
                    schedule.break_stall(fleet, now);
                }
                schedule.help(fleet, now);
            }
        });
        std::mem::take(&mut self.actions)
    }

    /// When to poll again, if nothing happens before.
    pub fn wake_at(&self) -> Option<Instant> {
        let may_be_idle = self.had_idle_workers || self.ended_since_help > 0;
        self.can_help().then_some(if may_be_idle { self.help_at } else { self.stalls_at })
    }

    /// Reports that all the rows of a request's next `count` units have arrived. Returns whether to
    /// use them. If not, they have come or will come from another request.
    #[must_use]
    pub fn delivered(&mut self, request: RequestId, count: usize, now: Instant) -> bool {
        self.with_fleet(|schedule, fleet| schedule.deliver(fleet, request.0, count, now))
    }

    /// Reports that a worker cannot be reached. What it has delivered stands, and the rest of its
    /// work goes to others.
    pub fn lost(&mut self, worker: usize, _now: Instant) {
        if self.workers[worker].standing != Standing::Lost {
            self.workers_left -= 1;
            self.fleet.lock().forget(self.workers[worker].id);
            self.take_back(worker, Standing::Lost, self.workers[worker].running.clone());
        }
    }

    /// Reports that a worker has no room for a request. It is passed over for the rest of the query.
    /// If all are, the request is sent again at once, so wait a little before reporting this.
    pub fn busy(&mut self, request: RequestId) {
        let Request { worker, is_running, .. } = self.requests[request.0];
        if is_running {
            let standing = self.workers[worker].standing.max(Standing::Slow);
            self.take_back(worker, standing, vec![request.0]);
        }
    }

    /// Reports that the driver has not attended to its requests for so long, because its own reader
    /// was slow. Their workers are not blamed for that.
    pub fn paused(&mut self, pause: Duration, now: Instant) {
        self.stalls_at += pause;
        for &request in self.workers.iter().flat_map(|worker| &worker.running) {
            let request = &mut self.requests[request];
            request.is_timed &= pause * 8 <= now - request.started_at;
            request.started_at = now.min(request.started_at + pause);
            request.delivered_at = now.min(request.delivered_at + pause);
        }
    }

    /// Whether every unit has been accepted.
    pub fn is_done(&self) -> bool {
        self.units_left == 0
    }

    /// Whether units are left, and no worker.
    pub fn is_stranded(&self) -> bool {
        self.workers_left == 0 && !self.is_done()
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Lowers a worker's standing, and finds homes for its queue and for these requests' units.
    fn take_back(&mut self, worker: usize, standing: Standing, requests: Vec<usize>) {
        let state = &mut self.workers[worker];
        (state.standing, state.queued_size) = (standing, 0);
        let queued = state.queue.drain(..).flat_map(|shard| shard.units).collect();
        self.enqueue(queued, self.shard_size);
        for request in requests {
            let unheld = self.release(request, 0..self.requests[request].units.len());
            self.counts.retries += usize::from(!unheld.is_empty());
            // They may be the last, so their shards are small enough for several workers to share.
            self.enqueue(unheld, self.shard_size.div_ceil(4));
            self.cancel(request);
        }
    }

    fn can_help(&self) -> bool {
        (self.policy.hedging || self.policy.rebalancing) && self.workers_left > 1 && !self.is_done()
    }

    fn with_fleet<T>(&mut self, step: impl FnOnce(&mut Self, &mut FleetState) -> T) -> T {
        let fleet = Arc::clone(&self.fleet);
        let mut state = fleet.lock();
        step(self, &mut state)
    }
}

fn place(fleet: &mut FleetState, units: &[Unit], policy: Policy) -> Vec<UnitState> {
    let draw = fleet.draw();
    let mut placed = Vec::with_capacity(units.len());
    for file in units.chunk_by(|a, b| a.key == b.key) {
        let key = file[0].key;
        let choices = match policy.affinity {
            true => fleet.placement.choices(key),
            false => fleet.placement.arbitrary_choices(key ^ draw),
        };
        placed.extend(file.iter().zip(0..).map(|(unit, ordinal)| UnitState {
            key,
            id: combine(key, ordinal),
            size: unit.size.max(1),
            // Without workers the schedule is stranded, and never looks at these.
            choices: choices.unwrap_or_default(),
            holders: Vec::new(),
        }));
    }
    placed
}

fn stand(fleet: &FleetState, workers: &[Worker], policy: Policy) -> Vec<WorkerState> {
    let regulars = || workers.iter().filter(|worker| !worker.is_reserve);
    let slow = regulars().filter(|worker| fleet.is_slow(hash_name(&worker.name))).count();
    // If most are slow, the rest could not carry their work.
    let passes_over_slow = policy.rebalancing && slow * 2 <= regulars().count();
    let state = |worker: &Worker| {
        let id = hash_name(&worker.name);
        let standing = match worker.is_reserve {
            true => Standing::Reserve,
            false if passes_over_slow && fleet.is_slow(id) => Standing::Slow,
            false => Standing::Good,
        };
        WorkerState {
            id,
            slots: worker.slots.max(1),
            standing,
            queue: VecDeque::new(),
            queued_size: 0,
            running: Vec::new(),
            lag: 1.0,
        }
    };
    workers.iter().map(state).collect()
}
