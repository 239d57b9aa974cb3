//! Totals for millions of cells, which many threads update at once.
//!
//! A copy for each thread would take that much more memory, and then have to be merged. Updates
//! miss the cache either way, which hides the cost of making them atomic.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::gather::prefetch;
use crate::selection::{WORD_ROWS, bits};

/// How far ahead a slot is asked for. An atomic update waits for those before it.
const ROWS_AHEAD: usize = 32;

/// A number for each cell, which starts at zero.
#[derive(Debug)]
pub struct SharedSlots(Vec<AtomicU64>);

impl SharedSlots {
    pub const BYTES_PER_CELL: usize = size_of::<AtomicU64>();

    pub fn new(cells: usize) -> Self {
        Self((0..cells).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn get(&self, cell: u32) -> u64 {
        self.0[cell as usize].load(Relaxed)
    }

    /// Adds an amount to each of these cells, wrapping round.
    pub fn add(&self, cells: &[u32], amounts: impl IntoIterator<Item = u64>) {
        self.update::<1>(cells, amounts, |slot, amount| {
            slot.fetch_add(amount, Relaxed);
        });
    }

    /// Raises each of these cells to a number, if it is below it.
    pub fn raise(&self, cells: &[u32], numbers: impl IntoIterator<Item = u64>) {
        self.update::<1>(cells, numbers, |slot, number| {
            if slot.load(Relaxed) < number {
                slot.fetch_max(number, Relaxed);
            }
        });
    }

    #[inline(always)]
    fn update<const CELLS_PER_SLOT: usize>(
        &self,
        cells: &[u32],
        inputs: impl IntoIterator<Item = u64>,
        update: impl Fn(&AtomicU64, u64),
    ) {
        let mut later = cells.iter().skip(ROWS_AHEAD);
        for (&cell, input) in cells.iter().zip(inputs) {
            if let Some(&later) = later.next() {
                prefetch(self.0.as_ptr().wrapping_add(later as usize / CELLS_PER_SLOT));
            }
            update(&self.0[cell as usize / CELLS_PER_SLOT], input);
        }
    }
}

/// A bit for each cell.
#[derive(Debug)]
pub struct SharedMarks(SharedSlots);

impl SharedMarks {
    pub fn new(cells: usize) -> Self {
        Self(SharedSlots::new(cells.div_ceil(WORD_ROWS)))
    }

    pub fn mark(&self, cells: &[u32]) {
        let bits = cells.iter().map(|&cell| 1 << (cell as usize % WORD_ROWS));
        self.0.update::<WORD_ROWS>(cells, bits, |word, bit| {
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        });
    }

    /// The marked cells of a range that starts and ends at multiples of 64, or at the last cell.
    pub fn among(&self, cells: Range<usize>) -> Vec<u32> {
        let mut marked = Vec::new();
        for word in cells.start / WORD_ROWS..cells.end.div_ceil(WORD_ROWS) {
            marked.extend(bits(self.0.get(word as u32)).map(|bit| (word * WORD_ROWS + bit) as u32));
        }
        marked
    }
}
