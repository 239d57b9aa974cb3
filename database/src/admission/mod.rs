//! Decides whether, when and on which threads a network client's statement runs.
//!
//! ```text
//!                             ┌─ small ───► trial on the connection's thread ─┬─► rows
//! statement ─► rate limit ─► size ─ unknown ─► trial on the high pool ─────────┤ too long
//!                             └─ large ──────────────────────────────────────┴─► queue ─► low pool
//! ```

#[cfg(target_os = "linux")]
mod courtesy;
mod lane;
mod options;
mod pool;
mod rates;
mod seats;
mod shapes;
mod trial;

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Semaphore;

pub(crate) use self::lane::HeldTurn;
use self::lane::Lane;
pub use self::options::AdmissionOptions;
pub(crate) use self::options::{parse_time, time_text};
pub(crate) use self::pool::Pool;
pub(crate) use self::rates::Rates;
use self::shapes::Shapes;
use crate::activity::Activity;

/// How many queries of unknown size may be on trial at once, for each core.
const TRIALS_FOR_EACH_CORE: usize = 4;

#[derive(Debug)]
pub(crate) struct Admission {
    pub options: AdmissionOptions,
    pub rates: Rates,
    pub description_rates: Rates,
    pub high: Arc<Lane>,
    pub low: Arc<Lane>,
    /// For large streams of rows. They go at their senders' pace, so they take no query's turn.
    pub writes: Arc<Lane>,
    shapes: Arc<Shapes>,
    trials: Semaphore,
    moved: AtomicU64,
}

impl Admission {
    pub fn new(options: &AdmissionOptions, activity: &Arc<Activity>) -> Self {
        Self {
            options: options.clone(),
            rates: Rates::default(),
            description_rates: Rates::default(),
            high: Lane::new(Pool::High, options, activity),
            low: Lane::new(Pool::Low, options, activity),
            writes: Lane::new(Pool::High, options, activity),
            shapes: Shapes::new().into(),
            trials: Semaphore::new(TRIALS_FOR_EACH_CORE * cores().get()),
            moved: 0.into(),
        }
    }

    /// How many trials have been given up.
    pub fn moved(&self) -> u64 {
        self.moved.load(Relaxed)
    }

    fn note_moved(&self) {
        self.moved.fetch_add(1, Relaxed);
    }
}

pub(crate) fn cores() -> NonZero<usize> {
    std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN)
}
