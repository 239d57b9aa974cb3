//! Walks through a piece, a window at a time, and finds the rows that the filter keeps.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use fulmar_columns::{Rows, Selection, compact, is_nearly_all};

use super::Run;
use super::candidates::Candidates;
use crate::batch::batch_of;
use crate::filter::{Branch, DynamicFilter, Filter, Generation};
use crate::piece::Piece;

/// Large enough to hide the cost of each step, and small enough that what one step hands to the
/// next stays in the second-level cache.
pub(crate) const WINDOW_ROWS: usize = 32_768;

/// A shorter range of rows is not worth handing on alone.
const RANGE_ROWS_MIN: usize = 64;

/// Strings of a batch this small are copied, so that it does not carry a whole dictionary about.
const COMPACTED_ROWS_MAX: usize = 1024;

/// An expression with no more values than this takes little time to evaluate for all.
const TABULATED_CELLS_MAX: usize = 4096;

pub(crate) struct Cursor {
    pub(crate) run: Arc<Run>,
    pub(crate) piece: Piece,
    pub(crate) branch: Branch,
    dynamic: Option<(Generation, Branch)>,
    /// `None` until the first rows are asked for, since a count may not need them.
    candidates: Option<Candidates>,
    candidates_done: usize,
    /// Rows that were kept, and how many of them have been handed out.
    kept: Option<(Rows, usize)>,
    /// Set in a shared pass: it gives no window from this row on, until that is moved.
    pause: Option<usize>,
}

impl Cursor {
    pub(crate) fn new(run: Arc<Run>, piece: Piece) -> Self {
        let branch = Branch::bind(&piece.filter, &piece, &run);
        let (dynamic, candidates, candidates_done, kept, pause) = Default::default();
        Self { run, piece, branch, dynamic, candidates, candidates_done, kept, pause }
    }

    /// How many rows it has yet to test, once zone maps, seeks and indexes have had their say.
    pub(crate) fn rows_left(&mut self) -> usize {
        let Self { run, piece, branch, candidates, .. } = self;
        candidates.get_or_insert_with(|| Candidates::new(piece, branch, run)).len()
    }

    /// Makes what it can of its filter into tests on codes, without waiting for rows to come.
    pub(crate) fn tabulate(&mut self) {
        self.branch.tabulate(TABULATED_CELLS_MAX, &self.run);
    }

    /// Has it run out before this row, which ends a window, until it is told another.
    pub(crate) fn pause_at(&mut self, row: usize) {
        self.pause = Some(row);
    }

    /// Adds the rows that its filter keeps before that row, with any deleted ones.
    pub(crate) fn list_until(&mut self, row: usize, rows: &mut Vec<u32>) -> Result<()> {
        self.pause_at(row);
        while let Some(selection) = self.next_selection()? {
            selection.append_to(rows);
        }
        Ok(())
    }

    /// Has it test these rows, which ascend, and no others that it had left.
    pub(crate) fn continue_with(&mut self, rows: Vec<u32>) {
        self.candidates_done = 0;
        (self.candidates, self.pause) = (Some(Candidates::Listed(rows.into())), Some(usize::MAX));
    }

    /// How many rows a new cursor will give, judging by the first of them. Zero is exact.
    pub(crate) fn estimate_rows(&mut self) -> Result<usize> {
        let Some(rows) = self.next_stretch(1)? else { return Ok(0) };
        let left = self.candidates.as_ref().map_or(0, Candidates::len);
        let estimate = rows.len() + rows.len() * left / self.candidates_done;
        self.kept = Some((rows, 0));
        Ok(estimate)
    }

    /// Counts the rows of a new cursor, without listing them.
    pub(crate) fn count(&mut self) -> Result<usize> {
        if self.branch.keeps_everything() && self.pause.is_none() {
            let Piece { rows, allowed, deleted, .. } = &self.piece;
            let Some(allowed) = allowed else { return Ok(self.piece.count_live(rows.clone())) };
            let rows = rows.start as u32..rows.end as u32;
            let deleted = deleted.as_ref().map_or(0, |it| it.count_among(allowed, rows.clone()));
            return Ok(allowed.range_cardinality(rows) as usize - deleted);
        }
        let mut count = 0;
        while let Some(mut selection) = self.next_selection()? {
            self.piece.drop_deleted(&mut selection);
            count += selection.count();
        }
        Ok(count)
    }

    /// The next rows: at least `wanted` of them, unless they run out or lie close together.
    pub(crate) fn next_rows(&mut self, wanted: usize) -> Result<Option<Rows>> {
        Ok(self.next_stretch(wanted)?.map(|rows| self.without_deleted(rows)))
    }

    /// The same, but a range may include a few deleted rows, for the caller to leave out.
    pub(crate) fn next_stretch(&mut self, wanted: usize) -> Result<Option<Rows>> {
        if let Some((rows, _)) = self.kept.take() {
            return Ok(Some(rows));
        }
        let mut listed = Vec::new();
        while listed.len() < wanted
            && let Some(mut selection) = self.next_selection()?
        {
            match selection.as_range() {
                Some(range) if range.is_empty() => continue,
                Some(range)
                    if listed.is_empty()
                        && range.len() >= RANGE_ROWS_MIN
                        && is_nearly_all(self.piece.count_live(range.clone()), range.len()) =>
                {
                    return Ok(Some(Rows::Range(range)));
                }
                _ => self.piece.drop_deleted(&mut selection),
            }
            if listed.is_empty() && selection.is_dense() {
                return Ok(Some(Rows::marked(selection)));
            }
            selection.append_to(&mut listed);
        }
        Ok((!listed.is_empty()).then_some(Rows::Listed(listed)))
    }

    fn without_deleted(&self, stretch: Rows) -> Rows {
        match &stretch {
            Rows::Range(range) if let Some(mask) = self.piece.mask_of(range) => {
                mask.live_in(range.clone())
            }
            _ => stretch,
        }
    }

    /// The next rows, which are at most `rows_max`.
    fn next_few(&mut self, rows_max: usize) -> Result<Option<Rows>> {
        let (mut all, start) = match self.kept.take() {
            Some((rows, start @ 1..)) => (rows, start),
            kept => {
                self.kept = kept;
                let Some(rows) = self.next_rows(rows_max.div_ceil(2))? else { return Ok(None) };
                (rows, 0)
            }
        };
        if let Rows::Marked(selection, _) = &mut all {
            if selection.is_nearly_whole()
                && let Some(rest) = selection.split_off(rows_max)
            {
                self.kept = Some((Rows::marked(rest), 0)).filter(|(rest, _)| !rest.is_empty());
                let first = Rows::marked(selection.clone());
                return if first.is_empty() { self.next_few(rows_max) } else { Ok(Some(first)) };
            }
            all = selection.rows();
        }
        let end = all.len().min(start + rows_max);
        let rows = all.slice(start..end);
        self.kept = (end < all.len()).then_some((all, end));
        Ok(Some(rows))
    }

    /// The projected columns of the next rows, which are at most `rows_max`.
    pub(crate) fn next_batch(
        &mut self,
        schema: &SchemaRef,
        rows_max: usize,
    ) -> Result<Option<RecordBatch>> {
        let Some(rows) = self.next_few(rows_max)? else { return Ok(None) };
        let arrays = self.run.spec.projection.iter().map(|&position| {
            let array = self.piece.take(position, &rows);
            if rows.len() <= COMPACTED_ROWS_MAX { compact(array) } else { array }
        });
        Ok(Some(batch_of(schema.clone(), arrays.collect(), rows.len())?))
    }

    /// The rows of the next window that the filter keeps, which may include deleted ones.
    fn next_selection(&mut self) -> Result<Option<Selection>> {
        let Self { run, piece, branch, dynamic, pause, .. } = self;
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
        if pause.is_some_and(|pause| candidates.first().is_none_or(|row| row >= pause)) {
            return Ok(None);
        }
        let Some(mut selection) = candidates.next() else {
            // The branches are spent, so this happens once.
            let spent = std::mem::replace(branch, Branch::bind(&Filter::NOTHING, piece, run));
            run.crack(piece, &spent);
            dynamic.take().inspect(|(_, spent)| run.crack(piece, spent));
            return Ok(None);
        };
        let mut offered = selection.count();
        self.candidates_done += offered;
        // A test that can fail must not see deleted rows. Others are quicker if they do.
        if piece.deleted.is_some()
            && (branch.may_fail() || dynamic.as_ref().is_some_and(|(_, it)| it.may_fail()))
        {
            piece.drop_deleted(&mut selection);
            offered = selection.count();
        }
        if let Some((_, dynamic)) = dynamic {
            dynamic.keep(piece, &mut selection, run)?;
            run.metrics.rows_skipped_by_dynamic_filters.add(offered - selection.count());
        }
        branch.keep(piece, &mut selection, run)?;
        Ok(Some(selection))
    }
}
