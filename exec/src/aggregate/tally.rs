//! Answers calls from codes, and turns what it has gathered into DataFusion's partial states.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_columns::{FloatSums, Grid, Rows, Summaries};
use fulmar_functions::exact_sum_state;

use super::operand::Operand;
use super::plan::Call;
use super::shortcut::{Shortcut, Statistic, Subject};
use crate::filter::Branch;
use crate::scan::Cursor;

/// What one piece's rows come to, for one subject under one condition.
pub(super) struct Tally {
    gathered: Gathered,
    condition: Option<Branch>,
    /// Set if other calls on this column may share it.
    position: Option<usize>,
}

enum Gathered {
    Exact(Summaries),
    Floats(FloatSums),
}

impl Tally {
    /// The index of a tally that serves the shortcut, which is added if need be. `None` if the
    /// piece's encodings do not allow it.
    pub(super) fn find_or_add(
        tallies: &mut Vec<Self>,
        shortcut: &Shortcut,
        cursor: &Cursor,
        cells: Option<usize>,
    ) -> Option<usize> {
        let (piece, groups) = (&cursor.piece, cells.unwrap_or(1));
        let mut position = None;
        let gathered = match &shortcut.subject {
            Subject::Rows => {
                Gathered::Exact(Summaries::of_arithmetic(Operand::ONE.bind(piece)?, groups))
            }
            Subject::Computed(operand) => {
                Gathered::Exact(Summaries::of_arithmetic(operand.bind(piece)?, groups))
            }
            // Without groups, DataFusion's own sum of floats is vectorized.
            Subject::Floats(at) => {
                Gathered::Floats(FloatSums::new(piece.coded(*at)?.clone(), cells?)?)
            }
            Subject::Column(at) => {
                let adds = matches!(shortcut.statistic, Statistic::Sum | Statistic::Average);
                let column = piece.coded(*at).filter(|column| !adds || column.sums_on_codes())?;
                position = shortcut.condition.is_none().then_some(*at);
                if let Some(known) =
                    tallies.iter().position(|one| position.is_some() && one.position == position)
                {
                    tallies[known].track(shortcut.statistic);
                    return Some(known);
                }
                Gathered::Exact(Summaries::new(column.clone(), groups))
            }
        };
        let has_nulls = match &gathered {
            Gathered::Exact(summaries) => summaries.has_nulls(),
            Gathered::Floats(sums) => sums.has_nulls(),
        };
        // A group's sum would then be null only if all its rows passed and were null.
        if shortcut.else_zero && has_nulls {
            return None;
        }
        let condition =
            shortcut.condition.as_ref().map(|one| Branch::bind(one, piece, &cursor.run));
        let mut tally = Self { gathered, condition, position };
        tally.track(shortcut.statistic);
        tallies.push(tally);
        Some(tallies.len() - 1)
    }

    fn track(&mut self, statistic: Statistic) {
        if let (Gathered::Exact(summaries), Statistic::Min | Statistic::Max) =
            (&mut self.gathered, statistic)
        {
            summaries.track_extremes();
        }
    }

    /// Whether its counts are those of all the rows.
    pub(super) fn counts_rows(&self) -> bool {
        matches!((&self.gathered, &self.condition), (Gathered::Exact(exact), None) if !exact.has_nulls())
    }

    pub(super) fn takes_blocks(&self) -> bool {
        self.position.is_some()
    }

    pub(super) fn update_with_block(&mut self, block: usize, cell: u32) {
        if let Gathered::Exact(summaries) = &mut self.gathered {
            summaries.update_with_block(block, cell);
        }
    }

    /// `cells` has each row's, unless there is no grouping.
    pub(super) fn update(
        &mut self,
        cursor: &Cursor,
        grid: &Grid,
        rows: &Rows,
        cells: Option<&[u32]>,
    ) -> Result<()> {
        let Some(condition) = &mut self.condition else {
            self.gathered.update(rows, cells);
            return Ok(());
        };
        let mut selection = rows.to_selection();
        condition.keep(&cursor.piece, &mut selection, &cursor.run)?;
        let rows = Rows::marked(selection);
        self.gathered.update(&rows, cells.map(|_| grid.locate(&rows)).as_deref());
        Ok(())
    }

    /// How many values that are not null the cell has.
    pub(super) fn count(&self, cell: u32) -> u64 {
        match &self.gathered {
            Gathered::Exact(summaries) => summaries.count(cell),
            Gathered::Floats(sums) => sums.sum_and_count(cell).1,
        }
    }

    pub(super) fn state(
        &self,
        call: &Call,
        shortcut: &Shortcut,
        cells: &[u32],
    ) -> Result<Vec<ArrayRef>> {
        let has_value = cells.iter().map(|&cell| shortcut.else_zero || self.count(cell) > 0);
        let nulls = Some(NullBuffer::from_iter(has_value)).filter(|nulls| nulls.null_count() > 0);
        let exact = |summaries: &Summaries| {
            summaries.sums(cells).ok_or_else(|| internal_datafusion_err!("no sum on codes"))
        };
        let doubles = || -> Result<ArrayRef> {
            let sums = match &self.gathered {
                Gathered::Exact(summaries) => {
                    exact(summaries)?.into_iter().map(|sum| sum as f64).collect()
                }
                Gathered::Floats(sums) => {
                    cells.iter().map(|&cell| sums.sum_and_count(cell).0).collect()
                }
            };
            Ok(Arc::new(Float64Array::new(sums, nulls.clone())))
        };
        let extreme = |values: ArrayRef| -> Result<ArrayRef> {
            let Some(nulls) = &nulls else { return Ok(values) };
            Ok(arrow::compute::nullif(&values, &(!nulls.inner()).into())?)
        };
        Ok(match (shortcut.statistic, &self.gathered) {
            (Statistic::Count, _) => vec![counts(cells, |cell| self.count(cell))],
            (Statistic::Min, Gathered::Exact(summaries)) => vec![extreme(summaries.mins(cells))?],
            (Statistic::Max, Gathered::Exact(summaries)) => vec![extreme(summaries.maxes(cells))?],
            (Statistic::Sum, Gathered::Exact(summaries)) => {
                exact_sum_state(call.function.field().data_type(), exact(summaries)?, nulls.clone())
            }
            (Statistic::Average, _) => {
                let counts = cells.iter().map(|&cell| self.count(cell)).collect();
                vec![Arc::new(UInt64Array::new(counts, nulls.clone())), doubles()?]
            }
            (_, Gathered::Floats(_)) => vec![doubles()?],
        })
    }
}

impl Gathered {
    fn update(&mut self, rows: &Rows, cells: Option<&[u32]>) {
        match self {
            Self::Exact(summaries) => summaries.update(rows, cells),
            Self::Floats(sums) => sums.update(rows, cells.unwrap_or_default()),
        }
    }
}

pub(super) fn counts(cells: &[u32], count: impl Fn(u32) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(cells.iter().map(|&cell| count(cell) as i64)))
}
