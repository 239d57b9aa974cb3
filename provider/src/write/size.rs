//! How much memory rows hold.

use arrow::array::RecordBatch;
use fulmar_functions::batch_bytes;

/// About what an array takes apart from its values.
const ARRAY_BYTES: usize = 256;

/// The memory that holding a batch takes. For one of a single row, that is mostly not the row.
pub(super) fn held_bytes(batch: &RecordBatch) -> usize {
    batch_bytes(batch).max(ARRAY_BYTES * batch.num_columns())
}
