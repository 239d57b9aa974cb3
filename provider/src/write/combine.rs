//! Combines the deltas of an aggregating table on their way into files.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take, take_record_batch};
use datafusion::common::Result;
use fulmar_catalog::Definition;
use fulmar_exec::files::{sort_keys, sort_order};
use fulmar_exec::merge::combine;

/// A chunk in sort order, with one row for each key, and whether that holds for every key.
///
/// Rows that have addresses are in log order by those, and any others as they stand. A combined row
/// takes the address of its first delta. That is enough for a delete to follow it, as a delete
/// removes all of a key's deltas.
pub(super) fn combined(
    definition: &Definition,
    chunk: Vec<RecordBatch>,
) -> Result<(RecordBatch, bool)> {
    let mut batch = concat_batches(chunk[0].schema_ref(), &chunk)?;
    drop(chunk);
    let width = definition.columns.len();
    let mut keys = sort_keys(definition, &batch);
    keys.extend(batch.columns().get(width).map(|addresses| (addresses.clone(), false)));
    if let Some(order) = sort_order(&keys)? {
        drop(keys);
        batch = take_record_batch(&batch, &order)?;
    }
    let combined = combine(definition, &batch)?;
    let (schema, mut columns, _) = combined.batch.into_parts();
    if let Some(addresses) = batch.columns().get(width) {
        columns[width] = take(addresses, &UInt32Array::from(combined.starts), None)?;
    }
    Ok((RecordBatch::try_new(schema, columns)?, combined.is_unique))
}
