//! Which rows of a file each batch holds. The decoder does not say, but it keeps their order.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;

use crate::deleted;

/// Row numbers within a file, in ascending spans.
#[derive(Debug, Default)]
pub(super) struct Places(VecDeque<Range<u64>>);

impl FromIterator<Range<u64>> for Places {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(spans: I) -> Self {
        Self(spans.into_iter().collect())
    }
}

impl Places {
    pub(super) fn rows(&self) -> u64 {
        self.0.iter().map(|span| span.end - span.start).sum()
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.0.iter().cloned().flatten()
    }

    /// Removes the first `rows`, or all if they are fewer.
    pub(super) fn take(&mut self, rows: usize) -> Self {
        let mut taken = VecDeque::new();
        self.pass(rows, |span| taken.push_back(span));
        Self(taken)
    }

    fn pass(&mut self, rows: usize, mut visit: impl FnMut(Range<u64>)) {
        let mut left = rows as u64;
        while left > 0
            && let Some(span) = self.0.front_mut()
        {
            let passed = left.min(span.end - span.start);
            visit(span.start..span.start + passed);
            span.start += passed;
            left -= passed;
            if span.is_empty() {
                self.0.pop_front();
            }
        }
    }

    /// Adds those of some later rows whose bits are set.
    pub(super) fn extend_with(&mut self, mut later: Self, kept: &BooleanBuffer) {
        let mut passed = 0;
        for (start, end) in kept.set_slices() {
            later.pass(start - passed, drop);
            later.pass(end - start, |span| self.0.push_back(span));
            passed = end;
        }
    }

    /// Whether each row is not among the `deleted`. `None` if none is.
    pub(super) fn live(&self, deleted: &RoaringBitmap) -> Option<BooleanBuffer> {
        let (mut live, mut is_whole) = (BooleanBufferBuilder::new(self.rows() as usize), true);
        for span in &self.0 {
            let first = live.len();
            live.append_n((span.end - span.start) as usize, true);
            for row in deleted::within(deleted, span) {
                live.set_bit(first + row, false);
                is_whole = false;
            }
        }
        (!is_whole).then(|| live.finish())
    }
}
