//! Rows held in memory.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::error::ArrowError;
use fulmar_catalog::{ColumnId, Definition};
use fulmar_columns::{Column, Encoding};

/// Some rows of a memtable.
#[derive(Debug)]
pub struct MemorySegment {
    rows: usize,
    columns: Vec<(ColumnId, Arc<Column>)>,
}

impl MemorySegment {
    /// Holds a batch in `definition`'s schema. [`Encoding::Plain`] costs nothing per row.
    pub fn new(definition: &Definition, batch: &RecordBatch, encoding: Encoding) -> Self {
        let columns = definition.columns.iter().zip(batch.columns());
        let columns =
            columns.map(|(column, array)| (column.id, Arc::new(Column::encode(array, encoding))));
        Self { rows: batch.num_rows(), columns: columns.collect() }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn memory_bytes(&self) -> usize {
        self.columns.iter().map(|(_, column)| column.memory_bytes()).sum()
    }

    /// `None` if the column was added after these rows, which then hold nulls for it.
    pub(crate) fn column(&self, id: ColumnId) -> Option<&Arc<Column>> {
        self.columns.iter().find(|(held, _)| *held == id).map(|(_, column)| column)
    }

    /// All the rows, in `definition`'s schema.
    pub fn decode(&self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let arrays = definition.columns.iter().map(|wanted| match self.column(wanted.id) {
            Some(column) => column.decode(),
            None => new_null_array(wanted.field.data_type(), self.rows),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(definition.schema(), arrays.collect(), &options)
    }
}
