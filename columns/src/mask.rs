//! Which rows of a segment have not been deleted, with a bit for each.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use fearless_simd::prelude::*;

use crate::kernels::summary::Summary;
use crate::lanes::vectorized;
use crate::selection::{WORD_ROWS, count_within, retain};
use crate::{BLOCK_ROWS, Coded, Rows, Selection};

/// A selection with fewer rows than one for this many words reads only the words that it needs.
const WORDS_PER_SPARSE_ROW: usize = 16;

/// For each block of a column, the summary of its live rows, once it has been asked for.
pub(crate) type LiveSummaries = Arc<[OnceLock<Summary>]>;

#[derive(Debug)]
pub struct Mask {
    /// Set for the rows that are live. A spare word follows them.
    words: Vec<u64>,
    /// How many rows are deleted before each block, and then in all.
    deleted_before: Vec<u32>,
    summaries: Mutex<Vec<(Weak<Coded>, LiveSummaries)>>,
}

impl Mask {
    /// The `deleted` rows are distinct, and below `rows`.
    pub fn new(rows: usize, deleted: impl Iterator<Item = usize>) -> Self {
        let mut words = vec![u64::MAX; rows.div_ceil(WORD_ROWS) + 1];
        let mut deleted_before = vec![0; rows / BLOCK_ROWS + 2];
        deleted.for_each(|row| {
            words[row / WORD_ROWS] &= !(1 << (row % WORD_ROWS));
            deleted_before[row / BLOCK_ROWS + 1] += 1;
        });
        for block in 1..deleted_before.len() {
            deleted_before[block] += deleted_before[block - 1];
        }
        Self { words, deleted_before, summaries: Mutex::default() }
    }

    /// With room for the summaries of a few columns.
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.words[..]) + self.deleted_before.len() * 4 * size_of::<Summary>()
    }

    pub fn is_live(&self, row: usize) -> bool {
        self.words[row / WORD_ROWS] >> (row % WORD_ROWS) & 1 == 1
    }

    /// How many of these rows are deleted.
    pub fn deleted_in(&self, rows: Range<usize>) -> usize {
        let counted = |rows: Range<usize>| rows.len() - count_within(&self.words, rows);
        let (first, last) = (rows.start.div_ceil(BLOCK_ROWS), rows.end / BLOCK_ROWS);
        if first > last {
            return counted(rows);
        }
        let in_blocks = (self.deleted_before[last] - self.deleted_before[first]) as usize;
        counted(rows.start..first * BLOCK_ROWS) + in_blocks + counted(last * BLOCK_ROWS..rows.end)
    }

    /// Drops the deleted rows.
    pub fn apply(&self, selection: &mut Selection) {
        let (start, selected) = (selection.start, selection.count());
        match selection.list.as_deref() {
            Some(Rows::Listed(list)) => {
                retain(&mut selection.words, |at| self.is_live(list[at] as usize));
            }
            _ if selected * WORDS_PER_SPARSE_ROW < selection.words.len() => {
                retain(&mut selection.words, |at| self.is_live(start + at));
            }
            _ => vectorized!(intersect(&mut selection.words, &self.words[start / WORD_ROWS..])),
        }
    }

    /// The live rows of a range.
    pub fn live_in(&self, rows: Range<usize>) -> Rows {
        let mut selection = Selection::of(&[rows]);
        self.apply(&mut selection);
        Rows::marked(selection)
    }

    /// Sends the deleted rows to a `spare` cell, given the cell of each row from `first_row` on.
    /// That is quicker than picking the others out of every column.
    pub fn divert(&self, first_row: usize, cells: &mut [u32], spare: u32) {
        let (chunks, rest) = cells.as_chunks_mut::<WORD_ROWS>();
        vectorized!(simd => self.divert_chunks(simd, first_row, chunks, spare));
        for (row, cell) in (first_row + chunks.len() * WORD_ROWS..).zip(rest) {
            if !self.is_live(row) {
                *cell = spare;
            }
        }
    }

    #[inline(always)]
    fn divert_chunks<S: Simd>(
        &self,
        simd: S,
        first_row: usize,
        chunks: &mut [[u32; WORD_ROWS]],
        spare: u32,
    ) {
        let (lanes, spare) = (S::u32s::LEN, S::u32s::splat(simd, spare));
        for (chunk, pair) in chunks.iter_mut().zip(self.words[first_row / WORD_ROWS..].windows(2)) {
            let both = u128::from(pair[1]) << WORD_ROWS | u128::from(pair[0]);
            let word = (both >> (first_row % WORD_ROWS)) as u64;
            for offset in (0..WORD_ROWS).step_by(lanes) {
                let live = S::mask32s::from_bitmask(simd, (word >> offset) & ((1 << lanes) - 1));
                let cells = &mut chunk[offset..offset + lanes];
                live.select(S::u32s::from_slice(simd, cells), spare).store_slice(cells);
            }
        }
    }

    /// They last as long as both the mask and the column.
    pub(crate) fn summaries_of(&self, column: &Arc<Coded>) -> LiveSummaries {
        let mut all = self.summaries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = all.iter().find(|(of, _)| of.as_ptr() == Arc::as_ptr(column)) {
            return known.clone();
        }
        let fresh: LiveSummaries = self.deleted_before.iter().map(|_| OnceLock::new()).collect();
        all.retain(|(of, _)| of.strong_count() > 0);
        all.push((Arc::downgrade(column), fresh.clone()));
        fresh
    }
}

#[inline(always)]
fn intersect(words: &mut [u64], others: &[u64]) {
    for (word, other) in words.iter_mut().zip(others) {
        *word &= other;
    }
}
