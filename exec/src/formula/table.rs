//! Decides when to evaluate expressions for every cell of their grid instead of for every row.

use arrow::array::ArrayRef;
use fulmar_columns::Grid;

use super::Formulas;
use crate::piece::Piece;

/// The largest table, which is as large as the largest dictionary.
const CELLS_MAX: u32 = 1 << 20;

/// Evaluating goes row by row until that has cost as much as the whole table would. So it never
/// costs more than twice the better of the two, however few or many rows get this far.
#[derive(Debug, Default)]
pub(crate) struct Tabulator {
    /// `None` once the table has been made, or if it cannot be.
    grid: Option<Grid>,
    rows_asked: usize,
}

impl Tabulator {
    pub(crate) fn new(formulas: &Formulas, piece: &Piece) -> Self {
        let grid = (!formulas.is_trivial()).then(|| formulas.grid(piece, |_| None, CELLS_MAX));
        Self { grid: grid.flatten(), rows_asked: 0 }
    }

    /// Notes that `rows` more are about to be evaluated. Gives the table, once, when it pays.
    pub(crate) fn tabulate(
        &mut self,
        formulas: &Formulas,
        rows: usize,
    ) -> Option<(Grid, Vec<ArrayRef>)> {
        self.rows_asked += rows;
        let grid = self.grid.take_if(|grid| grid.cells() <= self.rows_asked)?;
        let cells: Vec<_> = (0..grid.cells() as u32).collect();
        // A cell that fails may hold no row that is asked about, so only the rows can tell.
        let table = formulas.on_cells(&grid, &cells).ok()?;
        Some((grid, table))
    }
}
