//! Walks through a piece, a window at a time, and finds the rows that the filter keeps.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use fulmar_columns::{Intervals, Rows, Selection, compact};

use super::Run;
use crate::filter::Branch;
use crate::piece::Piece;

/// Large enough to hide the cost of each step, and small enough that what one step hands to the
/// next stays in the second-level cache.
pub(crate) const WINDOW_ROWS: usize = 32_768;

/// Strings of a batch this small are copied, so that it does not carry a whole dictionary about.
const COMPACTED_ROWS_MAX: usize = 1024;

pub(crate) struct Cursor {
    pub(crate) run: Arc<Run>,
    pub(crate) piece: Piece,
    branch: Branch,
    /// The rows that are yet to be filtered.
    candidates: VecDeque<Range<usize>>,
    candidates_left: usize,
    candidates_done: usize,
    /// Rows that were kept, and how many of them have been handed out.
    kept: Option<(Rows, usize)>,
}

impl Cursor {
    pub(crate) fn new(run: Arc<Run>, piece: Piece) -> Self {
        let branch = Branch::bind(&run.filter, &piece, &run);
        let candidates = branch.narrow(Intervals::of_sorted([piece.rows.clone()]), &run);
        let candidates: VecDeque<_> = candidates.ranges().collect();
        let candidates_left = candidates.iter().map(Range::len).sum();
        run.metrics.rows_skipped.add(piece.rows.len() - candidates_left);
        Self { run, piece, branch, candidates, candidates_left, candidates_done: 0, kept: None }
    }

    /// How many rows a new cursor will give, judging by the first of them. Zero is exact.
    pub(crate) fn estimate_rows(&mut self) -> Result<usize> {
        let Some(rows) = self.next_rows(1)? else { return Ok(0) };
        let estimate = rows.len() + rows.len() * self.candidates_left / self.candidates_done;
        self.kept = Some((rows, 0));
        Ok(estimate)
    }

    /// Counts the rows of a new cursor, without listing them.
    pub(crate) fn count(&mut self) -> Result<usize> {
        if self.branch.keeps_everything() {
            return Ok(self.candidates_left);
        }
        let mut count = 0;
        while let Some(selection) = self.next_selection()? {
            count += selection.count();
        }
        Ok(count)
    }

    /// The next rows: at least `wanted` of them, unless they run out or form a range.
    pub(crate) fn next_rows(&mut self, wanted: usize) -> Result<Option<Rows>> {
        if let Some((rows, _)) = self.kept.take() {
            return Ok(Some(rows));
        }
        let mut listed = Vec::new();
        while listed.len() < wanted
            && let Some(selection) = self.next_selection()?
        {
            match selection.as_range() {
                Some(range) if range.is_empty() => {}
                Some(range)
                    if listed.is_empty() && (range.len() >= 64 || self.candidates_left == 0) =>
                {
                    return Ok(Some(Rows::Range(range)));
                }
                _ => selection.append_to(&mut listed),
            }
        }
        Ok((!listed.is_empty()).then_some(Rows::Listed(listed)))
    }

    /// The projected columns of the next rows, which are at most `rows_max`.
    pub(crate) fn next_batch(
        &mut self,
        schema: &SchemaRef,
        rows_max: usize,
    ) -> Result<Option<RecordBatch>> {
        let kept = match self.kept.take() {
            Some(kept) => Some(kept),
            None => self.next_rows(rows_max.div_ceil(2))?.map(|rows| (rows, 0)),
        };
        let Some((all, start)) = kept else { return Ok(None) };
        let end = all.len().min(start + rows_max);
        let rows = all.slice(start..end);
        self.kept = (end < all.len()).then_some((all, end));
        let arrays = self.run.spec.projection.iter().map(|&position| {
            let array = self.piece.take(position, &rows);
            if rows.len() <= COMPACTED_ROWS_MAX { compact(array) } else { array }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(Some(RecordBatch::try_new_with_options(schema.clone(), arrays.collect(), &options)?))
    }

    fn next_selection(&mut self) -> Result<Option<Selection>> {
        let Some(first) = self.candidates.front() else { return Ok(None) };
        let end = (first.start / WINDOW_ROWS + 1) * WINDOW_ROWS;
        let mut window = Vec::new();
        while let Some(range) = self.candidates.pop_front_if(|range| range.start < end) {
            if range.end > end {
                self.candidates.push_front(end..range.end);
            }
            window.push(range.start..range.end.min(end));
        }
        let rows: usize = window.iter().map(Range::len).sum();
        self.candidates_left -= rows;
        self.candidates_done += rows;
        let mut selection = Selection::of(&window);
        if !self.branch.keeps_everything() {
            self.branch.keep(&self.piece, &mut selection, &self.run)?;
        }
        Ok(Some(selection))
    }
}
