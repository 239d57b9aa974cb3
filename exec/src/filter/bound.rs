//! One test, in the quickest form that a piece's encodings allow.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use fulmar_columns::{CodeSet, Coded, Grid, Selection, Verdict};
use roaring::RoaringBitmap;

use super::memo::Memo;
use super::{Leaf, Test, Tree};
use crate::formula::Tabulator;
use crate::piece::Piece;
use crate::scan::Run;

/// Costs are in bytes of codes read for a row, and these are about as slow as that many.
const LOOK_UP_COST: f32 = 12.0;
const EVALUATION_COST: f32 = 40.0;

#[derive(Debug)]
pub(super) enum Bound {
    Codes(OnCodes),
    Cells(Grid, CodeSet),
    Indexed(Arc<RoaringBitmap>),
    /// Becomes one of the first two once its tabulator says so.
    Evaluated {
        test: Arc<Test>,
        tabulator: Tabulator,
        memo: Option<Memo>,
    },
}

#[derive(Debug)]
pub(crate) struct OnCodes {
    pub(crate) column: Arc<Coded>,
    pub(crate) set: CodeSet,
    /// Of the column, in the table. `None` if the set came from an expression.
    pub(crate) position: Option<usize>,
}

impl Bound {
    pub(super) fn new(leaf: &Leaf, piece: &Piece, run: &Run) -> Tree<Self> {
        let test = match leaf {
            Leaf::Rows(rows) => return Tree::Leaf(Self::Indexed(rows.clone())),
            Leaf::Test(test) => test.clone(),
        };
        if !run.settings.encoded_filters {
            return Tree::Leaf(Self::Evaluated {
                test,
                tabulator: Tabulator::default(),
                memo: None,
            });
        }
        let coded = test.values.as_ref().and_then(|(at, set)| Some((*at, piece.coded(*at)?, set)));
        let Some((position, column, values)) = coded else {
            let tabulator = Tabulator::new(&test.formula, piece);
            return Tree::Leaf(Self::Evaluated { test, tabulator, memo: Some(Memo::default()) });
        };
        let set = column.codes_of(values);
        match column.judge(&set) {
            Verdict::None => Tree::NOTHING,
            Verdict::All => Tree::EVERYTHING,
            Verdict::Some => {
                let (column, position) = (column.clone(), Some(position));
                Tree::Leaf(Self::Codes(OnCodes { column, set, position }))
            }
        }
    }

    /// Drops the rows, of the `selected` many, for which the test is not true.
    pub(super) fn keep(
        &mut self,
        piece: &Piece,
        selection: &mut Selection,
        selected: usize,
        run: &Run,
    ) -> Result<()> {
        if let Self::Evaluated { test, tabulator, .. } = self
            && let Some((grid, table)) = tabulator.tabulate(&test.formula, selected)
        {
            run.metrics.cells_evaluated.add(grid.cells());
            let set = CodeSet::of_verdicts(as_boolean_array(&table[0])?);
            *self = match grid.as_column().cloned() {
                Some(column) => Self::Codes(OnCodes { column, set, position: None }),
                None => Self::Cells(grid, set),
            };
        }
        match self {
            Self::Codes(test) => test.column.keep(&test.set, selection, run.zone_maps),
            Self::Cells(grid, set) => grid.keep(set, selection),
            Self::Indexed(rows) => selection.keep_in(rows),
            Self::Evaluated { test, tabulator, memo } => {
                memo.take_if(|memo| !memo.pays());
                if let Some((memo, grid)) = memo.as_mut().zip(tabulator.grid()) {
                    let (verdicts, evaluated) =
                        memo.judge(&test.formula, grid, &selection.rows())?;
                    run.metrics.cells_memoised.add(evaluated);
                    selection.keep(&verdicts);
                } else {
                    run.metrics.rows_evaluated.add(selected);
                    let verdicts = test.formula.on_rows(piece, &selection.rows())?;
                    selection.keep(as_boolean_array(&verdicts[0])?);
                }
            }
        }
        Ok(())
    }

    /// Infinite if it can fail.
    pub(super) fn cost(&self) -> f32 {
        match self {
            Self::Codes(test) => test.column.bytes_per_row(),
            Self::Cells(..) | Self::Indexed(_) => LOOK_UP_COST,
            Self::Evaluated { test, .. } if test.values.is_some() => EVALUATION_COST,
            Self::Evaluated { .. } => f32::INFINITY,
        }
    }
}
