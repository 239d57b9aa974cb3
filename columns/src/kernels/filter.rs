//! Clears the bits of the rows whose codes are not in a set.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::gather::read_ahead;
use crate::lanes::{Lane, vectorized};
use crate::selection::{WORD_ROWS, count, retain};
use crate::{CodeSet, Rows, Selection};

/// Up to this many ranges, comparing with each beats looking every code up.
pub(crate) const COMPARED_RANGES_MAX: usize = 6;

/// The codes of the rows of one word.
pub(crate) type Word<L> = [L; WORD_ROWS];

/// `codes` holds a code for every set bit of `words`.
pub(crate) fn keep<L: Lane>(codes: &[L], set: &CodeSet, words: &mut [u64]) {
    let (whole, rest) = words.split_at_mut(words.len().min(codes.len() / WORD_ROWS));
    vectorized!(simd => keep_with(simd, codes, set, whole));
    retain(rest, |row| set.codes.contains(&codes[whole.len() * WORD_ROWS + row].code()));
}

/// The same for codes that must first be computed for some rows.
pub(crate) fn keep_computed<L: Lane>(
    compute: impl FnOnce(&Rows) -> Vec<L>,
    set: &CodeSet,
    selection: &mut Selection,
) {
    let span = selection.span();
    // Computing for the rows in between as well is quicker than picking out a good part of them.
    if selection.list.is_none() && 4 * selection.count() > span.len() {
        return keep(&compute(&Rows::Range(selection.start..span.end)), set, &mut selection.words);
    }
    let codes = compute(&Rows::marked(selection.clone()));
    let mut verdicts = Selection::of(std::slice::from_ref(&(0..codes.len())));
    keep(&codes, set, &mut verdicts.words);
    selection.keep(&verdicts.into_mask(codes.len()));
}

#[inline(always)]
fn keep_with<S: Simd, L: Lane>(simd: S, codes: &[L], set: &CodeSet, words: &mut [u64]) {
    let (selected, ranges) = (count(words), set.codes.ranges());
    let chunks = codes.as_chunks::<WORD_ROWS>().0;
    // Vectors read every cache line, so single rows win once most lines hold none of them.
    let sparse = 2 * selected < words.len() * size_of::<L>();
    if ranges.len() == 1 {
        let range = set.span();
        if sparse {
            return retain(words, |row| range.contains(&codes[row].code()));
        }
        for (word, chunk) in words.iter_mut().zip(chunks) {
            read_ahead(chunk);
            *word &= within(simd, chunk, &range);
        }
    } else if !sparse && size_of::<L>() == 1 {
        let lookup = ByteLookup::new(simd, set);
        for (word, chunk) in words.iter_mut().zip(chunks) {
            read_ahead(chunk);
            let mut bytes = [0; WORD_ROWS];
            bytes.iter_mut().zip(chunk).for_each(|(byte, code)| *byte = code.code() as u8);
            *word &= lookup.find(simd, &bytes);
        }
    } else if !sparse && ranges.len() <= COMPARED_RANGES_MAX {
        for (word, chunk) in words.iter_mut().zip(chunks) {
            read_ahead(chunk);
            let mut found = 0;
            for range in ranges.clone() {
                found |= within(simd, chunk, &range);
            }
            *word &= found;
        }
    } else if let Some(table) = (ranges.len() > COMPARED_RANGES_MAX).then(|| set.table()).flatten()
    {
        if selected < words.len() * WORD_ROWS / 4 {
            return retain(words, |row| table[codes[row].code() as usize] != 0);
        }
        for (word, chunk) in words.iter_mut().zip(chunks) {
            read_ahead(chunk);
            let mut found = [0; WORD_ROWS];
            for (byte, code) in found.iter_mut().zip(chunk) {
                *byte = table[code.code() as usize];
            }
            *word &= within(simd, &found, &(1..2));
        }
    } else {
        retain(words, |row| set.codes.contains(&codes[row].code()));
    }
}

/// A bit for each code that lies in the range, which is not empty.
#[inline(always)]
pub(crate) fn within<S: Simd, L: Lane>(simd: S, codes: &Word<L>, range: &Range<u64>) -> u64 {
    let (first, reach) = (L::cut(range.start), L::cut(range.end - 1 - range.start));
    let lanes = L::Vector::<S>::LEN;
    let mut found = 0;
    for offset in (0..WORD_ROWS).step_by(lanes) {
        // A code below the range wraps round to a distance beyond its reach.
        let distances = L::Vector::<S>::from_slice(simd, &codes[offset..offset + lanes]) - first;
        found |= distances.simd_le(reach).to_bitmask() << offset;
    }
    found
}

/// A set of bytes in two registers. A byte's low half picks an entry, and its high half a bit.
struct ByteLookup<S: Simd> {
    below_128: S::u8s,
    from_128: S::u8s,
    bit_of: S::u8s,
}

impl<S: Simd> ByteLookup<S> {
    #[inline(always)]
    fn new(simd: S, set: &CodeSet) -> Self {
        let [below_128, from_128] = *set.nibbles();
        let bit_of = std::array::from_fn(|high| 1 << (high % 8));
        let spread = |entries: [u8; 16]| S::u8s::block_splat(u8x16::load_array(simd, entries));
        Self { below_128: spread(below_128), from_128: spread(from_128), bit_of: spread(bit_of) }
    }

    #[inline(always)]
    fn find(&self, simd: S, codes: &Word<u8>) -> u64 {
        let lanes = S::u8s::LEN;
        let mut found = 0;
        for offset in (0..WORD_ROWS).step_by(lanes) {
            let bytes = S::u8s::from_slice(simd, &codes[offset..offset + lanes]);
            let low = bytes & 15;
            let entries = bytes.simd_lt(128).select(
                self.below_128.swizzle_dyn_within_blocks(low),
                self.from_128.swizzle_dyn_within_blocks(low),
            );
            let hits = entries & self.bit_of.swizzle_dyn_within_blocks(bytes >> 4);
            found |= hits.simd_ne(0).to_bitmask() << offset;
        }
        found
    }
}
