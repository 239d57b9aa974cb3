//! Keeps rows from holding more memory than they need.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType::{BinaryView, Utf8View};
use arrow::error::ArrowError;
use fulmar_functions::{array_bytes, batch_bytes};

/// About what an array takes apart from its values.
const ARRAY_BYTES: usize = 256;

/// The memory that holding a batch takes. For one of a single row, that is mostly not the row.
pub(super) fn held_bytes(batch: &RecordBatch) -> usize {
    batch_bytes(batch).max(ARRAY_BYTES * batch.num_columns())
}

/// A few string views may keep far larger buffers alive, which the log would then hold.
pub(super) fn without_spare_strings(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let is_sparse = |column: &ArrayRef| column.get_buffer_memory_size() > 2 * array_bytes(column);
    let columns = batch.columns().iter().map(|column| match column.data_type() {
        Utf8View if is_sparse(column) => Arc::new(column.as_string_view().gc()) as ArrayRef,
        BinaryView if is_sparse(column) => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    });
    RecordBatch::try_new(batch.schema(), columns.collect())
}
