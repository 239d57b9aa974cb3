//! One code after another, each in whole bytes.

use std::borrow::Cow;

use super::Codes;
use crate::kernels::{filter, gather};
use crate::lanes::{Lane, Lanes};
use crate::selection::WORD_ROWS;
use crate::{CodeSet, Rows};

/// Padded with zeros to whole words, so that kernels have no tail to handle.
#[derive(Debug)]
pub(super) struct Flat<L>(pub(super) Vec<L>);

impl<L: Lane> Flat<L> {
    pub(super) fn new(codes: impl ExactSizeIterator<Item = u64>) -> Self {
        let padded = codes.len().next_multiple_of(WORD_ROWS);
        let mut lanes = Vec::with_capacity(padded);
        lanes.extend(codes.map(L::cut));
        lanes.resize(padded, L::cut(0));
        Self(lanes)
    }

    pub(super) fn gather(&self, rows: &Rows) -> Cow<'_, [L]> {
        let codes = self.0.as_slice();
        match rows {
            Rows::Range(range) => Cow::Borrowed(&codes[range.clone()]),
            Rows::Listed(rows) => Cow::Owned(gather::listed(codes, rows)),
            Rows::Marked(selection, count) => Cow::Owned(gather::marked(codes, selection, *count)),
        }
    }
}

impl<L: Lane> Codes for Flat<L> {
    fn name(&self) -> &'static str {
        "flat"
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn at(&self, row: usize) -> u64 {
        self.0[row].code()
    }

    fn read(&self, rows: &Rows) -> Lanes<'_> {
        L::wrap(self.gather(rows))
    }

    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        filter::keep(&self.0[first_row..], set, words);
    }
}
