//! Combines the deltas of an aggregating table on their way into files.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take, take_record_batch};
use datafusion::common::Result;
use fulmar_catalog::Definition;
use fulmar_exec::files::{sort_keys, sort_order};
use fulmar_exec::merge::combine;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::FileWriter;
use super::chunks::Chunks;
use super::size::held_bytes;
use crate::joined;

impl FileWriter {
    /// Combines chunks that share no key, and joins what is left of them while that fits one file.
    /// Otherwise a merge of many deltas for each key would leave as many small files.
    pub(super) fn refilled(&self, chunks: Chunks) -> Chunks {
        let (definition, options) = (self.definition.clone(), &self.options);
        let (rows_max, bytes_max) = (options.file_rows_max, options.buffer_bytes_max);
        let batches = chunks.and_then(move |chunk| {
            let definition = definition.clone();
            let work = spawn_blocking(move || combined(&definition, chunk));
            async { Ok(work.await.map_err(joined)??.0) }
        });
        let start = (batches.boxed().fuse(), None::<RecordBatch>);
        let chunks = stream::try_unfold(start, move |(mut batches, mut next)| async move {
            let (mut chunk, mut rows, mut bytes) = (Vec::new(), 0, 0);
            loop {
                if next.is_none() {
                    next = batches.try_next().await?;
                }
                let fits = |batch: &mut RecordBatch| {
                    (rows, bytes) = (rows + batch.num_rows(), bytes + held_bytes(batch));
                    chunk.is_empty() || rows <= rows_max && bytes <= bytes_max
                };
                match next.take_if(fits) {
                    Some(batch) => chunk.push(batch),
                    None => return Ok((!chunk.is_empty()).then_some((chunk, (batches, next)))),
                }
            }
        });
        chunks.boxed()
    }
}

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
