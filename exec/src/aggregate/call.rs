//! Feeds one of DataFusion's accumulators from a piece.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use fulmar_columns::{Grid, Rows};

use super::plan::Call;
use crate::formula::{Formulas, Tabulator};
use crate::piece::Piece;
use crate::scan::Cursor;

pub(super) struct Accumulating<'a> {
    arguments: Values<'a>,
    filter: Option<Values<'a>>,
    accumulator: Accumulators,
}

enum Accumulators {
    One(Box<dyn Accumulator>),
    Grouped(Box<dyn GroupsAccumulator>),
}

impl<'a> Accumulating<'a> {
    pub(super) fn new(call: &'a Call, grouped: bool, piece: &Piece) -> Result<Self> {
        Ok(Self {
            arguments: Values::new(&call.arguments, piece),
            filter: call.filter.as_ref().map(|filter| Values::new(filter, piece)),
            accumulator: match grouped {
                true => Accumulators::Grouped(call.function.create_groups_accumulator()?),
                false => Accumulators::One(call.function.create_accumulator()?),
            },
        })
    }

    /// `groups` has each row's group, unless there is no grouping.
    pub(super) fn update(
        &mut self,
        cursor: &Cursor,
        rows: &Rows,
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        // An argument is not evaluated for the rows that its filter drops.
        let (kept_rows, kept_groups);
        let (rows, groups) = match &mut self.filter {
            None => (rows, groups),
            Some(filter) => {
                let verdicts = filter.on(cursor, rows)?;
                let truths = fulmar_columns::truths(as_boolean_array(&verdicts[0])?);
                kept_rows = rows.pick(truths.set_indices());
                kept_groups =
                    Vec::from_iter(truths.set_indices().map_while(|at| groups.get(at).copied()));
                (&kept_rows, &kept_groups[..])
            }
        };
        let arguments = self.arguments.on(cursor, rows)?;
        match &mut self.accumulator {
            Accumulators::One(one) => one.update_batch(&arguments),
            Accumulators::Grouped(all) => all.update_batch(&arguments, groups, None, group_count),
        }
    }

    /// The partial states of these groups.
    pub(super) fn state(self, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        match self.accumulator {
            Accumulators::One(mut one) => one.state()?.iter().map(|part| part.to_array()).collect(),
            Accumulators::Grouped(mut all) => pick(&all.state(EmitTo::All)?, groups.to_vec()),
        }
    }
}

/// Gives expressions' values for rows, from a table of them once that pays.
struct Values<'a> {
    formulas: &'a Formulas,
    tabulator: Tabulator,
    table: Option<(Grid, Vec<ArrayRef>)>,
}

impl<'a> Values<'a> {
    fn new(formulas: &'a Formulas, piece: &Piece) -> Self {
        Self { formulas, tabulator: Tabulator::new(formulas, piece), table: None }
    }

    fn on(&mut self, cursor: &Cursor, rows: &Rows) -> Result<Vec<ArrayRef>> {
        if let Some((grid, table)) = self.tabulator.tabulate(self.formulas, rows.len()) {
            cursor.run.metrics.cells_evaluated.add(grid.cells());
            self.table = Some((grid, table));
        }
        match &self.table {
            Some((grid, table)) => pick(table, grid.locate(rows)),
            None => self.formulas.on_rows(&cursor.piece, rows),
        }
    }
}

fn pick(arrays: &[ArrayRef], positions: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let positions = UInt32Array::from(positions);
    arrays.iter().map(|array| Ok(take(array, &positions, None)?)).collect()
}
