//! Wide codes, such as those of timestamps, with their top 16 bits stored apart.
//!
//! The top bits settle a comparison for nearly every row, so a filter reads two bytes a row where
//! flat codes would take four or eight.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::Simd;

use super::Codes;
use super::flat::Flat;
use crate::kernels::filter::{self, within};
use crate::kernels::gather::read_ahead;
use crate::lanes::{Lane, Lanes, map, vectorized};
use crate::selection::{WORD_ROWS, bits, count, retain};
use crate::{CodeSet, Rows};

/// Beyond this many unsettled rows in a word, comparing all its codes whole is quicker.
const UNSETTLED_MAX: u32 = 3;

/// `B` holds the bottom of a code, and `W` the whole.
#[derive(Debug)]
pub(super) struct Split<B, W> {
    top: Flat<u16>,
    /// The lowest bits, which may overlap the top ones.
    bottom: Flat<B>,
    shift: u32,
    whole: PhantomData<W>,
}

impl<B: Lane, W: Lane> Split<B, W> {
    /// `bits` is more than 16, by no more than the width of `B`.
    pub(super) fn new(codes: &[u64], bits: u32) -> Self {
        let shift = bits - u16::BITS;
        let top = Flat::new(codes.iter().map(|code| code >> shift));
        Self { top, bottom: Flat::new(codes.iter().copied()), shift, whole: PhantomData }
    }

    #[inline(always)]
    fn join(&self, top: u16, bottom: B) -> W {
        W::cut(top.into()) << self.shift as usize | W::cut(bottom.code())
    }

    #[inline(always)]
    fn join_all(&self, tops: &[u16], bottoms: &[B]) -> Vec<W> {
        let mut codes = map(bottoms, |bottom| W::cut(bottom.code()));
        let shift = self.shift as usize;
        for (code, &top) in codes.iter_mut().zip(tops) {
            *code |= W::cut(top.into()) << shift;
        }
        codes
    }

    fn gather(&self, rows: &Rows) -> Vec<W> {
        let (tops, bottoms) = (self.top.gather(rows), self.bottom.gather(rows));
        vectorized!(self.join_all(&tops, &bottoms))
    }

    #[inline(always)]
    fn keep_range<S: Simd>(&self, simd: S, range: Range<u64>, first_row: usize, words: &mut [u64]) {
        let possible = range.start >> self.shift..((range.end - 1) >> self.shift) + 1;
        let certain = range.start.div_ceil(1 << self.shift)..range.end >> self.shift;
        let tops = self.top.0[first_row..].as_chunks::<WORD_ROWS>().0;
        let bottoms = self.bottom.0[first_row..].as_chunks::<WORD_ROWS>().0;
        for ((word, tops), bottoms) in words.iter_mut().zip(tops).zip(bottoms) {
            read_ahead(tops);
            *word &= within(simd, tops, &possible);
            let settled = if certain.is_empty() { 0 } else { within(simd, tops, &certain) };
            let unsettled = *word & !settled;
            if unsettled.count_ones() > UNSETTLED_MAX {
                let mut codes = [W::cut(0); WORD_ROWS];
                for at in 0..WORD_ROWS {
                    codes[at] = self.join(tops[at], bottoms[at]);
                }
                *word &= within(simd, &codes, &range);
            } else {
                for bit in bits(unsettled) {
                    let code = self.join(tops[bit], bottoms[bit]).code();
                    *word ^= u64::from(!range.contains(&code)) << bit;
                }
            }
        }
    }
}

impl<B: Lane, W: Lane> Codes for Split<B, W> {
    fn name(&self) -> &'static str {
        "split"
    }

    fn memory_bytes(&self) -> usize {
        self.top.memory_bytes() + self.bottom.memory_bytes()
    }

    fn filtered_bytes(&self) -> usize {
        self.top.memory_bytes()
    }

    #[inline(always)]
    fn at(&self, row: usize) -> u64 {
        self.join(self.top.0[row], self.bottom.0[row]).code()
    }

    /// The bottom is a second cache miss, and seldom needed.
    fn is_below(&self, row: usize, code: u64) -> bool {
        let (ours, theirs) = (u64::from(self.top.0[row]), code >> self.shift);
        if ours == theirs { self.at(row) < code } else { ours < theirs }
    }

    fn read(&self, rows: &Rows) -> Lanes<'_> {
        W::wrap(self.gather(rows).into())
    }

    fn tops(&self, rows: &Rows) -> Option<(Cow<'_, [u16]>, u32)> {
        Some((self.top.gather(rows), self.shift))
    }

    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        if vectorized!(count(words)) < words.len() / 2 {
            retain(words, |row| set.codes.contains(&self.at(first_row + row)));
        } else if set.codes.ranges().len() == 1 {
            vectorized!(simd => self.keep_range(simd, set.span(), first_row, words));
        } else {
            let rows = Rows::Range(first_row..first_row + words.len() * WORD_ROWS);
            filter::keep(&self.gather(&rows), set, words);
        }
    }
}
