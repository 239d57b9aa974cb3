//! Gathers batches into chunks: as many rows as are sorted and written at once.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use fulmar_functions::batch_bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Batches;
use super::size::held_bytes;

pub(super) type Chunks = BoxStream<'static, Result<Vec<RecordBatch>>>;

/// Chunks that are full by rows or by bytes, and then the rest. None is empty.
pub(super) fn gather(batches: Batches, rows_max: usize, bytes_max: usize) -> Chunks {
    let chunks =
        stream::try_unfold((batches.fuse(), None), move |(mut batches, mut rest)| async move {
            let (mut chunk, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rest.is_none() || chunk.is_empty() {
                let batch = match rest.take() {
                    Some(rest) => rest,
                    None => match batches.try_next().await? {
                        Some(batch) if batch.num_rows() == 0 => continue,
                        Some(batch) => batch,
                        None => break,
                    },
                };
                let fitting =
                    rows_that_fit(&batch, rows_max - rows, bytes_max.saturating_sub(bytes));
                // A row that is too large for any chunk gets one to itself.
                let taken = batch.slice(0, fitting.max(usize::from(chunk.is_empty())));
                let left = batch.num_rows() - taken.num_rows();
                rest = (left > 0).then(|| batch.slice(taken.num_rows(), left));
                (rows, bytes) = (rows + taken.num_rows(), bytes + held_bytes(&taken));
                chunk.push(taken);
                // Reading a local file never waits, and other tasks need their turn.
                tokio::task::yield_now().await;
            }
            Ok((!chunk.is_empty()).then_some((chunk, (batches, rest))))
        });
    chunks.boxed()
}

fn rows_that_fit(batch: &RecordBatch, rows_max: usize, bytes_max: usize) -> usize {
    let mut rows = batch.num_rows().min(rows_max);
    while rows > 0 {
        let bytes = batch_bytes(&batch.slice(0, rows));
        if bytes <= bytes_max {
            break;
        }
        rows = (rows as u128 * bytes_max as u128 / bytes as u128) as usize;
    }
    rows
}
