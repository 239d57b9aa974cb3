//! The scheduler's promises, in simulated time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_cluster::schedule::{Action, Policy, Reason, Schedule, Unit, Worker, choices};

use crate::machine::{Machine, Random};
use crate::scenarios::{AFFINITY_ALONE, ALL, NO_AFFINITY};
use crate::scenarios::{files, large_query, skewed_load, slow_workers, throughput};
use crate::world::{World, worker};

#[test]
fn stragglers_and_preemption_cost_under_a_fifth_on_average() {
    for (workers, seeds) in [(10, 20), (100, 3), (1000, 1)] {
        let ratios: Vec<f64> = (0..seeds).map(|seed| large_query(workers, ALL, seed)).collect();
        assert!(ratios.iter().sum::<f64>() < seeds as f64 * 1.2, "{workers} workers: {ratios:?}");
        assert!(ratios.iter().all(|it| (0.98..1.4).contains(it)), "{workers} workers: {ratios:?}");
    }
    assert!(large_query(10, AFFINITY_ALONE, 0) > 3.0);
}

#[test]
fn one_slow_worker_is_hidden_and_all_slow_are_not_flooded() {
    for seed in 0..2 {
        let [healthy, one, all] = [0, 1, 4].map(|slow| slow_workers(slow, ALL, seed));
        let plain = slow_workers(1, AFFINITY_ALONE, seed);
        assert!(one.p99() < healthy.p99() * 1.5 && one.p99() * 3.0 < plain.p99(), "seed {seed}");
        assert!(one.requests.max(all.requests) * 10 < plain.requests * 11, "seed {seed}");
    }
}

#[test]
fn four_workers_give_three_times_the_throughput() {
    assert!((0..5).all(|seed| throughput(4, seed) > throughput(1, seed) * 3.0));
}

#[test]
fn affinity_keeps_a_small_cache_useful() {
    let [with, without] = [ALL, NO_AFFINITY].map(|policy| skewed_load(policy, 0).hit_rate());
    assert!(with > 0.85 && without < 0.5, "{with} and {without}");
}

#[test]
fn a_worker_that_stays_slow_loses_its_work_until_it_recovers() {
    let mut world = World::new(vec![Machine::new(2); 4], ALL, 0);
    let share = |world: &mut World| {
        let query = |_: &mut Random| files(0..32, 2, 0.02);
        world.run(20, 1, query);
        let reads = world.run(20, 1, query).reads;
        let is_slow = world.fleet.is_slow(&worker(0).name, world.clock());
        (is_slow, reads[0] * 100 / reads.iter().sum::<usize>())
    };
    assert!(matches!(share(&mut world), (false, 20..)));
    world.machines[0].slow = 0.0..f64::INFINITY;
    assert!(matches!(share(&mut world), (true, ..2)));
    world.machines[0].slow = 0.0..0.0;
    assert!(matches!(share(&mut world), (false, 20..)));
}

#[test]
fn a_worker_that_hangs_holds_up_no_query() {
    for seed in 0..20 {
        let mut world = World::new(vec![Machine::new(2); 2], ALL, seed);
        let query = |_: &mut Random| files(0..8, 2, 0.02);
        world.run(10, 1, query);
        // The budget goes on the only worker that could help, and that one is passed over.
        world.machines[0].slow = 0.0..f64::INFINITY;
        world.run(10, 1, query);
        assert!(world.fleet.is_slow(&worker(0).name, world.clock()));
        (world.machines[1].slow, world.machines[1].slowdown) = (0.0..f64::INFINITY, 1e6);
        assert!(world.run(20, 1, query).p99() < 20.0, "seed {seed}");
    }
}

#[test]
fn a_query_of_one_unit_gets_round_a_slow_worker() {
    let mut world = World::new(vec![Machine::new(2); 3], ALL, 0);
    let query = |random: &mut Random| files([random.below(30) as u64], 1, 0.005);
    let healthy = world.run(500, 1, query);
    world.machines[0].slow = 0.0..f64::INFINITY;
    world.run(100, 1, query);
    let slow = world.run(500, 1, query);
    assert!(slow.p99() < healthy.p99() * 1.5 && slow.requests < 550);
}

#[test]
fn a_worker_with_an_empty_cache_is_left_to_fill_it() {
    let mut machine = Machine::new(2);
    machine.cache.units_max = 64;
    let mut world = World::new(vec![machine.clone(); 3], ALL, 0);
    let query = |_: &mut Random| files(0..32, 2, 0.1);
    world.run(20, 1, query);
    world.add(machine);
    world.run(20, 1, query);
    let settled = world.run(20, 1, query);
    assert!(settled.hit_rate() > 0.95 && settled.reads[3] * 8 > settled.reads.iter().sum());
}

/// The world itself checks that each unit comes exactly once.
#[test]
fn every_unit_comes_once_whatever_happens() {
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let mut machines = vec![Machine::new(1 + random.below(2)); 1 + random.below(7)];
        for machine in &mut machines[1..] {
            match random.below(4) {
                0 => machine.stops_at = random.within(0.0..3.0),
                1 => machine.slow = random.within(0.0..1.0)..random.within(1.0..5.0),
                _ => {}
            }
        }
        let [affinity, hedging, rebalancing] = [(); 3].map(|()| random.below(4) > 0);
        let mut world = World::new(machines, Policy { affinity, hedging, rebalancing }, seed);
        world.units_per_report = [None, Some(1), Some(3), Some(usize::MAX)][random.below(4)];
        let outcome = world.run(6, 2, |random| {
            files(0..1 + random.below(12) as u64, 1 + random.below(20) as u64, 0.01)
        });
        assert_eq!(outcome.latencies.len(), 6);
    }
}

#[test]
fn a_new_worker_takes_only_its_share_and_a_second_choice_is_steady() {
    let workers: Vec<Worker> = (0..10).map(worker).collect();
    let mut taken = 0;
    for key in 0..5000 {
        let [before, after] = [9, 10].map(|count| choices(key, &workers[..count]).unwrap());
        assert_ne!(after[0], after[1]);
        assert_eq!(before[0], if after[0] == 9 { after[1] } else { after[0] });
        taken += usize::from(after[0] == 9);
    }
    assert!((430..570).contains(&taken), "{taken}");
}

#[test]
fn a_reserve_works_only_when_the_others_are_lost() {
    let workers = [Worker { is_reserve: true, ..worker(0) }, worker(1), worker(2)];
    let (units, now) = ([Unit { key: 7, size: 100 }], Instant::now());
    let [first, second] = choices(7, &workers).unwrap();
    let mut schedule = Schedule::new(Arc::default(), &workers, &units, ALL, now);
    for (expected, why) in [(first, Reason::Home), (second, Reason::Moved), (0, Reason::Moved)] {
        assert!(!schedule.is_stranded());
        let Some(Action::Run { worker, reason, .. }) = schedule.poll(now).pop() else { panic!() };
        assert_eq!((worker, reason), (expected, why));
        schedule.lost(worker, now);
    }
    assert!(schedule.is_stranded());
}

#[test]
fn a_busy_worker_is_passed_over_and_a_slow_reader_causes_no_hedge() {
    let (workers, fleet, start) = ([worker(0), worker(1)], Arc::default(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    let begin = |now| {
        let units = [Unit { key: 7, size: 100 }];
        let mut schedule = Schedule::new(Arc::clone(&fleet), &workers, &units, ALL, now);
        let Some(Action::Run { request, worker, .. }) = schedule.poll(now).pop() else { panic!() };
        (schedule, request, worker)
    };
    let (mut schedule, refused, busy) = begin(at(0));
    schedule.busy(refused);
    let Some(Action::Run { request, worker, .. }) = schedule.poll(at(0)).pop() else { panic!() };
    assert_ne!(worker, busy);
    assert!(!schedule.delivered(refused, 1, at(1)) && schedule.delivered(request, 1, at(1)));

    let (mut schedule, ..) = begin(at(10));
    schedule.paused(at(20) - at(10), at(20));
    assert_eq!(schedule.poll(at(20)), []);
    assert!(matches!(schedule.poll(at(22))[..], [Action::Run { reason: Reason::Hedge, .. }]));
}
