//! A filter bound to the columns of one piece.
//!
//! Each branch sees only the rows that those before it left undecided. Branches that cannot fail go
//! first, in the order that has paid best so far. Those that can fail keep their written order, so
//! that none meets a row that its guard excludes.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::common::Result;
use fulmar_columns::{CodeSet, Coded, Grid, Intervals, Selection, Verdict};

use super::{Connective, Filter, Test};
use crate::formula::{Formulas, Tabulator};
use crate::piece::Piece;
use crate::scan::Run;

/// Costs are in bytes of codes read for a row. These are measured equivalents.
const CELL_COST: f32 = 12.0;
const ROW_COST: f32 = 40.0;

#[derive(Debug)]
pub(crate) struct Branch {
    kind: Kind,
    rows_seen: usize,
    rows_kept: usize,
}

#[derive(Debug)]
enum Kind {
    /// With no children, `AND` keeps everything and `OR` nothing.
    Join(Connective, Vec<Branch>),
    Codes(Arc<Coded>, CodeSet),
    Cells(Grid, CodeSet),
    Rows {
        formula: Arc<Formulas>,
        tabulator: Tabulator,
        can_fail: bool,
    },
}

impl Branch {
    pub(crate) fn bind(filter: &Filter, piece: &Piece, run: &Run) -> Self {
        Self::of(match filter {
            Filter::Join(connective, children) => {
                Kind::join(*connective, children.iter().map(|one| Self::bind(one, piece, run)))
            }
            Filter::Test(test) => Kind::test(test, piece, run),
        })
    }

    fn of(kind: Kind) -> Self {
        Self { kind, rows_seen: 0, rows_kept: 0 }
    }

    pub(crate) fn keeps_everything(&self) -> bool {
        matches!(&self.kind, Kind::Join(Connective::And, children) if children.is_empty())
    }

    /// The candidate rows, less those that seeks and zone maps rule out.
    pub(crate) fn narrow(&self, mut candidates: Intervals<usize>, run: &Run) -> Intervals<usize> {
        match &self.kind {
            Kind::Join(Connective::And, children) => {
                // An earlier column of the sort key has fewer stretches, and makes later ones cheap.
                let mut children: Vec<_> = children.iter().collect();
                children.sort_by_key(|child| match &child.kind {
                    Kind::Codes(column, _) => column.stretches().unwrap_or(usize::MAX),
                    _ => usize::MAX,
                });
                children.iter().fold(candidates, |left, child| child.narrow(left, run))
            }
            Kind::Join(Connective::Or, children) => {
                let each = children.iter().map(|child| child.narrow(candidates.clone(), run));
                each.fold(Intervals::EMPTY, |all, one| all.union(&one))
            }
            Kind::Codes(column, set) => {
                if run.zone_maps {
                    candidates = column.skip_blocks(set, &candidates);
                }
                if run.settings.seeks { column.seek(set, &candidates) } else { candidates }
            }
            Kind::Cells(..) | Kind::Rows { .. } => candidates,
        }
    }

    /// Drops the selected rows for which the filter is not true.
    pub(crate) fn keep(
        &mut self,
        piece: &Piece,
        selection: &mut Selection,
        run: &Run,
    ) -> Result<()> {
        let seen = selection.count();
        if seen == 0 {
            return Ok(());
        }
        if let Kind::Rows { formula, tabulator, .. } = &mut self.kind
            && let Some((grid, table)) = tabulator.tabulate(formula, seen)
        {
            run.metrics.cells_evaluated.add(grid.cells());
            let set = CodeSet::of_verdicts(table[0].as_boolean());
            self.kind = match grid.as_column() {
                Some(column) => Kind::Codes(column.clone(), set),
                None => Kind::Cells(grid, set),
            };
        }
        match &mut self.kind {
            Kind::Join(connective, children) => {
                children.sort_by(|a, b| a.rank(*connective).total_cmp(&b.rank(*connective)));
                keep_joined(*connective, children, piece, selection, run)?;
            }
            Kind::Codes(column, set) => column.keep(set, selection, run.zone_maps),
            Kind::Cells(grid, set) => grid.keep(set, selection),
            Kind::Rows { formula, .. } => {
                run.metrics.rows_evaluated.add(seen);
                let verdicts = formula.on_rows(piece, &selection.rows())?;
                selection.keep(datafusion::common::cast::as_boolean_array(&verdicts[0])?);
            }
        }
        self.rows_seen += seen;
        self.rows_kept += selection.count();
        Ok(())
    }

    /// The cost of each row that it settles. Infinite, and so left in order, if it can fail.
    fn rank(&self, among: Connective) -> f32 {
        let kept = (self.rows_kept + 1) as f32 / (self.rows_seen + 2) as f32;
        let settled = if among == Connective::And { 1.0 - kept } else { kept };
        self.cost() / settled.max(f32::EPSILON)
    }

    fn cost(&self) -> f32 {
        match &self.kind {
            Kind::Join(_, children) => children.iter().map(Self::cost).sum(),
            Kind::Codes(column, _) => column.bytes_per_row(),
            Kind::Cells(..) => CELL_COST,
            Kind::Rows { can_fail: false, .. } => ROW_COST,
            Kind::Rows { can_fail: true, .. } => f32::INFINITY,
        }
    }
}

fn keep_joined(
    connective: Connective,
    children: &mut [Branch],
    piece: &Piece,
    selection: &mut Selection,
    run: &Run,
) -> Result<()> {
    if connective == Connective::And {
        return children.iter_mut().try_for_each(|child| child.keep(piece, selection, run));
    }
    let mut undecided = selection.clone();
    for child in children {
        let mut kept = undecided.clone();
        child.keep(piece, &mut kept, run)?;
        undecided.remove(&kept);
    }
    selection.remove(&undecided);
    Ok(())
}

impl Kind {
    const EVERYTHING: Self = Self::Join(Connective::And, Vec::new());
    const NOTHING: Self = Self::Join(Connective::Or, Vec::new());

    fn join(connective: Connective, children: impl Iterator<Item = Branch>) -> Self {
        let mut joined = Vec::new();
        for child in children {
            match child.kind {
                Self::Join(same, inner) if same == connective => joined.extend(inner),
                // The other connective's empty form settles this one.
                Self::Join(other, inner) if inner.is_empty() => return Self::Join(other, inner),
                kind => joined.push(Branch::of(kind)),
            }
        }
        match <[Branch; 1]>::try_from(joined) {
            Ok([only]) => only.kind,
            Err(joined) => Self::Join(connective, joined),
        }
    }

    fn test(test: &Test, piece: &Piece, run: &Run) -> Self {
        let formula = test.formula.clone();
        let can_fail = test.values.is_none();
        if !run.settings.encoded_filters {
            return Self::Rows { formula, tabulator: Tabulator::default(), can_fail };
        }
        let coded = test.values.as_ref().and_then(|(at, set)| Some((piece.coded(*at)?, set)));
        let Some((column, values)) = coded else {
            return Self::Rows { tabulator: Tabulator::new(&formula, piece), formula, can_fail };
        };
        let set = column.codes_of(values);
        match column.judge(&set) {
            Verdict::None => Self::NOTHING,
            Verdict::Some => Self::Codes(column.clone(), set),
            Verdict::All => Self::EVERYTHING,
        }
    }
}
