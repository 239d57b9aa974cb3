//! Rows whose columns are in memory, ready to scan.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use fulmar_columns::{Coded, Column, Rows};

/// Part of a memtable, of a cached file, or of a file that is being streamed.
#[derive(Debug)]
pub(crate) struct Piece {
    /// By position in the table. Only those that the scan uses are here.
    columns: Vec<Option<Arc<Column>>>,
    /// The rows to scan. The columns may hold more.
    pub(crate) rows: Range<usize>,
}

impl Piece {
    /// `positions` ascend, and say where each of `columns` stands in the table.
    pub(crate) fn new(
        positions: &[usize],
        columns: impl IntoIterator<Item = Arc<Column>>,
        rows: Range<usize>,
    ) -> Self {
        let mut placed = vec![None; positions.last().map_or(0, |last| last + 1)];
        for (&position, column) in positions.iter().zip(columns) {
            placed[position] = Some(column);
        }
        Self { columns: placed, rows }
    }

    pub(crate) fn plain(positions: &[usize], batch: &RecordBatch) -> Self {
        let columns = batch.columns().iter().map(|array| Arc::new(Column::Plain(array.clone())));
        Self::new(positions, columns, 0..batch.num_rows())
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
