//! Rows held in memory.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::error::ArrowError;
use fulmar_catalog::{ColumnDefinition, ColumnId, Definition};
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

    /// A column that was added after these rows holds nulls.
    pub(crate) fn column(&self, wanted: &ColumnDefinition) -> Arc<Column> {
        match self.columns.iter().find(|(id, _)| *id == wanted.id) {
            Some((_, column)) => column.clone(),
            None => Arc::new(Column::Plain(new_null_array(wanted.field.data_type(), self.rows))),
        }
    }

    /// All the rows, in `definition`'s schema.
    pub fn decode(&self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let arrays = definition.columns.iter().map(|wanted| self.column(wanted).decode());
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(definition.schema(), arrays.collect(), &options)
    }
}
