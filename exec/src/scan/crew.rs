//! Lets a scan of one partition use more cores if it turns out to have much to do.
//!
//! The thread that reads the scan starts on the tasks itself, so a small query spawns nothing.
//! Helpers take tasks from the same queue, and send their batches to that thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::channel::oneshot;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};

use super::{Cursor, Run};

/// About what it takes to wake another thread and hear back from it.
const PATIENCE: Duration = Duration::from_micros(60);

/// How many batches each helper may be ahead of the reader.
const BATCHES_AHEAD: usize = 8;

pub(crate) type Cursors = BoxStream<'static, Result<Cursor>>;
pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The help that a scan may call on.
#[derive(Clone, Debug, Default)]
pub struct Crew {
    pub helpers: usize,
    /// Whether to call them at once, because the query is likely to need them.
    pub eager: bool,
    /// Counts the rows that the scan gives.
    pub rows: Arc<AtomicUsize>,
}

impl Crew {
    pub(super) fn count(&self, batch: &RecordBatch) {
        self.rows.fetch_add(batch.num_rows(), Relaxed);
    }
}

/// What `work` makes of a partition's cursors. It may be called once for each thread.
pub(super) fn work_through(
    run: Arc<Run>,
    partition: usize,
    schema: SchemaRef,
    work: impl Fn(Cursors) -> Batches + Send + Sync + 'static,
) -> Batches {
    let count = run.tasks[partition].len();
    let helpers = run.crew.helpers.min(count.saturating_sub(1));
    if helpers == 0 || run.spec.limit.is_some() {
        return work(run.cursors(partition, 0..count));
    }
    let next = Arc::new(AtomicUsize::new(0));
    let mut queue =
        std::iter::from_fn(move || Some(next.fetch_add(1, Relaxed)).filter(|&at| at < count));
    let (work, (called, from_helpers)) = (Arc::new(work), oneshot::channel());
    let mut call = Some({
        let (run, work, queue) = (run.clone(), work.clone(), queue.clone());
        move || {
            let mut builder =
                RecordBatchReceiverStreamBuilder::new(schema, helpers * BATCHES_AHEAD);
            for _ in 0..helpers {
                let (sender, mut batches) =
                    (builder.tx(), work(run.cursors(partition, queue.clone())));
                builder.spawn(async move {
                    while let Some(batch) = batches.next().await
                        && sender.send(batch).await.is_ok()
                    {}
                    Ok(())
                });
            }
            drop(called.send(builder.build()));
        }
    });
    let (started, eager) = (Instant::now(), run.crew.eager);
    let own = std::iter::from_fn(move || {
        let task = queue.next();
        if task.is_none_or(|task| task + 1 == count) {
            call = None;
        } else if let Some(call) = call.take_if(|_| eager || started.elapsed() > PATIENCE) {
            call();
        }
        task
    });
    let from_helpers = from_helpers.into_stream().flat_map(|called| stream::iter(called).flatten());
    stream::select(work(run.cursors(partition, own)), from_helpers).boxed()
}
