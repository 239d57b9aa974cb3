//! Answers calls from the codes of one piece.

use arrow::array::ArrayRef;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_columns::{Doubles, Mask, Rows, Spread, Sum, Summaries};

use super::plan::Call;
use super::shortcut::{Shortcut, Statistic, Subject};
use super::state::{Found, partial_state};
use crate::filter::Branch;
use crate::formula::Operand;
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
    Floats(Doubles<Sum>),
    Spreads(Doubles<Spread>),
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
            Subject::Floats(at) if shortcut.statistic == Statistic::Spread => {
                Gathered::Spreads(Doubles::new(piece.coded(*at)?.clone(), groups)?)
            }
            // Without groups, DataFusion's own sum of floats is vectorized.
            Subject::Floats(at) => {
                Gathered::Floats(Doubles::new(piece.coded(*at)?.clone(), cells?)?)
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
            Gathered::Spreads(spreads) => spreads.has_nulls(),
        };
        // A group's sum would then be null only if all its rows passed and were null.
        if shortcut.else_zero && has_nulls && shortcut.statistic != Statistic::Count {
            return None;
        }
        let mut tally = Self { gathered, condition: shortcut.bind_condition(cursor), position };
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

    pub(super) fn update_with_block(&mut self, block: usize, cell: u32, mask: Option<&Mask>) {
        if let Gathered::Exact(summaries) = &mut self.gathered {
            summaries.update_with_block(block, cell, mask);
        }
    }

    /// `cells` has each row's, unless there is no grouping.
    pub(super) fn update(
        &mut self,
        cursor: &Cursor,
        rows: &Rows,
        cells: Option<&[u32]>,
        locate: &dyn Fn(&Rows) -> Vec<u32>,
    ) -> Result<()> {
        let Some(condition) = &mut self.condition else {
            self.gathered.update(rows, cells);
            return Ok(());
        };
        let rows = condition.among(rows, cursor)?;
        self.gathered.update(&rows, cells.map(|_| locate(&rows)).as_deref());
        Ok(())
    }

    /// Its cells taken as layers of `width`, and some of those added up. It takes no more rows.
    pub(super) fn rolled_up(&self, layers: &[u16], width: usize) -> Self {
        let gathered = match &self.gathered {
            Gathered::Exact(summaries) => Gathered::Exact(summaries.rolled_up(layers, width)),
            Gathered::Floats(sums) => Gathered::Floats(sums.rolled_up(layers, width)),
            Gathered::Spreads(spreads) => Gathered::Spreads(spreads.rolled_up(layers, width)),
        };
        Self { gathered, condition: None, position: None }
    }

    /// How many values that are not null the cell has.
    pub(super) fn count(&self, cell: u32) -> u64 {
        match &self.gathered {
            Gathered::Exact(summaries) => summaries.count(cell),
            Gathered::Floats(sums) => sums.group(cell).count,
            Gathered::Spreads(spreads) => spreads.group(cell).count,
        }
    }

    pub(super) fn state(
        &self,
        call: &Call,
        shortcut: &Shortcut,
        cells: &[u32],
    ) -> Result<Vec<ArrayRef>> {
        let found = match (&self.gathered, shortcut.statistic) {
            (_, Statistic::Count) => Found::Nothing,
            (Gathered::Exact(summaries), Statistic::Min) => Found::Extremes(summaries.mins(cells)),
            (Gathered::Exact(summaries), Statistic::Max) => Found::Extremes(summaries.maxes(cells)),
            (Gathered::Exact(summaries), _) => Found::ExactSums(
                summaries.sums(cells).ok_or_else(|| internal_datafusion_err!("no sum on codes"))?,
            ),
            (Gathered::Floats(sums), _) => {
                Found::FloatSums(cells.iter().map(|&cell| sums.group(cell).sum).collect())
            }
            (Gathered::Spreads(spreads), _) => {
                let spreads = cells.iter().map(|&cell| spreads.group(cell));
                let (means, squared_errors) =
                    spreads.map(|it| (it.mean(), it.squared_error())).unzip();
                Found::Spreads { means, squared_errors }
            }
        };
        partial_state(call, shortcut, cells.iter().map(|&cell| self.count(cell)).collect(), found)
    }
}

impl Gathered {
    fn update(&mut self, rows: &Rows, cells: Option<&[u32]>) {
        match (self, cells) {
            (Self::Exact(summaries), _) => summaries.update(rows, cells),
            (Self::Floats(sums), _) => sums.update(rows, cells.unwrap_or_default()),
            (Self::Spreads(spreads), Some(cells)) => spreads.update(rows, cells),
            (Self::Spreads(spreads), None) => spreads.update(rows, &vec![0; rows.len()]),
        }
    }
}
