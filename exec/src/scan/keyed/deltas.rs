//! Brings deltas of several segments together, and merges them.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use fulmar_catalog::Merge;
use fulmar_columns::{Rows, compact, gather};

use super::overflow::Unfit;
use crate::filter::Filter;
use crate::merge::{Groups, reduce};
use crate::piece::Piece;
use crate::scan::{Cursor, Run, WINDOW_ROWS};

/// Some live rows of one segment, and at least one. A slice of these is in log order.
pub(super) struct Deltas {
    pub(super) piece: Piece,
    pub(super) rows: Rows,
}

/// Keys in ascending order, without repeats.
pub(super) struct Keys<'a> {
    /// Where their columns stand in the table.
    pub(super) order: &'a [usize],
    pub(super) columns: Vec<ArrayRef>,
}

impl Deltas {
    /// The live rows of a piece that its filter keeps, if there are any.
    pub(super) fn of(run: &Arc<Run>, piece: Piece) -> Result<Option<Self>> {
        if piece.filter.constant() == Some(true) && piece.mask_of(&piece.rows).is_none() {
            let rows = Rows::Range(piece.rows.clone());
            return Ok((!rows.is_empty()).then_some(Self { piece, rows }));
        }
        let (mut cursor, mut listed) = (Cursor::new(run.clone(), piece), Vec::new());
        while let Some(rows) = cursor.next_rows(WINDOW_ROWS)? {
            rows.for_each(&mut |row| listed.push(row as u32));
        }
        Ok((!listed.is_empty()).then(|| Self { piece: cursor.piece, rows: Rows::Listed(listed) }))
    }

    /// A copy of some columns of its rows, which lets go of the piece's other rows.
    pub(super) fn detached(self, positions: &[usize]) -> Self {
        let arrays = positions.iter().map(|&at| compact(self.piece.take(at, &self.rows))).collect();
        let piece = Piece::plain(positions, arrays, self.rows.len(), Arc::new(Filter::EVERYTHING));
        Self { piece, rows: Rows::Range(0..self.rows.len()) }
    }

    pub(super) fn count(all: &[Self]) -> usize {
        all.iter().map(|deltas| deltas.rows.len()).sum()
    }

    /// A column of one of its rows.
    fn one(&self, position: usize, index: usize) -> ArrayRef {
        self.piece.take(position, &self.rows.slice(index..index + 1))
    }
}

impl<'a> Keys<'a> {
    /// The key of the first row.
    pub(super) fn first_of(deltas: &Deltas, order: &'a [usize]) -> Self {
        Self { order, columns: order.iter().map(|&position| deltas.one(position, 0)).collect() }
    }
}

impl Run {
    /// One column of all the deltas.
    pub(super) fn gather(&self, all: &[Deltas], position: usize) -> Result<ArrayRef> {
        let parts = all.iter().map(|deltas| (deltas.piece.column(position).as_ref(), &deltas.rows));
        Ok(gather(parts, self.column(position).field.data_type())?)
    }

    pub(super) fn gather_each(&self, all: &[Deltas], positions: &[usize]) -> Result<Vec<ArrayRef>> {
        positions.iter().map(|&position| self.gather(all, position)).collect()
    }

    /// The keys of the deltas, and which of them each has.
    pub(super) fn group<'a>(
        &self,
        all: &[Deltas],
        order: &'a [usize],
    ) -> Result<(Keys<'a>, Groups)> {
        let columns = self.gather_each(all, order)?;
        let groups = Groups::of(&columns)?;
        let firsts = UInt32Array::from(groups.firsts());
        let columns = columns.iter().map(|column| take(column, &firsts, None));
        Ok((Keys { order, columns: columns.collect::<Result<_, _>>()? }, groups))
    }

    /// One row for each key, with the columns that the scan and `filter` need.
    pub(super) fn merge(
        &self,
        all: &[Deltas],
        keys: &Keys,
        groups: &Groups,
        filter: Arc<Filter>,
    ) -> Result<Piece> {
        self.metrics.deltas_merged.add(groups.of_rows().len());
        let mut unfit = Unfit::new();
        let merged = |&position: &usize| -> Result<ArrayRef> {
            if let Some(level) = keys.order.iter().position(|&key| key == position) {
                return Ok(keys.columns[level].clone());
            }
            let reduced = match (self.column(position).merge, all, groups.count()) {
                (Merge::First, [first, ..], 1) => return Ok(first.one(position, 0)),
                (Merge::Last, [.., last], 1) => return Ok(last.one(position, last.rows.len() - 1)),
                (merge, ..) => reduce(merge, &self.gather(all, position)?, groups)?,
            };
            reduced.unfit.iter().for_each(|&row| unfit.entry(row).or_default().push(position));
            Ok(reduced.values)
        };
        let positions = self.positions(&filter);
        let arrays = positions.iter().map(merged).collect::<Result<_>>()?;
        let mut piece = Piece::plain(&positions, arrays, groups.count(), filter);
        if !unfit.is_empty() {
            self.hide_unfit(&mut piece, keys, &unfit)?;
        }
        Ok(piece)
    }
}
