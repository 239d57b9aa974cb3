//! Which rows of a segment a step works on.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use fearless_simd::prelude::*;
use roaring::RoaringBitmap;

use crate::lanes::vectorized;

/// The rows that one word of a [`Selection`] covers.
pub(crate) const WORD_ROWS: usize = 64;

/// Only vectors of this many row numbers have an instruction that compresses them.
const COMPRESSING_LANES: usize = 16;

/// Without it, listing rows one by one is quicker up to this many in a word.
const SINGLY_LISTED_PER_WORD: usize = 24;

/// Rows of a segment, in ascending order. A segment has fewer than 2^32.
#[derive(Clone, Debug)]
pub enum Rows {
    Range(Range<usize>),
    Listed(Vec<u32>),
    /// A selection without a list, and how many rows it has. Made by [`Rows::marked`].
    Marked(Selection, usize),
}

impl Rows {
    /// The selected rows, in the form that is quickest to read codes by.
    pub fn marked(selection: Selection) -> Self {
        match selection.is_dense() && selection.as_range().is_none() {
            true => {
                let count = selection.count();
                Self::Marked(selection, count)
            }
            false => selection.rows(),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Listed(rows) => rows.len(),
            Self::Marked(_, count) => *count,
        }
    }

    pub fn to_selection(&self) -> Selection {
        match self {
            Self::Range(range) => Selection::of(std::slice::from_ref(range)),
            Self::Listed(rows) => Selection::of_list(rows.clone()),
            Self::Marked(selection, _) => selection.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows at these positions among the others.
    #[must_use]
    pub fn slice(&self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(range) => {
                Self::Range(range.start + positions.start..range.start + positions.end)
            }
            Self::Listed(rows) => Self::Listed(rows[positions].to_vec()),
            Self::Marked(selection, _) => selection.rows().slice(positions),
        }
    }

    /// The rows at these positions among the others, which ascend.
    #[must_use]
    pub fn pick(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self::Listed(match self {
            Self::Range(range) => positions.map(|at| (range.start + at) as u32).collect(),
            Self::Marked(selection, _) => return selection.rows().pick(positions),
            Self::Listed(rows) => positions.map(|at| rows[at]).collect(),
        })
    }

    /// Which of them are null, given the nulls of the whole column.
    pub(crate) fn nulls_in(&self, nulls: &NullBuffer) -> NullBuffer {
        match self {
            Self::Range(range) => nulls.slice(range.start, range.len()),
            Self::Listed(rows) => {
                BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize))
                    .into()
            }
            Self::Marked(selection, _) => selection.rows().nulls_in(nulls),
        }
    }

    pub fn for_each(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Range(range) => range.clone().for_each(visit),
            Self::Marked(selection, _) => selection.rows().for_each(visit),
            Self::Listed(rows) => rows.iter().for_each(|&row| visit(row as usize)),
        }
    }
}

/// One bit for each row of a stretch of a segment, or of a list of its rows.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The row of the first bit, a multiple of [`WORD_ROWS`]. Zero with a list.
    pub(crate) start: usize,
    /// The rows that the bits stand for, where they are too scattered for a stretch.
    pub(crate) list: Option<Arc<Rows>>,
    pub(crate) words: Vec<u64>,
}

impl Selection {
    /// Selects these ranges, which are in order.
    pub fn of(ranges: &[Range<usize>]) -> Self {
        let start = ranges.first().map_or(0, |first| first.start / WORD_ROWS * WORD_ROWS);
        let end = ranges.last().map_or(0, |last| last.end);
        let mut words = vec![0; (end - start).div_ceil(WORD_ROWS)];
        for range in ranges {
            fill(&mut words, range.start - start..range.end - start, true);
        }
        Self { start, list: None, words }
    }

    /// Selects these rows, which ascend.
    pub fn of_list(rows: Vec<u32>) -> Self {
        let all = Self::of(std::slice::from_ref(&(0..rows.len())));
        Self { list: Some(Arc::new(Rows::Listed(rows))), ..all }
    }

    /// Selects the rows whose bits are set.
    pub fn of_mask(mask: &BooleanBuffer) -> Self {
        let words = mask.bit_chunks().iter_padded().take(mask.len().div_ceil(WORD_ROWS));
        Self { start: 0, list: None, words: words.collect() }
    }

    pub fn count(&self) -> usize {
        vectorized!(count(&self.words))
    }

    /// Whether so many rows are selected that reading all and compressing beats fetching each.
    pub fn is_dense(&self) -> bool {
        let words = &self.words[..];
        self.list.is_none()
            && vectorized!(simd => count(words) >= words.len() * vectors_per_word(simd))
    }

    /// Whether its rows lie in long stretches, as they do where a few have been deleted.
    pub fn is_nearly_whole(&self) -> bool {
        self.list.is_none() && is_nearly_all(self.count(), self.words.len() * WORD_ROWS)
    }

    /// Keeps its first words, which cover at most `rows_max`, and gives the rest. `None` if it has
    /// a list, or if not even one word is that short.
    pub fn split_off(&mut self, rows_max: usize) -> Option<Self> {
        let words = (rows_max / WORD_ROWS).min(self.words.len());
        (self.list.is_none() && words > 0).then(|| Self {
            start: self.start + words * WORD_ROWS,
            list: None,
            words: self.words.split_off(words),
        })
    }

    /// How many rows of a range are selected, unless it has a list.
    pub(crate) fn count_in(&self, rows: Range<usize>) -> usize {
        count_within(&self.words, rows.start - self.start..rows.end - self.start)
    }

    /// Adds the rows of another selection over the same rows.
    pub fn add(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(ours, theirs)| *ours |= theirs);
    }

    /// Drops the rows of another selection over the same rows.
    pub fn remove(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(ours, theirs)| *ours &= !theirs);
    }

    /// Keeps the rows whose verdict is true, given one for each selected row.
    pub fn keep(&mut self, verdicts: &BooleanArray) {
        let truths = truths(verdicts);
        if truths.len() == self.words.len() * WORD_ROWS {
            self.words.iter_mut().zip(truths.bit_chunks()).for_each(|(word, bits)| *word = bits);
            return;
        }
        let mut selected = Vec::new();
        vectorized!(simd => self.append_bits(simd, &mut selected));
        self.words.fill(0);
        for at in truths.set_indices().map(|at| selected[at] as usize - self.start) {
            self.words[at / WORD_ROWS] |= 1 << (at % WORD_ROWS);
        }
    }

    /// Keeps the rows that are in the set.
    pub fn keep_in(&mut self, set: &RoaringBitmap) {
        if let Some(Rows::Listed(list)) = self.list.as_deref() {
            return retain(&mut self.words, |at| set.contains(list[at]));
        }
        let (start, end) = (self.start as u32, (self.start + self.words.len() * WORD_ROWS) as u32);
        let mut members = vec![0u64; self.words.len()];
        set.range(start..end).map(|row| (row - start) as usize).for_each(|at| {
            members[at / WORD_ROWS] |= 1 << (at % WORD_ROWS);
        });
        self.words.iter_mut().zip(members).for_each(|(word, members)| *word &= members);
    }

    /// Whether each of the first `rows` bits is set.
    pub fn into_mask(self, rows: usize) -> BooleanArray {
        BooleanBuffer::new(self.words.into(), 0, rows).into()
    }

    pub fn rows(&self) -> Rows {
        self.as_range().map_or_else(
            || {
                let mut rows = Vec::new();
                self.append_to(&mut rows);
                Rows::Listed(rows)
            },
            Rows::Range,
        )
    }

    /// From the first selected row to the last, unless it has a list.
    pub(crate) fn span(&self) -> Range<usize> {
        let first = self.words.iter().position(|&word| word != 0);
        let last = self.words.iter().rposition(|&word| word != 0);
        let Some((first, last)) = first.zip(last) else { return self.start..self.start };
        let start = first * WORD_ROWS + self.words[first].trailing_zeros() as usize;
        let end = (last + 1) * WORD_ROWS - self.words[last].leading_zeros() as usize;
        self.start + start..self.start + end
    }

    /// The selected rows, if there is no gap between them.
    pub fn as_range(&self) -> Option<Range<usize>> {
        self.list.is_none().then(|| self.span()).filter(|span| span.len() == self.count())
    }

    pub fn append_to(&self, rows: &mut Vec<u32>) {
        if let Some(Rows::Listed(list)) =
            self.list.as_deref().filter(|list| list.len() == self.count())
        {
            return rows.extend_from_slice(list);
        }
        let known = rows.len();
        vectorized!(simd => self.append_bits(simd, rows));
        if let Some(Rows::Listed(list)) = self.list.as_deref() {
            rows[known..].iter_mut().for_each(|at| *at = list[*at as usize]);
        }
    }

    #[inline(always)]
    fn append_bits<S: Simd>(&self, simd: S, rows: &mut Vec<u32>) {
        let count = count(&self.words);
        let firsts = (self.start as u32..).step_by(WORD_ROWS);
        // With hardly a row to a word, most vectors would come out empty.
        if count < self.words.len() / 2 {
            for (&word, first) in self.words.iter().zip(firsts) {
                rows.extend(bits(word).map(|bit| first + bit as u32));
            }
            return;
        }
        let lanes = S::u32s::LEN;
        let mut filled = rows.len();
        rows.resize(filled + count + lanes.max(8), 0);
        if lanes < COMPRESSING_LANES && count < self.words.len() * SINGLY_LISTED_PER_WORD {
            let words = self.words.iter().copied().zip(firsts);
            match count < 3 * self.words.len() {
                true => list_singly::<4>(words, &mut rows[filled..]),
                false => list_singly::<8>(words, &mut rows[filled..]),
            }
            return rows.truncate(filled + count);
        }
        let steps = S::u32s::from_fn(simd, |lane| lane as u32);
        for (&word, first) in self.words.iter().zip(firsts) {
            for offset in (0..WORD_ROWS).step_by(lanes) {
                let chosen = (word >> offset) & ((1 << lanes) - 1);
                let mask = S::mask32s::from_bitmask(simd, chosen);
                let listed = (steps + (first + offset as u32)).compress(mask);
                listed.store_slice(&mut rows[filled..filled + lanes]);
                filled += chosen.count_ones() as usize;
            }
        }
        rows.truncate(filled);
    }
}

/// Compressing a vector of codes costs about as much as fetching one row.
#[inline(always)]
fn vectors_per_word<S: Simd>(_: S) -> usize {
    WORD_ROWS / S::u32s::LEN
}

/// Takes each word with its first row. It writes `STEP` rows at a time, so that the CPU can foresee
/// its branches, and `rows` has room for that many more.
#[inline(always)]
fn list_singly<const STEP: usize>(words: impl Iterator<Item = (u64, u32)>, rows: &mut [u32]) {
    let mut filled = 0;
    for (mut word, first) in words {
        let mut at = filled;
        filled += word.count_ones() as usize;
        loop {
            for row in &mut rows[at..at + STEP] {
                *row = first + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
            at += STEP;
            if word == 0 {
                break;
            }
        }
    }
}

/// Which verdicts are true, and not false or null.
pub fn truths(verdicts: &BooleanArray) -> BooleanBuffer {
    match verdicts.nulls() {
        Some(nulls) => verdicts.values() & nulls.inner(),
        None => verdicts.values().clone(),
    }
}

#[inline(always)]
pub(crate) fn count(words: &[u64]) -> usize {
    let mut count = 0;
    for word in words {
        count += word.count_ones() as usize;
    }
    count
}

/// How many bits of a range are set.
pub(crate) fn count_within(words: &[u64], positions: Range<usize>) -> usize {
    if positions.is_empty() {
        return 0;
    }
    let (first, last) = (positions.start / WORD_ROWS, (positions.end - 1) / WORD_ROWS);
    let before = words[first] & !(u64::MAX << (positions.start % WORD_ROWS));
    let after = words[last] >> ((positions.end - 1) % WORD_ROWS) >> 1;
    vectorized!(count(&words[first..=last])) - (before.count_ones() + after.count_ones()) as usize
}

/// Whether so few of some rows are left out that it pays to work through them all.
pub fn is_nearly_all(kept: usize, rows: usize) -> bool {
    kept >= rows - rows / 8
}

/// The positions of a word's set bits.
#[inline(always)]
pub(crate) fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

/// Clears each set bit whose position fails the test.
#[inline(always)]
pub(crate) fn retain(words: &mut [u64], mut test: impl FnMut(usize) -> bool) {
    for (index, word) in words.iter_mut().enumerate() {
        let mut kept = 0;
        for bit in bits(*word) {
            kept |= u64::from(test(index * WORD_ROWS + bit)) << bit;
        }
        *word = kept;
    }
}

/// Sets or clears a range of bits.
pub(crate) fn fill(words: &mut [u64], positions: Range<usize>, value: bool) {
    if positions.is_empty() {
        return;
    }
    let (first, last) = (positions.start / WORD_ROWS, (positions.end - 1) / WORD_ROWS);
    let head = u64::MAX << (positions.start % WORD_ROWS);
    let tail = u64::MAX >> (WORD_ROWS - 1 - (positions.end - 1) % WORD_ROWS);
    let filler = if value { u64::MAX } else { 0 };
    let mut paint = |index: usize, mask: u64| words[index] = words[index] & !mask | filler & mask;
    if first == last {
        paint(first, head & tail);
    } else {
        paint(first, head);
        paint(last, tail);
        words[first + 1..last].fill(filler);
    }
}
