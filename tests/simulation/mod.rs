//! Whole databases under faults, driven by a seed and checked against a model.
//!
//! ```text
//! clients ─► processes, each a real `Database` ─► simulated clock, disk or bucket
//!    └─► history ─► model
//! ```
//!
//! `FULMAR_SEEDS=100..900` runs other seeds. A failure names its seed; running that one alone prints
//! every call that it made.

mod clients;
mod cluster;
mod disk;
mod failed_syncs;
mod full_disk;
mod leases;
mod ledger;
mod medium;
mod model;
mod objects;
mod process;
mod scenario;
mod table;
mod threads;
mod user;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook};
use std::sync::Arc;

use medium::Defect;
use parking_lot::Mutex;
use scenario::{move_amounts, write_rows};
use world::World;

use crate::recovery::process::{Second, part, tell};
use crate::seeds;

/// The panics since the last run ended, also those that a runtime caught.
static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Runs a test in a process of its own, where no other test has started threads that databases share.
fn alone(test: impl FnOnce()) {
    if part().is_some() {
        test();
        return tell("done");
    }
    let mut second = Second::start("alone");
    let messages = std::iter::from_fn(|| second.message()).inspect(|line| eprintln!("{line}"));
    assert_eq!(messages.last().as_deref(), Some("done"));
}

type Scenario = fn(u64, &Arc<World>, Option<Defect>);

/// The record of a run, and the first thing that went wrong in it.
fn run(scenario: Scenario, seed: u64, defect: Option<Defect>) -> (Vec<String>, Option<String>) {
    let usual_hook = std::panic::take_hook();
    set_hook(Box::new(|panic| PANICS.lock().push(panic.to_string())));
    let world = World::new(seed);
    catch_unwind(AssertUnwindSafe(|| scenario(seed, &world, defect))).ok();
    set_hook(usual_hook);
    (world.trace(), PANICS.lock().drain(..).next())
}

fn run_seeds(scenario: Scenario, usual: Range<u64>) {
    alone(|| {
        let (seeds, mut failed) = (seeds(usual), Vec::new());
        for seed in seeds.clone() {
            let (trace, failure) = run(scenario, seed, None);
            if seeds.end - seeds.start == 1 {
                trace.iter().for_each(tell);
            }
            if let Some(failure) = failure {
                eprintln!("seed {seed}: {failure}");
                failed.push(seed);
            }
        }
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    });
}

#[test]
fn nothing_acknowledged_is_lost_doubled_or_torn() {
    run_seeds(write_rows, 0..32);
}

#[test]
fn no_reader_sees_a_total_change() {
    run_seeds(move_amounts, 0..8);
}

#[test]
fn a_seed_replays() {
    alone(|| {
        let scenarios: [Scenario; 2] = [write_rows, move_amounts];
        for (scenario, seed) in seeds(0..2).flat_map(|seed| scenarios.map(|it| (it, seed))) {
            let (first, second) = (run(scenario, seed, None).0, run(scenario, seed, None).0);
            let parting = first.iter().zip(&second).find(|(one, other)| one != other);
            assert_eq!((parting, first.len()), (None, second.len()), "seed {seed}");
            assert!(first.len() > 100);
        }
    });
}

#[test]
#[ignore = "it takes a minute, and tests only the simulation"]
fn storage_that_breaks_its_promises_is_caught() {
    use Defect::*;
    alone(|| {
        for defect in [IgnoresFileSyncs, IgnoresFolderSyncs, IgnoresPutIfAbsent, DeletesNeighbours]
        {
            let suits =
                |seed: &u64| scenario::is_in_a_folder(*seed) == (defect != IgnoresPutIfAbsent);
            let caught = (0..2000)
                .filter(suits)
                .find_map(|seed| Some((seed, run(write_rows, seed, Some(defect)).1?)));
            let (seed, failure) = caught.unwrap_or_else(|| panic!("{defect:?} went unnoticed"));
            assert_eq!(run(write_rows, seed, None).1, None, "seed {seed} fails without {defect:?}");
            tell(format_args!("{defect:?}, seed {seed}: {:?}", failure.lines().nth(1)));
        }
    });
}
