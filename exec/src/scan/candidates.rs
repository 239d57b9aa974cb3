//! The rows of a piece that are left to filter once zone maps, seeks and indexes have had their say.

use std::collections::VecDeque;
use std::ops::Range;

use fulmar_columns::{BLOCK_ROWS, Intervals, Selection};

use super::{Run, WINDOW_ROWS};
use crate::filter::Branch;
use crate::piece::Piece;

/// Fetching a scattered row costs about as much as scanning this many.
pub(super) const SCATTERED_COST_ROWS: usize = 256;

#[derive(Debug)]
pub(super) enum Candidates {
    Ranges(VecDeque<Range<usize>>),
    Listed(VecDeque<u32>),
}

impl Candidates {
    pub(super) fn new(piece: &Piece, branch: &Branch, run: &Run) -> Self {
        let mut candidates = Self::Ranges([piece.rows.clone()].into());
        candidates.skip(branch, run);
        match (&piece.allowed, &candidates) {
            (Some(allowed), Self::Ranges(ranges)) => {
                let mut rows = Vec::new();
                for range in ranges {
                    let (range, filled) = (range.start as u32..range.end as u32, rows.len());
                    rows.resize(filled + allowed.range_cardinality(range.clone()) as usize, 0);
                    let _ = allowed.range(range).next_many(&mut rows[filled..]);
                }
                candidates = Self::Listed(rows.into());
            }
            _ => candidates.look_up(branch, run),
        }
        candidates
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Ranges(ranges) => ranges.iter().map(Range::len).sum(),
            Self::Listed(rows) => rows.len(),
        }
    }

    pub(super) fn first(&self) -> Option<usize> {
        match self {
            Self::Ranges(ranges) => ranges.front().map(|range| range.start),
            Self::Listed(rows) => rows.front().map(|&row| row as usize),
        }
    }

    /// Drops what zone maps and seeks rule out.
    pub(super) fn skip(&mut self, branch: &Branch, run: &Run) {
        let Self::Ranges(ranges) = self else { return };
        if branch.keeps_everything() {
            return;
        }
        let count = |rows: &Intervals<usize>| rows.ranges().map(|range| range.len()).sum::<usize>();
        let mut rows = Intervals::of_sorted(ranges.drain(..));
        if run.zone_maps {
            let before = count(&rows);
            rows = branch.narrow(rows, &|test, rows| test.column.skip_blocks(&test.set, rows));
            run.metrics.rows_skipped_by_zone_maps.add(before - count(&rows));
            run.metrics.blocks_skipped.add((before - count(&rows)).div_ceil(BLOCK_ROWS));
        }
        if run.settings.seeks {
            let before = count(&rows);
            rows = branch.narrow(rows, &|test, rows| test.column.seek(&test.set, rows));
            run.metrics.rows_skipped_by_seeks.add(before - count(&rows));
        }
        ranges.extend(rows.ranges());
    }

    /// Takes the rows from a cracked column, if one has few enough.
    pub(super) fn look_up(&mut self, branch: &Branch, run: &Run) {
        let before = self.len();
        let Self::Ranges(ranges) = self else { return };
        let Some((first, last)) = ranges.front().zip(ranges.back()) else { return };
        let mut tests = branch.required_codes().filter(|_| run.settings.cracking);
        let found = tests.find_map(|(test, _)| {
            test.column.look_up(&test.set, first.start..last.end, before / SCATTERED_COST_ROWS * 4)
        });
        if let Some(mut rows) = found {
            let wanted = Intervals::of_sorted(ranges.drain(..));
            rows.retain(|&row| wanted.contains(&(row as usize)));
            run.metrics.rows_skipped_by_cracking.add(before - rows.len());
            *self = Self::Listed(rows.into());
        }
    }

    /// The next window's rows.
    pub(super) fn next(&mut self) -> Option<Selection> {
        match self {
            Self::Listed(rows) => {
                let count = rows.len().min(WINDOW_ROWS / 4);
                let window = rows.make_contiguous()[..count].to_vec();
                rows.drain(..count);
                (count > 0).then(|| Selection::of_list(window))
            }
            Self::Ranges(ranges) => {
                let end = (ranges.front()?.start / WINDOW_ROWS + 1) * WINDOW_ROWS;
                let mut window = Vec::new();
                while let Some(range) = ranges.pop_front_if(|range| range.start < end) {
                    if range.end > end {
                        ranges.push_front(end..range.end);
                    }
                    window.push(range.start..range.end.min(end));
                }
                Some(Selection::of(&window))
            }
        }
    }
}
