//! What one call comes to in each cell.

use std::iter::repeat;

use arrow::array::ArrayRef;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_columns::{Arithmetic, Numbering, Rows, SharedSlots};

use crate::aggregate::plan::Call;
use crate::aggregate::shortcut::{Statistic, Subject};
use crate::aggregate::state::{Found, partial_state};
use crate::scan::Cursor;

/// Floats are left out: no instruction adds them atomically.
pub(super) fn suits(call: &Call) -> bool {
    call.shortcut.as_ref().is_some_and(|shortcut| !matches!(shortcut.subject, Subject::Floats(_)))
}

/// One numbering of a column of all the pieces.
pub(super) fn number(cursors: &[Cursor], position: usize) -> Option<Numbering> {
    let columns = cursors.iter().map(|cursor| cursor.piece.coded(position).cloned());
    Numbering::new(columns.collect::<Option<_>>()?)
}

/// A call's argument in each of the pieces.
#[derive(Debug)]
pub(super) enum Subjects {
    Rows,
    Counted(Numbering),
    Summed { pieces: Vec<Arithmetic>, needs_counts: bool },
    Least(Numbering),
    Greatest(Numbering),
}

impl Subjects {
    /// `None` if a piece's encodings do not allow it, or a sum might not fit in 64 bits.
    pub(super) fn bind(call: &Call, cursors: &[Cursor]) -> Option<Self> {
        let shortcut = call.shortcut.as_ref()?;
        let summed = |cursor: &Cursor| match &shortcut.subject {
            Subject::Column(position) => Arithmetic::column(cursor.piece.coded(*position)?),
            Subject::Computed(operand) => operand.bind(&cursor.piece),
            Subject::Rows | Subject::Floats(_) => None,
        };
        Some(match (shortcut.statistic, &shortcut.subject) {
            (Statistic::Count, Subject::Rows) => Self::Rows,
            (Statistic::Count, Subject::Column(at)) => Self::Counted(number(cursors, *at)?),
            (Statistic::Min, Subject::Column(at)) => Self::Least(number(cursors, *at)?),
            (Statistic::Max, Subject::Column(at)) => Self::Greatest(number(cursors, *at)?),
            (statistic @ (Statistic::Sum | Statistic::Average), _) => {
                let pieces: Vec<_> = cursors.iter().map(summed).collect::<Option<_>>()?;
                let reach = |(piece, cursor): (&Arithmetic, &Cursor)| {
                    let (min, max) = piece.bounds().clone().into_inner();
                    u128::from(min.unsigned_abs().max(max.unsigned_abs()))
                        * cursor.piece.rows.len() as u128
                };
                let has_nulls = pieces.iter().any(Arithmetic::has_nulls);
                if pieces.iter().zip(cursors).map(reach).sum::<u128>() > i64::MAX as u128
                    || shortcut.else_zero && has_nulls
                {
                    return None;
                }
                let may_be_null = has_nulls || shortcut.condition.is_some() && !shortcut.else_zero;
                Self::Summed {
                    pieces,
                    needs_counts: may_be_null || statistic == Statistic::Average,
                }
            }
            _ => return None,
        })
    }

    pub(super) fn bytes_per_cell(&self) -> usize {
        let slots = 1 + usize::from(matches!(self, Self::Summed { needs_counts: true, .. }));
        slots * SharedSlots::BYTES_PER_CELL
    }
}

#[derive(Debug)]
pub(super) struct Total {
    subjects: Subjects,
    /// A count, a sum in two's complement, or an extreme's rank, which is zero for none.
    slots: SharedSlots,
    /// Of the values in a sum.
    counts: Option<SharedSlots>,
}

impl Total {
    pub(super) fn new(subjects: Subjects, cells: usize) -> Self {
        let needs_counts = matches!(subjects, Subjects::Summed { needs_counts: true, .. });
        let counts = needs_counts.then(|| SharedSlots::new(cells));
        Self { subjects, slots: SharedSlots::new(cells), counts }
    }

    pub(super) fn update(&self, piece: usize, rows: &Rows, cells: &[u32]) {
        let numbers =
            |of: &Numbering| (of.numbers(piece, rows).into_iter(), u64::from(of.has_nulls()));
        match &self.subjects {
            Subjects::Rows => self.slots.add(cells, repeat(1)),
            Subjects::Counted(column) => {
                let (numbers, first) = numbers(column);
                self.slots.add(cells, numbers.map(|number| u64::from(number >= first)));
            }
            Subjects::Summed { pieces, .. } => {
                let (values, valid) = pieces[piece].results(rows);
                self.slots.add(cells, values);
                if let Some(counts) = &self.counts {
                    counts.add(cells, valid.into_iter().map(|valid| u64::from(valid != 0)));
                }
            }
            Subjects::Least(column) => {
                let (numbers, first) = numbers(column);
                self.slots
                    .raise(cells, numbers.map(|number| if number < first { 0 } else { !number }));
            }
            Subjects::Greatest(column) => {
                let (numbers, first) = numbers(column);
                self.slots.raise(cells, numbers.map(|number| number + 1 - first));
            }
        }
    }

    pub(super) fn state(&self, call: &Call, cells: &[u32]) -> Result<Vec<ArrayRef>> {
        let shortcut =
            call.shortcut.as_ref().ok_or_else(|| internal_datafusion_err!("no shortcut"))?;
        let slots = cells.iter().map(|&cell| self.slots.get(cell));
        let extremes = |column: &Numbering, number: &dyn Fn(u64) -> u64| {
            let numbers = slots.clone().map(|rank| if rank == 0 { 0 } else { number(rank) });
            Found::Extremes(column.values(numbers.collect()))
        };
        let found = match &self.subjects {
            Subjects::Rows | Subjects::Counted(_) => Found::Nothing,
            Subjects::Summed { .. } => {
                Found::ExactSums(slots.clone().map(|sum| (sum as i64).into()).collect())
            }
            Subjects::Least(column) => extremes(column, &|rank| !rank),
            Subjects::Greatest(column) => {
                extremes(column, &|rank| rank - 1 + u64::from(column.has_nulls()))
            }
        };
        // Where no counts are kept, it matters only whether they are zero.
        let counts = match (&self.counts, &found) {
            (Some(counts), _) => cells.iter().map(|&cell| counts.get(cell)).collect(),
            (None, Found::ExactSums(_)) => vec![1; cells.len()],
            (None, _) => slots.collect(),
        };
        partial_state(call, shortcut, counts, found)
    }
}
