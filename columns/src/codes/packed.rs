//! Codes in as few bits as they need. Unpacking is slower than reading whole bytes, so this suits
//! bulky codes that filters do not scan, such as the elements of lists.

use fastlanes::BitPacking;

use super::Codes;
use crate::kernels::filter;
use crate::lanes::{Lanes, map};
use crate::selection::WORD_ROWS;
use crate::{CodeSet, Rows};

/// How many codes FastLanes packs together.
const CHUNK_ROWS: usize = 1024;

#[derive(Debug)]
pub(super) struct Packed {
    /// From 1 to 32.
    bits: usize,
    packed: Vec<u32>,
}

impl Packed {
    pub(super) const BITS_MAX: u32 = u32::BITS;

    pub(super) fn new(codes: &[u64], bits: u32) -> Self {
        let bits = bits.clamp(1, Self::BITS_MAX) as usize;
        let mut packed = vec![0; codes.len().div_ceil(CHUNK_ROWS) * chunk_words(bits)];
        for (chunk, output) in codes.chunks(CHUNK_ROWS).zip(packed.chunks_mut(chunk_words(bits))) {
            let mut input = [0; CHUNK_ROWS];
            input.iter_mut().zip(chunk).for_each(|(lane, &code)| *lane = code as u32);
            // SAFETY: the input has 1024 codes, and the output the words for that many at `bits`.
            unsafe { u32::unchecked_pack(bits, &input, output) };
        }
        Self { bits, packed }
    }

    fn chunk(&self, index: usize) -> &[u32] {
        &self.packed[index * chunk_words(self.bits)..][..chunk_words(self.bits)]
    }

    fn unpack(&self, start: usize, rows: usize) -> Vec<u32> {
        let mut codes = Vec::with_capacity(rows);
        let mut unpacked = [0; CHUNK_ROWS];
        while codes.len() < rows {
            let row = start + codes.len();
            // SAFETY: `chunk` gives the words of 1024 codes at `bits`, and the output has 1024.
            unsafe {
                u32::unchecked_unpack(self.bits, self.chunk(row / CHUNK_ROWS), &mut unpacked)
            };
            let rest = &unpacked[row % CHUNK_ROWS..];
            codes.extend_from_slice(&rest[..rest.len().min(rows - codes.len())]);
        }
        codes
    }
}

fn chunk_words(bits: usize) -> usize {
    CHUNK_ROWS * bits / u32::BITS as usize
}

impl Codes for Packed {
    fn name(&self) -> &'static str {
        "bit-packed"
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(&self.packed[..])
    }

    fn at(&self, row: usize) -> u64 {
        let chunk = self.chunk(row / CHUNK_ROWS);
        // SAFETY: `chunk` gives the words of 1024 codes at `bits`, and the index is below 1024.
        unsafe { u32::unchecked_unpack_single(self.bits, chunk, row % CHUNK_ROWS) }.into()
    }

    fn read(&self, rows: &Rows) -> Lanes<'_> {
        Lanes::U32(match rows {
            Rows::Range(range) => self.unpack(range.start, range.len()).into(),
            Rows::Marked(selection, _) => return self.read(&selection.rows()),
            Rows::Listed(rows) => map(rows, |row| self.at(row as usize) as u32).into(),
        })
    }

    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        filter::keep(&self.unpack(first_row, words.len() * WORD_ROWS), set, words);
    }
}
