//! Drives schedules in simulated time, and checks that each gives every unit exactly once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_cluster::schedule::{Action, Fleet, Policy, RequestId, Schedule, Unit, Worker};

use crate::machine::{Machine, Random};

pub const UNIT_ROWS: u64 = 1 << 17;
const ROUND_TRIP_SECONDS: f64 = 0.0005;
/// How long a stopped machine goes unnoticed.
const NOTICE_SECONDS: f64 = 1.0;
/// Reading from a cache costs this share of reading from the store.
const CACHED_COST: f64 = 0.05;

/// A unit, and the mean seconds that it takes from the store. The scheduler is not told those.
#[derive(Clone, Copy)]
pub struct Load {
    pub file: u64,
    pub index: u64,
    pub seconds: f64,
}

#[derive(Default)]
pub struct Outcome {
    /// Of each query, in seconds.
    pub latencies: Vec<f64>,
    pub seconds: f64,
    pub requests: usize,
    /// The units that each machine began to read.
    pub reads: Vec<usize>,
    pub cache_hits: usize,
}

pub struct World {
    pub machines: Vec<Machine>,
    pub policy: Policy,
    /// A request reports its units so many at a time, or else a file at a time, as a cluster's do.
    pub units_per_report: Option<usize>,
    pub random: Random,
    pub fleet: Arc<Fleet>,
    pub now: f64,
    origin: Instant,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    queries: Vec<Query>,
    calls: Vec<Call>,
    /// For each machine, the calls that are reading a unit and those that wait for a lane.
    lanes: Vec<(Vec<usize>, VecDeque<usize>)>,
    outcome: Outcome,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrived { call: usize },
    Read { call: usize },
    Wake { query: usize },
    Noticed { query: usize, machine: usize },
}

struct Query {
    schedule: Schedule,
    loads: Vec<Load>,
    is_received: Vec<bool>,
    calls: HashMap<RequestId, usize>,
    started_at: f64,
    wakes_at: f64,
}

struct Call {
    query: usize,
    request: RequestId,
    machine: usize,
    units: Vec<usize>,
    read: usize,
    reported: usize,
    /// How many of its units it will have read at its next report, and at its last.
    report_end: usize,
    end: usize,
    is_cancelled: bool,
}

impl World {
    pub fn new(machines: Vec<Machine>, policy: Policy, seed: u64) -> Self {
        Self {
            lanes: vec![Default::default(); machines.len()],
            machines,
            policy,
            units_per_report: None,
            random: Random::new(seed),
            fleet: Arc::default(),
            now: 0.0,
            origin: Instant::now(),
            events: BinaryHeap::new(),
            queries: Vec::new(),
            calls: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    #[cfg(test)]
    pub fn add(&mut self, machine: Machine) {
        self.machines.push(machine);
        self.lanes.push(Default::default());
    }

    /// Runs `count` queries, `clients` at a time.
    pub fn run(
        &mut self,
        count: usize,
        clients: usize,
        mut next: impl FnMut(&mut Random) -> Vec<Load>,
    ) -> Outcome {
        let (started_at, first) = (self.now, self.queries.len());
        self.outcome.reads = vec![0; self.machines.len()];
        while self.outcome.latencies.len() < count {
            let begun = self.queries.len() - first;
            if begun < count && begun - self.outcome.latencies.len() < clients {
                let loads = next(&mut self.random);
                self.begin(loads);
                continue;
            }
            let Reverse((nanoseconds, event)) = self.events.pop().expect("a query is stuck");
            self.now = nanoseconds as f64 / 1e9;
            self.handle(event);
        }
        Outcome { seconds: self.now - started_at, ..std::mem::take(&mut self.outcome) }
    }

    fn begin(&mut self, loads: Vec<Load>) {
        let workers: Vec<Worker> = (0..self.machines.len()).map(worker).collect();
        let unit = |load: &Load| Unit { key: load.file, size: UNIT_ROWS };
        let units: Vec<Unit> = loads.iter().map(unit).collect();
        let query = self.queries.len();
        self.queries.push(Query {
            schedule: Schedule::new(
                self.fleet.clone(),
                &workers,
                &units,
                self.policy,
                self.clock(),
            ),
            is_received: vec![false; loads.len()],
            loads,
            calls: HashMap::new(),
            started_at: self.now,
            wakes_at: f64::INFINITY,
        });
        for machine in 0..self.machines.len() {
            let noticed_at = self.machines[machine].stops_at + NOTICE_SECONDS;
            if noticed_at.is_finite() {
                self.at(noticed_at, Event::Noticed { query, machine });
            }
        }
        self.poll(query);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrived { call } if !self.calls[call].is_cancelled => self.wait_for_lane(call),
            Event::Read { call } if !self.calls[call].is_cancelled => self.finish_unit(call),
            Event::Wake { query } if self.queries[query].wakes_at <= self.now => {
                self.queries[query].wakes_at = f64::INFINITY;
                self.poll(query);
            }
            Event::Noticed { query, machine } => {
                let now = self.clock();
                self.queries[query].schedule.lost(machine, now);
                self.poll(query);
            }
            _ => {}
        }
    }

    fn poll(&mut self, query: usize) {
        let now = self.clock();
        for action in self.queries[query].schedule.poll(now) {
            match action {
                Action::Run { request, worker: machine, units, .. } => {
                    let call = self.calls.len();
                    self.calls.push(Call {
                        query,
                        request,
                        machine,
                        end: units.len(),
                        units,
                        read: 0,
                        reported: 0,
                        report_end: 0,
                        is_cancelled: false,
                    });
                    self.begin_report(call);
                    self.queries[query].calls.insert(request, call);
                    self.outcome.requests += 1;
                    self.at(self.now + ROUND_TRIP_SECONDS, Event::Arrived { call });
                }
                Action::Shorten { request, units } => {
                    let call = self.queries[query].calls[&request];
                    let call = &mut self.calls[call];
                    // What it has been asked for already, it reports together.
                    call.end = call.end.min(units).max(call.report_end);
                }
                Action::Cancel(request) => {
                    let call = self.queries[query].calls.remove(&request).expect("it is running");
                    self.calls[call].is_cancelled = true;
                    self.leave_lane(call);
                }
            }
        }
        if let Some(wake_at) = self.queries[query].schedule.wake_at() {
            let wakes_at = (wake_at - self.origin).as_secs_f64();
            if wakes_at < self.queries[query].wakes_at {
                self.queries[query].wakes_at = wakes_at;
                self.at(wakes_at + 1e-6, Event::Wake { query });
            }
        }
    }

    fn begin_report(&mut self, call: usize) {
        let call = &mut self.calls[call];
        let (loads, left) = (&self.queries[call.query].loads, &call.units[call.read..call.end]);
        let in_file = left.iter().take_while(|unit| loads[**unit].file == loads[left[0]].file);
        let count = self.units_per_report.unwrap_or_else(|| in_file.count());
        call.report_end = call.read + count.min(left.len());
    }

    fn wait_for_lane(&mut self, call: usize) {
        let machine = self.calls[call].machine;
        self.lanes[machine].1.push_back(call);
        self.fill_lanes(machine);
    }

    fn leave_lane(&mut self, call: usize) {
        let machine = self.calls[call].machine;
        self.lanes[machine].0.retain(|other| *other != call);
        self.lanes[machine].1.retain(|other| *other != call);
        self.fill_lanes(machine);
    }

    fn fill_lanes(&mut self, index: usize) {
        while self.lanes[index].0.len() < self.machines[index].lanes
            && let Some(call) = self.lanes[index].1.pop_front()
        {
            self.lanes[index].0.push(call);
            let (machine, load) = (&self.machines[index], self.load_of(call));
            let is_cached = machine.cache.holds(load.file << 16 | load.index);
            self.outcome.reads[index] += 1;
            self.outcome.cache_hits += usize::from(is_cached);
            let cost = if is_cached { CACHED_COST } else { 1.0 } * self.random.within(0.8..1.2);
            let ends_at = self.now + load.seconds * cost * machine.slowdown_at(self.now);
            if ends_at < machine.stops_at {
                self.at(ends_at, Event::Read { call });
            }
        }
    }

    fn finish_unit(&mut self, index: usize) {
        let (load, now) = (self.load_of(index), self.clock());
        self.leave_lane(index);
        let call = &mut self.calls[index];
        self.machines[call.machine].cache.note_read(load.file << 16 | load.index);
        call.read += 1;
        let (query_index, is_last) = (call.query, call.read == call.end);
        let query = &mut self.queries[query_index];
        let reports = call.read == call.report_end;
        if reports {
            let units = &call.units[call.reported..call.read];
            if query.schedule.delivered(call.request, units.len(), now) {
                for unit in units {
                    assert!(!query.is_received[*unit], "a unit came twice");
                    query.is_received[*unit] = true;
                }
            }
            call.reported = call.read;
        }
        if call.read == call.units.len() {
            query.calls.remove(&call.request);
        } else if !is_last {
            if reports {
                self.begin_report(index);
            }
            self.wait_for_lane(index);
        }
        self.poll(query_index);
        let query = &self.queries[query_index];
        if query.schedule.is_done() {
            assert!(query.is_received.iter().all(|it| *it), "a unit never came");
            assert!(query.calls.is_empty(), "a request outlives its query");
            self.outcome.latencies.push(self.now - query.started_at);
        }
    }

    fn load_of(&self, call: usize) -> Load {
        let call = &self.calls[call];
        self.queries[call.query].loads[call.units[call.read]]
    }

    fn at(&mut self, time: f64, event: Event) {
        self.events.push(Reverse(((time.max(self.now) * 1e9).round() as u64, event)));
    }

    pub fn clock(&self) -> Instant {
        self.origin + Duration::from_secs_f64(self.now)
    }
}

pub fn worker(index: usize) -> Worker {
    Worker { name: format!("worker-{index}").into(), slots: 2, is_reserve: false }
}

impl Outcome {
    pub fn p99(&self) -> f64 {
        let mut sorted = self.latencies.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * 99).div_ceil(100) - 1]
    }

    pub fn hit_rate(&self) -> f64 {
        self.cache_hits as f64 / self.reads.iter().sum::<usize>() as f64
    }
}
