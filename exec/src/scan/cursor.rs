//! Walks through a piece, a window at a time, and finds the rows that the filter keeps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use fulmar_columns::{Rows, Selection, compact};
use roaring::RoaringBitmap;

use super::Run;
use super::candidates::Candidates;
use crate::batch::batch_of;
use crate::filter::{Branch, DynamicFilter, Filter, Generation};
use crate::pace::offer_core;
use crate::piece::Piece;

/// Large enough to hide the cost of each step, and small enough that what one step hands to the
/// next stays in the second-level cache.
pub(crate) const WINDOW_ROWS: usize = 32_768;

/// A shorter range of rows is not worth handing on alone.
const RANGE_ROWS_MIN: usize = 64;

/// Strings of a batch this small are copied, so that it does not carry a whole dictionary about.
const COMPACTED_ROWS_MAX: usize = 1024;

pub(crate) struct Cursor {
    pub(crate) run: Arc<Run>,
    pub(crate) piece: Piece,
    branch: Branch,
    dynamic: Option<(Generation, Branch)>,
    /// `None` until the first rows are asked for, since a count may not need them.
    candidates: Option<Candidates>,
    candidates_done: usize,
    /// Rows that were kept, and how many of them have been handed out.
    kept: Option<(Rows, usize)>,
}

impl Cursor {
    pub(crate) fn new(run: Arc<Run>, piece: Piece) -> Self {
        let branch = Branch::bind(&piece.filter, &piece, &run);
        Self { run, piece, branch, dynamic: None, candidates: None, candidates_done: 0, kept: None }
    }

    /// How many rows a new cursor will give, judging by the first of them. Zero is exact.
    pub(crate) fn estimate_rows(&mut self) -> Result<usize> {
        let Some(rows) = self.next_rows(1)? else { return Ok(0) };
        let left = self.candidates.as_ref().map_or(0, Candidates::len);
        let estimate = rows.len() + rows.len() * left / self.candidates_done;
        self.kept = Some((rows, 0));
        Ok(estimate)
    }

    /// Counts the rows of a new cursor, without listing them.
    pub(crate) fn count(&mut self) -> Result<usize> {
        if self.branch.keeps_everything() {
            let Range { start, end } = self.piece.rows;
            let allowed = |rows: &Arc<RoaringBitmap>| {
                rows.range_cardinality(start as u32..end as u32) as usize
            };
            return Ok(self.piece.allowed.as_ref().map_or(end - start, allowed));
        }
        let mut count = 0;
        while let Some(selection) = self.next_selection()? {
            count += selection.count();
        }
        Ok(count)
    }

    /// The next rows: at least `wanted` of them, unless they run out or lie close together.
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
                Some(range) if listed.is_empty() && range.len() >= RANGE_ROWS_MIN => {
                    return Ok(Some(Rows::Range(range)));
                }
                _ if listed.is_empty() && selection.is_dense() => {
                    return Ok(Some(Rows::marked(selection)));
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
        let Some((mut all, start)) = kept else { return Ok(None) };
        if let Rows::Marked(selection, _) = &all {
            all = selection.rows();
        }
        let end = all.len().min(start + rows_max);
        let rows = all.slice(start..end);
        self.kept = (end < all.len()).then_some((all, end));
        let arrays = self.run.spec.projection.iter().map(|&position| {
            let array = self.piece.take(position, &rows);
            if rows.len() <= COMPACTED_ROWS_MAX { compact(array) } else { array }
        });
        Ok(Some(batch_of(schema.clone(), arrays.collect(), rows.len())?))
    }

    fn next_selection(&mut self) -> Result<Option<Selection>> {
        offer_core();
        let Self { run, piece, branch, dynamic, .. } = self;
        let candidates = self.candidates.get_or_insert_with(|| Candidates::new(piece, branch, run));
        if let Some((generation, filter)) =
            run.dynamic.as_ref().map(DynamicFilter::current).transpose()?
            && dynamic.as_ref().is_none_or(|(bound, _)| *bound != generation)
        {
            let (_, tightened) = dynamic.insert((generation, Branch::bind(&filter, piece, run)));
            let before = candidates.len();
            candidates.skip(tightened, run);
            candidates.look_up(tightened, run);
            run.metrics.rows_skipped_by_dynamic_filters.add(before - candidates.len());
        }
        let Some(mut selection) = candidates.next() else {
            // The branches are spent, so this happens once.
            let spent = std::mem::replace(branch, Branch::bind(&Filter::NOTHING, piece, run));
            run.crack(piece, &spent);
            dynamic.take().inspect(|(_, spent)| run.crack(piece, spent));
            return Ok(None);
        };
        let offered = selection.count();
        self.candidates_done += offered;
        if let Some((_, dynamic)) = dynamic {
            dynamic.keep(piece, &mut selection, run)?;
            run.metrics.rows_skipped_by_dynamic_filters.add(offered - selection.count());
        }
        branch.keep(piece, &mut selection, run)?;
        Ok(Some(selection))
    }
}
