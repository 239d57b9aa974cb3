//! Which runs to merge.
//!
//! Runs merge once together they are [`GROWTH`] times the largest of them:
//!
//! ```text
//! 16  4  4  4  1  1  1     nothing is due
//! 16  4  4  4  1  1  1  1  ->  16  16
//! ```
//!
//! So a row is copied a logarithmic number of times, and a scan meets a logarithmic number of runs.
//! The *small* runs at the end are joined by the commit that makes them due, which takes
//! microseconds. All before them are sorted and encoded in the background.

use std::ops::Range;
use std::sync::Arc;

use super::Run;

const GROWTH: usize = 4;

/// Below this, scanning plain rows takes about as long as seeking in sorted ones.
const SMALL: Size = Size { rows: 256, bytes: 256 << 10 };

/// A run this large is merged no further, which bounds the time and memory of one merge.
const FULL: Size = Size { rows: 128 << 10, bytes: 8 << 20 };

#[derive(Clone, Copy, Default)]
struct Size {
    rows: usize,
    bytes: usize,
}

impl Size {
    fn of(run: &Run) -> Self {
        Self { rows: run.rows(), bytes: run.bytes }
    }

    fn reaches(self, limit: Self) -> bool {
        self.rows >= limit.rows || self.bytes >= limit.bytes
    }
}

/// The small runs that are due to be joined.
pub(super) fn due_to_join(runs: &[Arc<Run>]) -> Option<Range<usize>> {
    outgrown_end(runs, start_of_small(runs)..runs.len())
}

/// The next runs that are due to become one sealed run.
pub(super) fn due_to_seal(runs: &[Arc<Run>]) -> Option<Range<usize>> {
    let end = start_of_small(runs);
    let (mut start, mut gathered) = (0, Size::default());
    for (position, run) in runs[..end].iter().enumerate() {
        if Size::of(run).reaches(FULL) {
            // Runs before a full one can grow no further by waiting.
            if position - start > 1 || runs[start..position].iter().any(|run| !run.is_sealed) {
                return Some(start..position);
            }
            if !run.is_sealed {
                return Some(position..position + 1);
            }
            (start, gathered) = (position + 1, Size::default());
        } else {
            gathered = Size { rows: gathered.rows + run.rows(), bytes: gathered.bytes + run.bytes };
            if gathered.reaches(FULL) {
                return Some(start..position + 1);
            }
        }
    }
    outgrown_end(runs, start..end).or_else(|| {
        let unsealed = (start..end).find(|&position| !runs[position].is_sealed)?;
        Some(unsealed..unsealed + 1)
    })
}

fn start_of_small(runs: &[Arc<Run>]) -> usize {
    runs.iter().rposition(|run| Size::of(run).reaches(SMALL)).map_or(0, |position| position + 1)
}

/// The longest end of `among` that is [`GROWTH`] times its largest run.
fn outgrown_end(runs: &[Arc<Run>], among: Range<usize>) -> Option<Range<usize>> {
    let (mut total, mut largest, mut due) = (0, 0, None);
    for position in among.clone().rev() {
        total += runs[position].rows();
        largest = runs[position].rows().max(largest);
        if total >= GROWTH * largest {
            due = Some(position..among.end);
        }
    }
    due
}
