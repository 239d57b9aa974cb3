//! Decides when to evaluate expressions for every cell of their grid instead of for every row.

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use fulmar_columns::Grid;
use fulmar_functions::Checked;

use super::Formulas;
use crate::filter::literal;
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
    /// Set if only the cells that rows fall in may be evaluated.
    forbidden: bool,
}

impl Tabulator {
    pub(crate) fn new(formulas: &Formulas, piece: &Piece) -> Self {
        let grid = (!formulas.is_trivial()).then(|| formulas.grid(piece, |_| None, u32::MAX));
        Self { grid: grid.flatten(), rows_asked: 0, forbidden: formulas.may_take_size }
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
        let pays = |grid: &&Grid| !self.forbidden && grid.cells() <= self.rows_asked.min(CELLS_MAX);
        let grid = self.grid.as_ref().filter(pays)?;
        let table = formulas.on_cells(grid, &Vec::from_iter(0..grid.cells() as u32)).ok();
        // A cell that fails may hold no row that is asked about, so only the rows can tell.
        self.forbidden = table.is_none();
        table.and_then(|table| Some((self.grid.take()?, table)))
    }
}

/// Whether a function is given a number from the rows. It could be a size, as in `repeat(s, n)`, and
/// one that a guard excludes could then take any time and memory.
pub(super) fn may_take_size(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_number = |argument: &PhysicalExprRef| {
        literal(argument).is_none() && argument.data_type(schema).is_ok_and(|of| of.is_integer())
    };
    let takes_one = |node: &PhysicalExprRef| {
        let call = node.downcast_ref::<ScalarFunctionExpr>();
        let call = call.filter(|call| call.fun().inner().downcast_ref::<Checked>().is_none());
        Ok(call.is_some_and(|call| call.args().iter().any(is_number)))
    };
    expr.exists(takes_one).unwrap_or(true)
}
