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
            if *group == Self::UNSEEN {
                *group = count as u32;
                count += 1;
            }
            *group as usize
        }));
        self.count = count;
    }
}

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

    pub(super) fn update(&mut self, cursor: &Cursor, rows: &Rows, groups: &Groups) -> Result<()> {
        let Some(filter) = &mut self.filter else {
            let arguments = self.arguments.on(cursor, rows)?;
            return match &mut self.accumulator {
                Accumulators::One(one) => one.update_batch(&arguments),
                Accumulators::Grouped(all) => {
                    all.update_batch(&arguments, &groups.of_rows, None, groups.count)
                }
            };
        };
        // An argument is not evaluated for the rows that its filter drops.
        let kept = truths(as_boolean_array(&filter.on(cursor, rows)?[0])?);
        let arguments = self.arguments.on(cursor, &rows.pick(kept.set_indices()))?;
        match &mut self.accumulator {
            Accumulators::One(one) => one.update_batch(&arguments),
            Accumulators::Grouped(all) => {
                let kept = BooleanArray::from(kept);
                let spread = arguments.iter().map(|argument| scatter(&kept, argument));
                all.update_batch(
                    &spread.collect::<Result<Vec<_>>>()?,
                    &groups.of_rows,
                    Some(&kept),
                    groups.count,
                )
            }
        }
    }

    /// The partial states of the groups of these cells.
    pub(super) fn state(self, groups: &Groups, cells: &[u32]) -> Result<Vec<ArrayRef>> {
        match self.accumulator {
            Accumulators::One(mut one) => one.state()?.iter().map(|part| part.to_array()).collect(),
            Accumulators::Grouped(mut all) => {
                let groups = cells.iter().map(|&cell| groups.of_cells[cell as usize]);
                pick(&all.state(EmitTo::All)?, groups.collect())
            }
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
