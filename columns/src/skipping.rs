//! Finds the rows that could match without reading the others: by each block's zone map, and by
//! binary search where codes ascend.
//!
//! Order is read off the codes, not taken on trust. A table sorted by `(a, b)` has no descent in
//! `a`, and one in `b` wherever `a` changes; so `b` can be sought too, once `a` is narrowed or if it
//! has few values.

use std::ops::Range;

use crate::intervals::partition_point;
use crate::kernels::filter::COMPARED_RANGES_MAX;
use crate::kernels::summary::Summary;
use crate::{CodeSet, Coded, Intervals, Verdict};

/// The rows under one zone map.
pub const BLOCK_ROWS: usize = 8192;

/// Two binary searches miss the cache about as often as a scan of this many rows.
const SEEK_COST_ROWS: usize = 1024;

/// The same where a scan has to look each code up in a table, and searches share their first steps.
const LOOK_UP_SEEK_COST_ROWS: usize = 128;

/// Descents are noted only if there is at most one for this many rows.
const ROWS_PER_DESCENT_MIN: usize = 64;

#[derive(Debug)]
pub(crate) struct Landmarks {
    pub(crate) blocks: Vec<Block>,
    /// The rows whose code is below that of the row before. `None` if they are many.
    descents: Option<Vec<u32>>,
}

#[derive(Debug)]
pub(crate) struct Block {
    lowest: u64,
    pub(crate) summary: Summary,
}

impl Block {
    /// The lowest and the highest code.
    pub(crate) fn bounds(&self) -> [u64; 2] {
        [self.lowest, self.summary.max]
    }
}

impl Landmarks {
    pub(crate) fn new(codes: &[u64], has_nulls: bool) -> Self {
        let block = |codes: &[u64]| {
            let summary = Summary::of(codes, has_nulls);
            let no_null = summary.count == codes.len() as u64;
            Block { lowest: if no_null { summary.min + u64::from(has_nulls) } else { 0 }, summary }
        };
        let most = codes.len() / ROWS_PER_DESCENT_MIN;
        let descents = (1..codes.len()).filter(|&row| codes[row] < codes[row - 1]);
        let descents: Vec<_> = descents.take(most + 1).map(|row| row as u32).collect();
        Self {
            blocks: codes.chunks(BLOCK_ROWS).map(block).collect(),
            descents: (descents.len() <= most).then_some(descents),
        }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(&self.blocks[..]) + self.descents.as_deref().map_or(0, size_of_val)
    }

    pub(crate) fn judge_block(&self, block: usize, set: &CodeSet) -> Verdict {
        let [min, max] = &self.blocks[block].bounds();
        set.codes.judge(Some(min), Some(max))
    }
}

impl Coded {
    /// How many ascending stretches the column has, if few enough to seek in.
    pub fn stretches(&self) -> Option<usize> {
        self.landmarks.descents.as_ref().map(|descents| descents.len() + 1)
    }

    /// The candidate rows, less the blocks that hold no code of the set.
    pub fn skip_blocks(&self, set: &CodeSet, candidates: &Intervals<usize>) -> Intervals<usize> {
        let (all, span) = (&self.landmarks.blocks, set.span());
        let mut near = 0..all.len();
        if self.stretches() == Some(1) {
            near.start = all.partition_point(|block| block.summary.max < span.start);
            near.end = all.partition_point(|block| block.lowest < span.end);
        }
        Intervals::of_sorted(candidates.ranges().flat_map(|rows| {
            ((rows.start / BLOCK_ROWS).max(near.start)..rows.end.div_ceil(BLOCK_ROWS).min(near.end))
                .filter(|&block| self.landmarks.judge_block(block, set) != Verdict::None)
                .map(move |block| {
                    rows.start.max(block * BLOCK_ROWS)..rows.end.min((block + 1) * BLOCK_ROWS)
                })
        }))
    }

    /// The candidate rows, cut down to the matching ones wherever a search is cheaper than a scan.
    pub fn seek(&self, set: &CodeSet, candidates: &Intervals<usize>) -> Intervals<usize> {
        let Some(descents) = &self.landmarks.descents else { return candidates.clone() };
        let mut found = Vec::new();
        let is_compared = set.codes.ranges().len() <= COMPARED_RANGES_MAX;
        let cost_rows = if is_compared { SEEK_COST_ROWS } else { LOOK_UP_SEEK_COST_ROWS };
        for rows in candidates.ranges() {
            let inside = descents.partition_point(|&row| row as usize <= rows.start)
                ..descents.partition_point(|&row| (row as usize) < rows.end);
            let searches = (inside.len() + 1) * set.codes.ranges().len();
            if searches.saturating_sub(1) * cost_rows > rows.len() {
                found.push(rows);
                continue;
            }
            let mut start = rows.start;
            for end in descents[inside].iter().map(|&row| row as usize).chain([rows.end]) {
                self.search(set, start..end, &mut found);
                start = end;
            }
        }
        Intervals::of_sorted(found)
    }

    fn search(&self, set: &CodeSet, mut ascending: Range<usize>, found: &mut Vec<Range<usize>>) {
        for codes in set.codes.ranges() {
            let start =
                partition_point(ascending.clone(), |row| self.codes.is_below(row, codes.start));
            // The end is usually near.
            let is_inside = |row| self.codes.is_below(row, codes.end);
            let mut reach = 16;
            while start + reach < ascending.end && is_inside(start + reach) {
                reach *= 8;
            }
            let end = partition_point(start..ascending.end.min(start + reach), is_inside);
            found.push(start..end);
            ascending.start = end;
        }
    }
}
