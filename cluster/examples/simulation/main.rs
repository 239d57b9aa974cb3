//! Runs the cluster's scheduler against simulated workers, in simulated time, and prints the tables
//! of `docs/scheduling.md`.
//!
//! ```text
//! cargo run --release -p fulmar-cluster --example simulation
//! ```

mod machine;
mod scenarios;
#[cfg(test)]
mod tests;
mod world;

use scenarios::{AFFINITY_ALONE, ALL, NO_AFFINITY};
use scenarios::{large_query, skewed_load, slow_workers, throughput};

fn main() {
    println!("Simulated: the mean over seeds, with the least and the greatest.\n");
    println!("| Workers | Seeds | Time over the ideal | Seeds within 1.2 | With affinity alone |");
    println!("|---|---|---|---|---|");
    for (workers, seeds) in [(10, 200), (100, 50), (1000, 10)] {
        let with = over_seeds(seeds, |seed| large_query(workers, ALL, seed));
        let without = over_seeds(seeds, |seed| large_query(workers, AFFINITY_ALONE, seed));
        let within = with.iter().filter(|ratio| **ratio <= 1.2).count();
        println!("| {workers} | {seeds} | {} | {within} | {} |", summary(&with), summary(&without));
    }

    println!("\n| Four workers, 10 seeds | Ratio |\n|---|---|");
    let row = |name: &str, measure: &dyn Fn(u64) -> f64| {
        println!("| {name} | {} |", summary(&over_seeds(10, measure)));
    };
    let p99 = |slow, policy, seed| slow_workers(slow, policy, seed).p99();
    let requests = |slow, policy, seed| slow_workers(slow, policy, seed).requests as f64;
    row("One is slow: p99, to that with none slow", &|seed| p99(1, ALL, seed) / p99(0, ALL, seed));
    row("One is slow: p99 without hedging and rebalancing, to that with", &|seed| {
        p99(1, AFFINITY_ALONE, seed) / p99(1, ALL, seed)
    });
    row("One is slow: requests, to those without hedging and rebalancing", &|seed| {
        requests(1, ALL, seed) / requests(1, AFFINITY_ALONE, seed)
    });
    row("All are slow: requests, to those without hedging and rebalancing", &|seed| {
        requests(4, ALL, seed) / requests(4, AFFINITY_ALONE, seed)
    });
    row("Bound by bandwidth: throughput, to one worker's", &|seed| {
        throughput(4, seed) / throughput(1, seed)
    });
    for (name, policy) in [("with", ALL), ("without", NO_AFFINITY)] {
        let name = format!("A skewed load on a cache of 2%: hits to reads, {name} affinity");
        row(&name, &|seed| skewed_load(policy, seed).hit_rate());
    }
}

/// In order of size.
fn over_seeds(seeds: u64, measure: impl Fn(u64) -> f64) -> Vec<f64> {
    let mut values: Vec<f64> = (0..seeds).map(measure).collect();
    values.sort_by(f64::total_cmp);
    values
}

fn summary(values: &[f64]) -> String {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    format!("{mean:.2} ({:.2} to {:.2})", values[0], values[values.len() - 1])
}
