//! Rows whose columns are in memory, ready to scan.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use fulmar_catalog::FileId;
use fulmar_columns::{Coded, Column, Mask, Rows, Selection};
use roaring::RoaringBitmap;

use crate::deleted::Deleted;
use crate::filter::{Connective, Filter};

/// Part of a memtable, of a cached file, or of a file that is being streamed.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// By position in the table. Only those that the scan uses are here.
    columns: Vec<Option<Arc<Column>>>,
    /// The rows to scan. The columns may hold more.
    pub(crate) rows: Range<usize>,
    /// Those of them that indexes allow.
    pub(crate) allowed: Option<Arc<RoaringBitmap>>,
    /// `None` if no row of its columns is.
    pub(crate) deleted: Option<Arc<Deleted>>,
    /// What is left to test of the others.
    pub(crate) filter: Arc<Filter>,
    /// The file and its row where cached columns start.
    pub(crate) origin: Option<(FileId, u64)>,
    /// Where the column of addresses stands, if it is to be made, and the first row's.
    pub(crate) addresses: Option<(usize, u64)>,
}

impl Piece {
    /// `positions` ascend, and say where each of `columns` stands in the table.
    pub(crate) fn new(
        positions: &[usize],
        columns: impl IntoIterator<Item = Arc<Column>>,
        rows: Range<usize>,
        filter: Arc<Filter>,
    ) -> Self {
        let mut placed = vec![None; positions.last().map_or(0, |last| last + 1)];
        for (&position, column) in positions.iter().zip(columns) {
            placed[position] = Some(column);
        }
        let (allowed, deleted, origin, addresses) = Default::default();
        Self { columns: placed, rows, allowed, deleted, filter, origin, addresses }
    }

    /// All of some arrays, of this many rows.
    pub(crate) fn plain(
        positions: &[usize],
        arrays: Vec<ArrayRef>,
        rows: usize,
        filter: Arc<Filter>,
    ) -> Self {
        let columns = arrays.into_iter().map(|array| Arc::new(Column::Plain(array)));
        Self::new(positions, columns, 0..rows, filter)
    }

    /// The same rows of some of its columns, for a scan with this filter.
    pub(crate) fn with_only(&self, positions: &[usize], filter: Arc<Filter>) -> Self {
        let columns = positions.iter().map(|&position| self.column(position).clone());
        Self::new(positions, columns, self.rows.clone(), filter)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.columns.iter().flatten().map(|column| column.memory_bytes()).sum()
    }

    /// Leaves out the rows that `filter` does not keep, too.
    pub(crate) fn restrict(&mut self, filter: &Filter) {
        let both = [Filter::clone(&self.filter), filter.clone()];
        self.filter = Arc::new(Filter::join(Connective::And, both));
    }

    pub(crate) fn column(&self, position: usize) -> &Arc<Column> {
        self.columns[position].as_ref().expect("a scan reads every column that it uses")
    }

    pub(crate) fn coded(&self, position: usize) -> Option<&Arc<Coded>> {
        self.columns.get(position)?.as_ref()?.coded()
    }

    pub(crate) fn take(&self, position: usize, rows: &Rows) -> ArrayRef {
        let Some((_, first)) = self.addresses.filter(|&(at, _)| at == position) else {
            return self.column(position).take(rows);
        };
        let mut addresses = Vec::with_capacity(rows.len());
        rows.for_each(&mut |row| addresses.push(first + row as u64));
        Arc::new(UInt64Array::from(addresses))
    }

    pub(crate) fn mask(&self) -> Option<&Mask> {
        self.deleted.as_ref().map(|deleted| &deleted.mask)
    }

    /// How many rows of a range are not deleted.
    pub(crate) fn count_live(&self, rows: Range<usize>) -> usize {
        rows.len() - self.mask().map_or(0, |mask| mask.deleted_in(rows))
    }

    /// Its mask, if any row of the range is deleted.
    pub(crate) fn mask_of(&self, rows: &Range<usize>) -> Option<&Mask> {
        self.mask().filter(|mask| mask.deleted_in(rows.clone()) > 0)
    }

    pub(crate) fn drop_deleted(&self, selection: &mut Selection) {
        if let Some(mask) = self.mask() {
            mask.apply(selection);
        }
    }
}
