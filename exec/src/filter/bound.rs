//! One test, in the quickest form that a piece's encodings allow.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use fulmar_columns::{Arithmetic, CodeSet, Coded, Grid, Selection, Verdict};
use roaring::RoaringBitmap;

use super::memo::Memo;
use super::sieve::Sieve;
use super::{Leaf, Test, Tree};
use crate::formula::Tabulator;
use crate::piece::Piece;
use crate::scan::Run;

/// Costs are in bytes of codes read for a row, and these are about as slow as that many.
const LOOK_UP_COST: f32 = 12.0;
const EVALUATION_COST: f32 = 40.0;

/// With no more cells than this, a table of verdicts beats even plain arithmetic.
const SMALL_TABLE_CELLS: usize = 1 << 16;

#[derive(Debug)]
pub(super) enum Bound {
    Codes(OnCodes),
    Cells(Grid, CodeSet),
    Computed(Box<Arithmetic>, CodeSet),
    Indexed(Arc<RoaringBitmap>),
    /// Becomes one of the first two once its tabulator says so.
    Evaluated {
        test: Arc<Test>,
        tabulator: Tabulator,
        memo: Option<Memo>,
        sieve: Option<Sieve>,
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
                sieve: None,
            });
        }
        let coded = test.values.as_ref().and_then(|(at, set)| Some((*at, piece.coded(*at)?, set)));
        let Some((position, column, values)) = coded else {
            let tabulator = Tabulator::new(&test.formula, piece);
            if tabulator.grid().is_none_or(|grid| grid.cells() > SMALL_TABLE_CELLS)
                && let Some((arithmetic, set)) =
                    test.comparison.as_ref().and_then(|it| it.bind(piece))
            {
                return Tree::Leaf(Self::Computed(Box::new(arithmetic), set));
            }
            let (memo, sieve) = (Some(Memo::default()), Some(Sieve::default()));
            return Tree::Leaf(Self::Evaluated { test, tabulator, memo, sieve });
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

    /// Evaluates it for every combination of codes, if with so many more rows to come that pays.
    pub(super) fn tabulate(&mut self, rows: usize, run: &Run) -> Result<()> {
        if let Self::Evaluated { test, tabulator, .. } = self
            && let Some((grid, table)) = tabulator.tabulate(&test.formula, rows)
        {
            run.metrics.cells_evaluated.add(grid.cells());
            let set = CodeSet::of_verdicts(as_boolean_array(&table[0])?);
            *self = match grid.as_column().cloned() {
                Some(column) => Self::Codes(OnCodes { column, set, position: None }),
                None => Self::Cells(grid, set),
            };
        }
        Ok(())
    }

    /// Drops the rows, of the `selected` many, for which the test is not true.
    pub(super) fn keep(
        &mut self,
        piece: &Piece,
        selection: &mut Selection,
        mut selected: usize,
        run: &Run,
    ) -> Result<()> {
        self.tabulate(selected, run)?;
        match self {
            Self::Codes(test) => test.column.keep(&test.set, selection, run.zone_maps),
            Self::Cells(grid, set) => grid.keep(set, selection),
            Self::Indexed(rows) => selection.keep_in(rows),
            Self::Computed(arithmetic, set) => {
                run.metrics.rows_computed.add(selected);
                arithmetic.keep(set, selection);
            }
            Self::Evaluated { test, tabulator, memo, sieve } => {
                if let Some((sieve, needle)) = sieve.as_mut().zip(test.needle.as_ref()) {
                    let dropped = sieve.sift(needle, piece, selection, selected);
                    run.metrics.rows_skipped_by_substrings.add(dropped);
                    selected -= dropped;
                    if selected == 0 {
                        return Ok(());
                    }
                }
                memo.take_if(|memo| !memo.pays());
                if let Some((memo, grid)) = memo.as_mut().zip(tabulator.grid()) {
                    let (verdicts, evaluated) =
                        memo.judge(&test.formula, grid, &selection.rows())?;
                    run.metrics.cells_memoised.add(evaluated);
                    selection.keep(&verdicts);
                } else {
                    run.metrics.rows_evaluated.add(selected);
                    selection.keep(&test.on_rows(piece, &selection.rows())?);
                }
            }
        }
        Ok(())
    }

    /// Infinite if it can fail.
    pub(super) fn cost(&self) -> f32 {
        match self {
            Self::Codes(test) => test.column.bytes_per_row(),
            Self::Cells(..) | Self::Computed(..) | Self::Indexed(_) => LOOK_UP_COST,
            Self::Evaluated { test, .. } if test.values.is_some() => EVALUATION_COST,
            Self::Evaluated { .. } => f32::INFINITY,
        }
    }
}
