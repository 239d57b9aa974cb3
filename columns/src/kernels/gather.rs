//! Picks the codes of some rows out of a column.

use fearless_simd::prelude::*;

use crate::Selection;
use crate::lanes::{Lane, map, vectorized};
use crate::selection::WORD_ROWS;

/// How far ahead memory is asked for. The CPU's own prefetcher stops at each page and forgets a
/// column when the scan turns to another; these distances doubled or tripled the rates measured.
const BYTES_AHEAD: usize = 8192;
const ROWS_AHEAD: usize = 128;

const LINE_BYTES: usize = 64;

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for the codes that a scan will reach some time after these.
#[inline(always)]
pub(crate) fn read_ahead<L>(codes: &[L; WORD_ROWS]) {
    for line in 0..size_of_val(codes) / LINE_BYTES {
        prefetch(codes.as_ptr().wrapping_byte_add(BYTES_AHEAD + line * LINE_BYTES));
    }
}

pub(crate) fn listed<L: Lane>(codes: &[L], rows: &[u32]) -> Vec<L> {
    let ask = |row: &u32| prefetch(codes.as_ptr().wrapping_add(*row as usize));
    let (first, later) = rows.split_at(rows.len().min(ROWS_AHEAD));
    first.iter().for_each(ask);
    let mut later = later.iter();
    map(rows, |row| {
        later.next().inspect(|row| ask(row));
        codes[row as usize]
    })
}

/// `codes` is padded to whole words, and `count` rows are selected.
pub(crate) fn marked<L: Lane>(codes: &[L], selection: &Selection, count: usize) -> Vec<L> {
    let mut picked = vec![L::cut(0); count + WORD_ROWS];
    vectorized!(simd => compress(simd, &codes[selection.start..], &selection.words, &mut picked));
    picked.truncate(count);
    picked
}

#[inline(always)]
fn compress<S: Simd, L: Lane>(simd: S, codes: &[L], words: &[u64], picked: &mut [L]) {
    let (lanes, mut filled) = (L::Vector::<S>::LEN, 0);
    for (&word, chunk) in words.iter().zip(codes.as_chunks::<WORD_ROWS>().0) {
        read_ahead(chunk);
        for offset in (0..WORD_ROWS).step_by(lanes) {
            let chosen = word >> offset & u64::MAX >> (WORD_ROWS - lanes);
            let mask = <L::Vector<S> as SimdBase<S>>::Mask::from_bitmask(simd, chosen);
            let vector = L::Vector::<S>::from_slice(simd, &chunk[offset..offset + lanes]);
            vector.compress(mask).store_slice(&mut picked[filled..filled + lanes]);
            filled += chosen.count_ones() as usize;
        }
    }
}
