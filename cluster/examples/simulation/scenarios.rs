//! The loads and the faults.

use std::collections::BTreeSet;

use fulmar_cluster::schedule::Policy;

use crate::machine::{Machine, Random};
use crate::world::{Load, Outcome, World};

pub const ALL: Policy = Policy { affinity: true, hedging: true, rebalancing: true };
pub const AFFINITY_ALONE: Policy = Policy { hedging: false, rebalancing: false, ..ALL };
pub const NO_AFFINITY: Policy = Policy { affinity: false, ..ALL };

/// Files of so many units, each of which takes so many seconds.
pub fn files(ids: impl IntoIterator<Item = u64>, units: u64, seconds: f64) -> Vec<Load> {
    let file = |file| (0..units).map(move |index| Load { file, index, seconds });
    ids.into_iter().flat_map(file).collect()
}

/// Ids that are placed differently for each seed.
fn ids(seed: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |index| seed << 24 | index)
}

/// The time of one large query, as a multiple of the ideal.
///
/// Each worker has 16 files of 8 units. A unit takes 50 to 150 ms, by its file. A tenth of the
/// workers are ten times slower, half of those from the start, and another tenth are pre-empted.
///
/// In the ideal, every machine works at its full speed of the moment until it stops or all is done.
/// Work divides without limit, none is lost or repeated, and a request costs nothing.
pub fn large_query(workers: usize, policy: Policy, seed: u64) -> f64 {
    let mut random = Random::new(seed);
    let mut loads = Vec::new();
    for file in ids(seed, workers as u64 * 16) {
        loads.extend(files([file], 8, random.within(0.05..0.15)));
    }
    let work: f64 = loads.iter().map(|load| load.seconds).sum();
    let healthy = 0.0..work / workers as f64;
    let mut machines = vec![Machine::new(1); workers];
    for ten in machines.chunks_exact_mut(10) {
        let since = if random.below(2) == 0 { 0.0 } else { random.within(healthy.clone()) };
        ten[0].slow = since..f64::INFINITY;
        ten[1].stops_at = random.within(healthy.clone());
    }
    let (mut early, mut late) = (0.0, work);
    for _ in 0..60 {
        let middle = (early + late) / 2.0;
        let capacity: f64 = machines.iter().map(|machine| machine.capacity_until(middle)).sum();
        if capacity < work { early = middle } else { late = middle }
    }
    World::new(machines, policy, seed).run(1, 1, |_| loads.clone()).seconds / late
}

/// 200 queries of 32 uncached files on four workers, of which `slow` have just become ten times
/// slower.
pub fn slow_workers(slow: usize, policy: Policy, seed: u64) -> Outcome {
    let mut world = World::new(vec![Machine::new(2); 4], policy, seed);
    let query = |_: &mut Random| files(ids(seed, 32), 2, 0.02);
    world.run(20, 1, query);
    world.machines[..slow].iter_mut().for_each(|machine| machine.slow = 0.0..f64::INFINITY);
    world.run(200, 1, query)
}

/// Queries a second, one at a time, when each worker's bandwidth is the bottleneck.
pub fn throughput(workers: usize, seed: u64) -> f64 {
    let mut world = World::new(vec![Machine::new(1); workers], ALL, seed);
    20.0 / world.run(20, 1, |_| files(ids(seed, 32), 2, 0.02)).seconds
}

/// Queries that each read 12 of 5,000 files, on four workers whose caches together hold 2% of them.
/// Nineteen reads in twenty go to 80 of the files.
pub fn skewed_load(policy: Policy, seed: u64) -> Outcome {
    let mut machine = Machine::new(2);
    machine.cache.units_max = 25;
    let mut world = World::new(vec![machine; 4], policy, seed);
    let query = |random: &mut Random| {
        let mut chosen = BTreeSet::new();
        while chosen.len() < 12 {
            let among = if random.below(20) == 0 { 5000 } else { 80 };
            chosen.insert(seed << 24 | random.below(among) as u64);
        }
        files(chosen, 1, 0.02)
    };
    world.run(100, 1, query);
    world.run(400, 1, query)
}
