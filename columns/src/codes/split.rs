//! Wide codes, such as those of timestamps, with their top 16 bits stored apart.
//!
//! The top bits settle a comparison for nearly every row, so a filter reads two bytes a row where
//! flat codes would take eight.

use std::ops::{Range, RangeInclusive};

use fearless_simd::Simd;

use super::Codes;
use super::flat::Flat;
use crate::kernels::filter::within;
use crate::lanes::{Lanes, map, vectorized};
use crate::selection::{WORD_ROWS, bits};
use crate::{CodeSet, Rows};

#[derive(Debug)]
pub(super) struct Split {
    top: Flat<u16>,
    /// The lowest 32 bits, which may overlap the top ones.
    bottom: Flat<u32>,
    shift: u32,
}

impl Split {
    pub(super) const BITS: RangeInclusive<u32> = 33..=48;

    pub(super) fn new(codes: &[u64], bits: u32) -> Self {
        let shift = bits - u16::BITS;
        let top = Flat::new(codes.iter().map(|code| code >> shift));
        Self { top, bottom: Flat::new(codes.iter().copied()), shift }
    }

    #[inline(always)]
    fn keep_with<S: Simd>(&self, simd: S, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        let Range { start, end } = set.span();
        let possible = start >> self.shift..((end - 1) >> self.shift) + 1;
        let certain = match set.codes.ranges().len() {
            1 => start.div_ceil(1 << self.shift)..end >> self.shift,
            _ => 0..0,
        };
        let tops = self.top.0[first_row..].as_chunks::<WORD_ROWS>().0;
        for (index, (word, tops)) in words.iter_mut().zip(tops).enumerate() {
            *word &= within(simd, tops, &possible);
            let settled = if certain.is_empty() { 0 } else { within(simd, tops, &certain) };
            for bit in bits(*word & !settled) {
                let code = self.at(first_row + index * WORD_ROWS + bit);
                *word ^= u64::from(!set.codes.contains(&code)) << bit;
            }
        }
    }
}

impl Codes for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn memory_bytes(&self) -> usize {
        self.top.memory_bytes() + self.bottom.memory_bytes()
    }

    #[inline(always)]
    fn at(&self, row: usize) -> u64 {
        u64::from(self.top.0[row]) << self.shift | u64::from(self.bottom.0[row])
    }

    fn read(&self, rows: &Rows) -> Lanes<'_> {
        let (tops, bottoms) = (self.top.gather(rows), self.bottom.gather(rows));
        Lanes::U64(vectorized!({
            let mut codes = map(&bottoms, u64::from);
            for (code, &top) in codes.iter_mut().zip(&tops[..]) {
                *code |= u64::from(top) << self.shift;
            }
            codes.into()
        }))
    }

    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        if set.codes.is_empty() {
            return words.fill(0);
        }
        vectorized!(simd => self.keep_with(simd, set, first_row, words));
    }
}
