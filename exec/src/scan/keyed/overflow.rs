//! Sums that do not fit their columns. One is an error only if the scan could keep its row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err};
use fulmar_columns::Selection;

use super::deltas::Keys;
use crate::deleted::Deleted;
use crate::filter::{Branch, Filter, Tree};
use crate::merge::sketch_of;
use crate::piece::Piece;
use crate::scan::Run;

/// Some merged rows, each with the positions of its sums that do not fit.
pub(super) type Unfit = BTreeMap<u32, Vec<usize>>;

impl Run {
    /// Hides those rows if the piece's filter excludes them by their other columns, and else fails.
    pub(super) fn hide_unfit(&self, piece: &mut Piece, keys: &Keys, unfit: &Unfit) -> Result<()> {
        let mut tests = BTreeMap::new();
        for (&row, positions) in unfit {
            let test = tests.entry(positions).or_insert_with(|| {
                Branch::bind(&without_tests_of(&piece.filter, positions), piece, self)
            });
            let mut selection = Selection::of_list(vec![row]);
            test.keep(piece, &mut selection, self)?;
            if selection.count() > 0 {
                return self.refuse_total(positions[0], keys, row as usize);
            }
        }
        piece.deleted = Some(Arc::new(Deleted::with(None, unfit.keys().copied(), piece.rows.end)));
        Ok(())
    }

    fn refuse_total(&self, position: usize, keys: &Keys, row: usize) -> Result<()> {
        let mut key = Vec::new();
        for (&position, values) in keys.order.iter().zip(&keys.columns) {
            let name = self.column(position).field.name();
            key.push(match values.is_null(row) {
                true => format!("{name} is null"),
                false => format!("{name} = {}", array_value_to_string(values, row)?),
            });
        }
        let field = &self.column(position).field;
        if sketch_of(self.column(position).merge).is_some() {
            return exec_err!(
                "overflow: the sketch `{}` in `{}` stands for over 2^60 values where {}; delete \
                 that key",
                field.name(),
                self.spec.name,
                key.join(" and ")
            );
        }
        exec_err!(
            "overflow: the sum of `{}` in `{}` does not fit {} where {}; widen the column, insert a \
             row that brings the sum back, or delete that key",
            field.name(),
            self.spec.name,
            field.data_type(),
            key.join(" and ")
        )
    }
}

/// Keeps every row that `filter` could, whatever these columns hold.
fn without_tests_of(filter: &Filter, positions: &[usize]) -> Filter {
    match filter {
        Tree::Join(connective, tests) => {
            Tree::join(*connective, tests.iter().map(|test| without_tests_of(test, positions)))
        }
        test if test.positions().any(|at| positions.contains(&at)) => Filter::EVERYTHING,
        test => test.clone(),
    }
}
