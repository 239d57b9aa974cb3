//! Feeds one of DataFusion's accumulators from a piece.

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr_common::utils::scatter;
use fulmar_columns::{Grid, Rows, truths};

use super::plan::Call;
use crate::formula::{Formulas, Tabulator};
use crate::piece::Piece;
use crate::scan::Cursor;

/// Numbers cells as rows first fall in them. DataFusion's accumulators take it that every group
/// they are told of has had a row.
pub(super) struct Groups {
    of_cells: Vec<u32>,
    /// For the rows that were last assigned.
    of_rows: Vec<usize>,
    count: usize,
}

impl Groups {
    const UNSEEN: u32 = u32::MAX;

    pub(super) fn new(cells: usize) -> Self {
        Self { of_cells: vec![Self::UNSEEN; cells], of_rows: Vec::new(), count: 0 }
    }

    pub(super) fn assign(&mut self, cells: &[u32]) {
        let (of_cells, mut count) = (&mut self.of_cells[..], self.count);
        self.of_rows.clear();
        self.of_rows.extend(cells.iter().map(|&cell| {
            let group = &mut of_cells[cell as usize];
            // Without a branch, which among many small groups could not be predicted.
            *group = (*group).min(count as u32);
            count += usize::from(*group == count as u32);
            *group as usize
        }));
        self.count = count;
    }

    /// Gives an accumulator the rows that were last assigned.
    pub(super) fn update(
        &self,
        accumulator: &mut dyn GroupsAccumulator,
        arguments: &[ArrayRef],
        kept: Option<&BooleanArray>,
    ) -> Result<()> {
        accumulator.update_batch(arguments, &self.of_rows, kept, self.count)
    }

    /// The cell of each group.
    pub(super) fn cells(&self) -> Vec<u32> {
        let mut cells = vec![0; self.count + 1];
        for (group, cell) in self.of_cells.iter().zip(0..) {
            cells[self.count.min(*group as usize)] = cell;
        }
        cells.truncate(self.count);
        cells
    }

    /// The groups of cells that have had a row.
    fn of_cells(&self, cells: impl Iterator<Item = u32>) -> Vec<u32> {
        cells.map(|cell| self.of_cells[cell as usize]).collect()
    }
}

/// A call's arguments and its filter, for the rows of one piece.
pub(super) struct Inputs<'a> {
    arguments: Vec<Values<'a>>,
    filter: Option<Values<'a>>,
}

impl<'a> Inputs<'a> {
    pub(super) fn new(call: &'a Call, piece: &Piece) -> Self {
        let values = |formulas| Values::new(formulas, piece);
        Self {
            arguments: call.arguments.iter().map(values).collect(),
            filter: call.filter.as_ref().map(values),
        }
    }

    /// An argument is not evaluated for the rows that the filter drops.
    fn on_kept(
        &mut self,
        cursor: &Cursor,
        rows: &Rows,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let kept = match &mut self.filter {
            Some(filter) => Some(truths(as_boolean_array(&filter.on(cursor, rows)?)?)),
            None => None,
        };
        let picked = kept.as_ref().map(|kept| rows.pick(kept.set_indices()));
        let rows = picked.as_ref().unwrap_or(rows);
        let arguments = self.arguments.iter_mut().map(|argument| argument.on(cursor, rows));
        Ok((arguments.collect::<Result<_>>()?, kept.map(BooleanArray::from)))
    }

    /// The arguments, with nulls for the rows that the filter drops, and which it keeps.
    pub(super) fn on(
        &mut self,
        cursor: &Cursor,
        rows: &Rows,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let (arguments, kept) = self.on_kept(cursor, rows)?;
        let Some(kept) = kept else { return Ok((arguments, None)) };
        let spread = arguments.iter().map(|argument| scatter(&kept, argument));
        Ok((spread.collect::<Result<_>>()?, Some(kept)))
    }
}

pub(super) struct Accumulating<'a> {
    inputs: Inputs<'a>,
    accumulator: Accumulators,
}

enum Accumulators {
    One(Box<dyn Accumulator>),
    Grouped(Box<dyn GroupsAccumulator>),
}

impl<'a> Accumulating<'a> {
    pub(super) fn new(call: &'a Call, grouped: bool, piece: &Piece) -> Result<Self> {
        Ok(Self {
            inputs: Inputs::new(call, piece),
            accumulator: match grouped {
                true => Accumulators::Grouped(call.function.create_groups_accumulator()?),
                false => Accumulators::One(call.function.create_accumulator()?),
            },
        })
    }

    pub(super) fn update(&mut self, cursor: &Cursor, rows: &Rows, groups: &Groups) -> Result<()> {
        match &mut self.accumulator {
            Accumulators::One(one) => one.update_batch(&self.inputs.on_kept(cursor, rows)?.0),
            Accumulators::Grouped(all) => {
                let (arguments, kept) = self.inputs.on(cursor, rows)?;
                groups.update(all.as_mut(), &arguments, kept.as_ref())
            }
        }
    }

    /// The partial states of the groups of these cells.
    pub(super) fn state(self, groups: &Groups, cells: &[u32]) -> Result<Vec<ArrayRef>> {
        match self.accumulator {
            Accumulators::One(mut one) => one.state()?.iter().map(|part| part.to_array()).collect(),
            Accumulators::Grouped(mut all) => {
                pick(&all.state(EmitTo::All)?, groups.of_cells(cells.iter().copied()))
            }
        }
    }
}

/// Gives an expression's values for rows, from a table of them once that pays.
struct Values<'a> {
    formulas: &'a Formulas,
    tabulator: Tabulator,
    table: Option<(Grid, Vec<ArrayRef>)>,
}

impl<'a> Values<'a> {
    fn new(formulas: &'a Formulas, piece: &Piece) -> Self {
        Self { formulas, tabulator: Tabulator::new(formulas, piece), table: None }
    }

    fn on(&mut self, cursor: &Cursor, rows: &Rows) -> Result<ArrayRef> {
        if let Some((grid, table)) = self.tabulator.tabulate(self.formulas, rows.len()) {
            cursor.run.metrics.cells_evaluated.add(grid.cells());
            self.table = Some((grid, table));
        }
        let mut values = match &self.table {
            Some((grid, table)) => pick(table, grid.locate(rows))?,
            None => self.formulas.on_rows(&cursor.piece, rows)?,
        };
        Ok(values.swap_remove(0))
    }
}

fn pick(arrays: &[ArrayRef], positions: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let positions = UInt32Array::from(positions);
    arrays.iter().map(|array| Ok(take(array, &positions, None)?)).collect()
}
