//! Rows whose columns are in memory, ready to scan.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use fulmar_catalog::FileId;
use fulmar_columns::{Coded, Column, Rows};
use roaring::RoaringBitmap;

use crate::filter::Filter;

/// Part of a memtable, of a cached file, or of a file that is being streamed.
#[derive(Debug)]
pub(crate) struct Piece {
    /// By position in the table. Only those that the scan uses are here.
    columns: Vec<Option<Arc<Column>>>,
    /// The rows to scan. The columns may hold more.
    pub(crate) rows: Range<usize>,
    /// Those of them that indexes allow.
    pub(crate) allowed: Option<Arc<RoaringBitmap>>,
    /// What is left to test of those.
    pub(crate) filter: Arc<Filter>,
    /// The file and its row where cached columns start.
    pub(crate) origin: Option<(FileId, u64)>,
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
        Self { columns: placed, rows, allowed: None, filter, origin: None }
    }

    pub(crate) fn column(&self, position: usize) -> &Arc<Column> {
        self.columns[position].as_ref().expect("a scan reads every column that it uses")
    }

    pub(crate) fn coded(&self, position: usize) -> Option<&Arc<Coded>> {
        self.column(position).coded()
    }

    pub(crate) fn take(&self, position: usize, rows: &Rows) -> ArrayRef {
        self.column(position).take(rows)
    }
}
