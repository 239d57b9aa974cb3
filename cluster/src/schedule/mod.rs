//! Decides which worker reads what, and what to do when one is slow or gone.
//!
//! It has no I/O, clock or task. A driver tells a [`Schedule`] what happened and when, and carries
//! out the [`Action`]s that come back, so a simulation runs the very code that a cluster does.
//!
//! Say that workers A, B and C read nine files, and C has become slow:
//!
//! ```text
//! A  [1 2][3  ][9  ][8]      A and B start on the files that they cache. A takes 9 from C's
//! B  [4 5][6  ]     [7]      queue. C is by then late with 7 and 8, so they are sent again.
//! C  [7 8..............x     The copies win, and C's request is cancelled.
//! ```
//!
//! The [`Fleet`] outlives the query. If C goes on like this, its files go to their second choices
//! from the start, until it has done well on copies of others' requests.

mod budget;
mod fleet;
mod help;
mod latency;
mod placement;
mod query;
mod queues;
mod requests;
mod stall;

use std::sync::Arc;

pub use fleet::Fleet;
pub use placement::choices;
pub use query::Schedule;

/// A node that can run a query's requests. A [`Schedule`] names it by its index.
#[derive(Clone, Debug)]
pub struct Worker {
    /// Decides which files it gets, so it should outlive a restart.
    pub name: Arc<str>,
    /// How many of one query's requests it is given at once.
    pub slots: usize,
    /// Whether it gets work only once all the others are lost.
    pub is_reserve: bool,
}

/// The least that is read at once, such as a row group. A [`Schedule`] names it by its index.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    /// Units with one key, such as a file's, go to one worker. They should be adjacent.
    pub key: u64,
    /// Its rows.
    pub size: u64,
}

/// Which of the scheduler's means a query may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// A key goes to the same worker in every query.
    pub affinity: bool,
    /// A late request is sent again elsewhere.
    pub hedging: bool,
    /// Idle workers take others' work, and a worker that stays slow is passed over.
    pub rebalancing: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { affinity: true, hedging: true, rebalancing: true }
    }
}

/// Names a request within its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(usize);

/// What the driver must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Have `worker` read `units`, in this order.
    Run { request: RequestId, worker: usize, units: Vec<usize>, reason: Reason },
    /// Begin none of a request's units but for so many at its start. It runs until it is cancelled.
    Shorten { request: RequestId, units: usize },
    /// Stop a request, from which nothing more is wanted.
    Cancel(RequestId),
}

/// Why a request goes to its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It is the units' first choice.
    Home,
    /// Their first choice is slow or gone.
    Moved,
    /// It was idle, while the shard waited in another's queue.
    Stolen,
    /// It takes over the end of a running request.
    Split,
    /// It races a late request.
    Hedge,
    /// It has been slow, and may have recovered. The rows are never used.
    Probe,
}

/// What a query's schedule has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The shards that the units were first cut into.
    pub shards: usize,
    /// All requests, for whatever reason.
    pub requests: usize,
    pub stolen: usize,
    pub splits: usize,
    pub hedges: usize,
    pub probes: usize,
    /// Requests whose worker was lost or busy.
    pub retries: usize,
    pub cancelled: usize,
}
