//! Decides which queries to index, and by which columns.
//!
//! Costs are rough nanoseconds for each row, with the window in the CPU's cache. Only their ratios
//! matter.

use std::sync::Arc;

use super::places::Places;
use super::sieve::Sieve;
use super::{Demand, QueryIndex};
use crate::Coded;

/// For a query to go through a window by itself, beside its tests.
const VISIT: f32 = 0.04;
const TEST: f32 = 0.04;

/// To sift a row by a column of many codes.
const SIFT_WIDE: f32 = 0.25;

/// To look up a row's class, and to pick out the wanted rows.
const CLASSIFY: f32 = 0.4;

/// To list a row for one query, and for that query to fetch it.
const ROUTE: f32 = 4.0;

/// To add a row to one of several groups, and to the only one.
const GROUPED: f32 = 1.5;
const UNGROUPED: f32 = 0.3;

/// An index, and the queries that it serves.
#[derive(Debug)]
pub struct Routing {
    pub index: QueryIndex,
    /// Positions among the queries that were offered, in the index's order.
    pub members: Vec<usize>,
    /// A row that is routed to a query has passed its tests on these.
    pub columns: Vec<Arc<Coded>>,
}

impl Routing {
    /// Whether a query keeps few enough rows to gain from an index.
    pub fn suits(demand: &Demand) -> bool {
        saving(demand, demand.share()) > 0.0
    }

    /// Indexes for a chunk of so many rows. The queries that none serves are better off alone.
    /// With `always`, it indexes whatever it can.
    pub fn choose(demands: &[&Demand], rows: usize, always: bool) -> Vec<Self> {
        let mut left: Vec<_> = (0..demands.len()).collect();
        let (mut chosen, mut firsts) = (Vec::new(), Demand::columns(demands.iter().copied()));
        loop {
            // The first column is the one that spares the queries the most rows.
            let spared = |column: &Arc<Coded>| -> f32 {
                left.iter().filter_map(|&at| demands[at].on(column)).map(|it| 1.0 - it.share).sum()
            };
            let Some(first) = take_best(&mut firsts, spared) else { return chosen };
            let testers = left.iter().copied().filter(|&at| demands[at].on(&first).is_some());
            if let Some(routing) =
                Self::starting_with(first.clone(), testers, demands, rows, always)
            {
                left.retain(|at| routing.members.binary_search(at).is_err());
                chosen.push(routing);
            }
        }
    }

    /// Adds, one at a time, the column that most cuts the rows to route, and takes the best stage.
    fn starting_with(
        first: Arc<Coded>,
        testers: impl Iterator<Item = usize>,
        demands: &[&Demand],
        rows: usize,
        always: bool,
    ) -> Option<Self> {
        let mut shares: Vec<_> = testers.map(|at| (at, 1.0)).collect();
        let mut unused = Demand::columns(shares.iter().map(|&(at, _)| demands[at]));
        unused.retain(|column| !Arc::ptr_eq(column, &first));
        let (mut columns, mut stages, mut next) = (Vec::new(), Vec::new(), Some(first));
        while let Some(column) = next {
            let share_of = |at: usize, column| demands[at].on(column).map_or(1.0, |it| it.share);
            shares.iter_mut().for_each(|(at, share)| *share *= share_of(*at, &column));
            columns.push(column.clone());
            let savings = shares.iter().map(|&(at, share)| (at, saving(demands[at], share)));
            let savings: Vec<_> = savings.filter(|&(_, saving)| always || saving > 0.0).collect();
            let (sifting, passed) = sifted(savings.iter().map(|&(at, _)| demands[at]), &columns);
            let cost = sifting + passed * classifying(&columns);
            let gain = savings.iter().map(|(_, saving)| saving).sum::<f32>() - cost;
            if always || gain > 0.0 {
                stages.push((gain, columns.len(), savings));
            }
            next = take_best(&mut unused, |column| {
                let cut = |at: usize| demands[at].on(column).map_or(0.0, |it| 1.0 - it.share);
                shares.iter().map(|&(at, share)| share * cut(at)).sum()
            });
        }
        stages.sort_by(|a, b| b.0.total_cmp(&a.0));
        stages.into_iter().find_map(|(_, count, savings)| {
            let members: Vec<_> = savings.into_iter().map(|(at, _)| at).collect();
            let indexed: Vec<_> = members.iter().map(|&at| demands[at]).collect();
            let index = QueryIndex::new(&indexed, &columns[..count], steps_max(rows, always))?;
            Some(Self { index, members, columns: columns[..count].to_vec() })
        })
    }
}

impl QueryIndex {
    /// An index of all the queries' tests, for a chunk of so many rows.
    pub fn of_all(demands: &[&Demand], rows: usize, always: bool) -> Option<Self> {
        Self::new(demands, &Demand::columns(demands.iter().copied()), steps_max(rows, always))
    }

    /// Whether queries that aggregate alike should do so together: each row once, by class.
    pub fn pays_for_pool(demands: &[&Demand], grouped: bool) -> bool {
        let columns = Demand::columns(demands.iter().copied());
        let aggregate = if grouped { GROUPED } else { UNGROUPED };
        let filters: f32 = demands.iter().map(|demand| alone(demand)).sum();
        let routed = demands.iter().map(|it| alone(it).min(ROUTE * it.share())).sum::<f32>();
        let shares: f32 = demands.iter().map(|demand| demand.share()).sum();
        let (sifting, passed) = sifted(demands.iter().copied(), &columns);
        let apart = filters.min(routed + sifting + passed * CLASSIFY) + shares * aggregate;
        sifting + passed * classifying(&columns) + shares.min(1.0) * GROUPED < apart
    }
}

/// Building an index should cost a small part of using it.
fn steps_max(rows: usize, always: bool) -> usize {
    if always { 1 << 22 } else { rows / 2 }
}

fn alone(demand: &Demand) -> f32 {
    VISIT + TEST * demand.tests.len() as f32
}

/// What a query saves if an index gives it this share of the rows.
fn saving(demand: &Demand, share: f32) -> f32 {
    alone(demand) - ROUTE * share
}

/// What the sieve costs, and about what share of the rows pass it.
fn sifted<'a>(demands: impl Iterator<Item = &'a Demand>, columns: &[Arc<Coded>]) -> (f32, f32) {
    let narrow = || columns.iter().filter(|column| Sieve::takes(column));
    let share = |demand: &Demand| -> f32 {
        narrow().filter_map(|column| demand.on(column)).map(|test| test.share).product()
    };
    let demands = Vec::from_iter(demands);
    let cost = VISIT + TEST * narrow().count() as f32;
    let passed = demands.iter().copied().map(share).sum::<f32>().min(1.0);
    match Sieve::wide_column(&demands, columns) {
        Some((_, share)) => (cost + passed * SIFT_WIDE, passed * share),
        None => (cost, passed),
    }
}

fn classifying(columns: &[Arc<Coded>]) -> f32 {
    CLASSIFY + columns.iter().map(|column| Places::cost(column)).sum::<f32>()
}

/// Removes the column of the highest worth, if any has some.
fn take_best(
    columns: &mut Vec<Arc<Coded>>,
    worth: impl Fn(&Arc<Coded>) -> f32,
) -> Option<Arc<Coded>> {
    let worths = columns.iter().map(worth).enumerate().filter(|&(_, worth)| worth > 0.0);
    let (best, _) = worths.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(columns.swap_remove(best))
}
