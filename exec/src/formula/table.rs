//! Decides when to evaluate expressions for every cell of their grid instead of for every row.

use arrow::array::ArrayRef;
use fulmar_columns::Grid;

use super::Formulas;
use crate::piece::Piece;

/// The largest table, which is as large as the largest dictionary.
const CELLS_MAX: usize = 1 << 20;

/// Evaluating goes row by row until that has cost as much as the whole table would. So it never
/// costs more than twice the better of the two, however few or many rows get this far.
#[derive(Debug, Default)]
pub(crate) struct Tabulator {
    /// `None` once the table has been made, or if there is no grid.
    grid: Option<Grid>,
    rows_asked: usize,
    failed: bool,
}

impl Tabulator {
    pub(crate) fn new(formulas: &Formulas, piece: &Piece) -> Self {
        let grid = (!formulas.is_trivial()).then(|| formulas.grid(piece, |_| None, u32::MAX));
        Self { grid: grid.flatten(), ..Self::default() }
    }

    pub(crate) fn grid(&self) -> Option<&Grid> {
        self.grid.as_ref()
    }

    /// Notes that `rows` more are about to be evaluated. Gives the table, once, when it pays.
    pub(crate) fn tabulate(
        &mut self,
        formulas: &Formulas,
        rows: usize,
    ) -> Option<(Grid, Vec<ArrayRef>)> {
        self.rows_asked += rows;
        let pays = |grid: &&Grid| !self.failed && grid.cells() <= self.rows_asked.min(CELLS_MAX);
        let grid = self.grid.as_ref().filter(pays)?;
        let table = formulas.on_cells(grid, &Vec::from_iter(0..grid.cells() as u32)).ok();
        // A cell that fails may hold no row that is asked about, so only the rows can tell.
        self.failed = table.is_none();
        table.and_then(|table| Some((self.grid.take()?, table)))
    }
}
