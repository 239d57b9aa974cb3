//! Runs of equal codes. A constant column is a single run.
//!
//! `[5, 5, 5, 2, 2]` becomes the codes `[5, 2]` and the ends `[3, 5]`.

use std::ops::Range;

use super::Codes;
use crate::lanes::{Lane, Lanes, map};
use crate::selection::{WORD_ROWS, fill};
use crate::{CodeSet, Rows};

#[derive(Debug)]
pub(super) struct Runs<L> {
    codes: Vec<L>,
    ends: Vec<u32>,
}

impl<L: Lane> Runs<L> {
    pub(super) fn new(codes: &[u64]) -> Self {
        let mut end = 0;
        let runs = codes.chunk_by(|a, b| a == b).map(|run| {
            end += run.len() as u32;
            (L::cut(run[0]), end)
        });
        let (mut codes, mut ends): (Vec<_>, Vec<_>) = runs.unzip();
        codes.shrink_to_fit();
        ends.shrink_to_fit();
        Self { codes, ends }
    }

    /// The run that holds `row`.
    fn run_of(&self, row: usize) -> usize {
        self.ends.partition_point(|&end| end as usize <= row)
    }

    /// The same, where it is likely to be only a few runs past `from`.
    fn near_run_of(&self, row: u32, mut from: usize) -> usize {
        let mut reach = 8;
        while self.ends.get(from + reach).is_some_and(|&end| end <= row) {
            (from, reach) = (from + reach, reach * 2);
        }
        let near = &self.ends[from..self.ends.len().min(from + reach)];
        from + near.partition_point(|&end| end <= row)
    }

    /// Each run's code, and the part of `rows` that it covers.
    fn covering(&self, rows: Range<usize>) -> impl Iterator<Item = (L, Range<usize>)> {
        let first = self.run_of(rows.start);
        let mut start = rows.start;
        self.codes[first..].iter().zip(&self.ends[first..]).map_while(move |(&code, &end)| {
            let covered = start..rows.end.min(end as usize);
            start = covered.end;
            (!covered.is_empty()).then_some((code, covered))
        })
    }
}

impl<L: Lane> Codes for Runs<L> {
    fn name(&self) -> &'static str {
        if self.codes.len() == 1 { "constant" } else { "runs" }
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(&self.codes[..]) + size_of_val(&self.ends[..])
    }

    fn at(&self, row: usize) -> u64 {
        self.codes[self.run_of(row)].code()
    }

    fn read(&self, rows: &Rows) -> Lanes<'_> {
        let codes = match rows {
            Rows::Range(range) => {
                let mut codes = Vec::with_capacity(range.len());
                for (code, covered) in self.covering(range.clone()) {
                    codes.resize(covered.end - range.start, code);
                }
                codes
            }
            Rows::Marked(selection, count) if selection.is_nearly_whole() => {
                let mut codes = Vec::with_capacity(*count);
                for (code, covered) in self.covering(selection.span()) {
                    codes.resize(codes.len() + selection.count_in(covered), code);
                }
                codes
            }
            Rows::Marked(selection, _) => return self.read(&selection.rows()),
            Rows::Listed(rows) => {
                debug_assert!(rows.is_sorted());
                let mut run = rows.first().map_or(0, |&first| self.run_of(first as usize));
                map(rows, |row| {
                    run += usize::from(self.ends[run] <= row);
                    if self.ends[run] <= row {
                        run = self.near_run_of(row, run);
                    }
                    self.codes[run]
                })
            }
        };
        L::wrap(codes.into())
    }

    fn keep(&self, set: &CodeSet, first_row: usize, words: &mut [u64]) {
        let mut undecided = 0;
        let end = words.len() * WORD_ROWS;
        for (code, covered) in self.covering(first_row..first_row + end) {
            if set.codes.contains(&code.code()) {
                fill(words, undecided..covered.start - first_row, false);
                undecided = covered.end - first_row;
            }
        }
        fill(words, undecided..end, false);
    }
}
