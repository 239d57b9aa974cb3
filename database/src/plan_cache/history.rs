//! How a template's recent runs went. It decides only how the next one is run.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// From about this many rows out of the scans, it pays to run the operators above on all cores.
const MANY_ROWS: usize = 30_000;

/// Below this many, passing a top-N's threshold down to its scan costs more than it saves.
const FEW_ROWS: usize = 2_000;

/// A query that took this long would have gained from calling its scans' helpers at once.
const LONG: Duration = Duration::from_micros(400);

#[derive(Debug)]
pub(super) struct History {
    /// Out of the scans. It falls slowly, since it is worse to guess too low.
    rows: AtomicUsize,
    /// It rises with each long run and falls with each short one, so that one odd run changes nothing.
    longness: AtomicU8,
}

impl History {
    const UNKNOWN: usize = usize::MAX;

    pub fn passes_many_rows(&self) -> bool {
        self.rows.load(Relaxed) >= MANY_ROWS
    }

    /// A long run may have passed few rows only thanks to a threshold.
    pub fn passes_few_rows(&self) -> bool {
        self.rows.load(Relaxed) < FEW_ROWS && !self.runs_long()
    }

    pub fn runs_long(&self) -> bool {
        self.longness.load(Relaxed) >= 2
    }

    pub fn note(&self, rows: usize, took: Duration) {
        let before = Some(self.rows.load(Relaxed)).filter(|&rows| rows != Self::UNKNOWN);
        self.rows.store(rows.max(before.unwrap_or(0) / 2), Relaxed);
        let longness = self.longness.load(Relaxed);
        self.longness.store(
            if took > LONG { (longness + 1).min(3) } else { longness.saturating_sub(1) },
            Relaxed,
        );
    }
}

impl Default for History {
    fn default() -> Self {
        Self { rows: Self::UNKNOWN.into(), longness: 1.into() }
    }
}
