//! Reads the start of a plan's output, to learn whether there is more.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use fulmar_functions::batch_bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use super::Plan;
use crate::parallel::in_parallel;
use crate::scan::Batches;

/// The memory pool does not count what is held here, so wide rows count as several.
const BYTES_MAX: usize = 16 << 20;

pub(super) struct Peeked {
    /// Set if the plan has no other rows.
    pub(super) whole: Option<Vec<RecordBatch>>,
    /// All its rows, from the start.
    pub(super) partitions: Vec<Batches>,
}

struct Start {
    partition: usize,
    batches: Vec<RecordBatch>,
    rest: Option<SendableRecordBatchStream>,
}

pub(super) async fn peek(
    plan: &Plan,
    rows_max: usize,
    context: &Arc<TaskContext>,
) -> Result<Peeked> {
    let (count, rows_seen) = (plan.output_partitioning().partition_count(), watch::Sender::new(0));
    let mut reads = Vec::with_capacity(count);
    for partition in 0..count {
        let batches = plan.execute(partition, context.clone())?;
        reads.push(read(partition, batches, rows_seen.clone(), rows_max));
    }
    let mut starts: Vec<_> = match count {
        1 => vec![reads.remove(0).await?],
        _ => in_parallel(reads, count).try_collect().await?,
    };
    starts.sort_unstable_by_key(|start| start.partition);
    let is_whole = starts.iter().all(|start| start.rest.is_none());
    let whole = is_whole.then(|| starts.iter().flat_map(|start| start.batches.clone()).collect());
    let replay = |Start { batches, rest, .. }| {
        stream::iter(batches).map(Ok).chain(stream::iter(rest).flatten()).boxed()
    };
    Ok(Peeked { whole, partitions: starts.into_iter().map(replay).collect() })
}

/// Stops once all the partitions together have given more than `rows_max`.
async fn read(
    partition: usize,
    mut rest: SendableRecordBatchStream,
    rows_seen: watch::Sender<usize>,
    rows_max: usize,
) -> Result<Start> {
    let (mut batches, mut watcher) = (Vec::new(), rows_seen.subscribe());
    loop {
        let too_many = async { watcher.wait_for(|&rows| rows > rows_max).await.is_ok() };
        let next = tokio::select! {
            biased;
            _ = too_many => return Ok(Start { partition, batches, rest: Some(rest) }),
            next = rest.try_next() => next?,
        };
        let Some(batch) = next else { return Ok(Start { partition, batches, rest: None }) };
        rows_seen.send_modify(|rows| {
            *rows += batch.num_rows().max(rows_max * batch_bytes(&batch) / BYTES_MAX)
        });
        batches.push(batch);
    }
}
