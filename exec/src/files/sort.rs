//! Puts rows in a table's sort order.

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_record_batch};
use arrow::error::ArrowError;
use fulmar_catalog::Definition;

/// Sorts a batch in `definition`'s schema by its `sort_by`, nulls first.
pub fn sort_batch(definition: &Definition, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let keys = definition.layout.sort_by.iter().filter_map(|key| {
        let options = Some(SortOptions { descending: key.descending, nulls_first: true });
        Some(SortColumn { values: batch.column(definition.position(key.column)?).clone(), options })
    });
    let keys: Vec<_> = keys.collect();
    if keys.is_empty() {
        return Ok(batch.clone());
    }
    take_record_batch(batch, &lexsort_to_indices(&keys, None)?)
}
