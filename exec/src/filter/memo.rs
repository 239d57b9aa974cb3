//! Remembers a test's verdict for each combination of codes that rows have shown it.
//!
//! This serves where a table of every combination would be too large, or fails on one that no row
//! has: a city and a postcode have millions of combinations, of which a few thousand occur.

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use foldhash::HashMap;
use fulmar_columns::{Grid, Rows, truths};

use crate::formula::Formulas;

/// Its hit rate is judged once it has evaluated this many cells.
const TRIAL_CELLS: usize = 512;

/// A look-up costs about a quarter as much as a cheap evaluation.
const ROWS_PER_CELL_MIN: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Memo {
    /// An index into `verdicts` for each cell.
    known: HashMap<u32, u32>,
    verdicts: Vec<bool>,
    rows_asked: usize,
}

impl Memo {
    pub(super) fn pays(&self) -> bool {
        self.verdicts.len() < TRIAL_CELLS
            || self.verdicts.len() * ROWS_PER_CELL_MIN <= self.rows_asked
    }

    /// Each row's verdict, and how many cells had to be evaluated.
    pub(super) fn judge(
        &mut self,
        test: &Formulas,
        grid: &Grid,
        rows: &Rows,
    ) -> Result<(BooleanArray, usize)> {
        let (mut slots, mut fresh) = (grid.locate(rows), Vec::new());
        for slot in &mut slots {
            *slot = *self.known.entry(*slot).or_insert_with_key(|&cell| {
                fresh.push(cell);
                (self.verdicts.len() + fresh.len() - 1) as u32
            });
        }
        if !fresh.is_empty() {
            self.verdicts.extend(&truths(as_boolean_array(&test.on_cells(grid, &fresh)?[0])?));
        }
        self.rows_asked += slots.len();
        let verdict = |at: usize| self.verdicts[slots[at] as usize];
        Ok((BooleanBuffer::collect_bool(slots.len(), verdict).into(), fresh.len()))
    }
}
