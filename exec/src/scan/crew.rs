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
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::{Findings, Run};
use crate::shared::Reader;

/// A few times what it takes to wake another thread and hear back from it.
const WORTH_HELP: Duration = Duration::from_micros(300);

/// The first tasks of a short query may be slow only because the CPU's caches are cold.
const PATIENCE: Duration = Duration::from_micros(200);

/// How many batches each helper may be ahead of the reader.
const BATCHES_AHEAD: usize = 8;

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
    pub(super) fn count(&self, rows: usize) {
        self.rows.fetch_add(rows, Relaxed);
    }
}

/// What `work` makes of a partition's findings. It may be called once for each thread.
pub(super) fn work_through(
    run: Arc<Run>,
    partition: usize,
    schema: SchemaRef,
    reader: Reader,
    work: impl Fn(Findings) -> Batches + Send + Sync + 'static,
) -> Batches {
    let count = run.tasks_of(partition);
    let helpers = run.crew.helpers.min(count.saturating_sub(1));
    if helpers == 0 || run.spec.limit.is_some() {
        return work(run.findings(partition, 0..count, &reader));
    }
    let next = Arc::new(AtomicUsize::new(0));
    let mut queue =
        std::iter::from_fn(move || Some(next.fetch_add(1, Relaxed)).filter(|&at| at < count));
    let (work, (called, from_helpers)) = (Arc::new(work), oneshot::channel());
    let mut call = Some({
        let (run, work, queue, reader) = (run.clone(), work.clone(), queue.clone(), reader.clone());
        move || {
            let mut builder =
                RecordBatchReceiverStreamBuilder::new(schema, helpers * BATCHES_AHEAD);
            for _ in 0..helpers {
                let (sender, mut batches) =
                    (builder.tx(), work(run.findings(partition, queue.clone(), &reader)));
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
    // A scan that joins a crowd has no use for helpers.
    let eager = run.crew.eager && !run.storage.passes.is_crowded(&run);
    let (own_run, started, mut taken) = (run.clone(), Instant::now(), 0);
    let (took_all, unneeded) = oneshot::channel();
    let mut took_all = Some(took_all);
    let own = std::iter::from_fn(move || {
        let task = queue.next();
        // The tasks that are left are taken to be like those that are done.
        let is_worth_it = |_: &mut _| {
            let spent = started.elapsed();
            eager
                || taken > 0
                    && spent > PATIENCE
                    && spent * (count - taken) as u32 > WORTH_HELP * taken as u32
        };
        if task.is_none_or(|task| task + 1 == count) || own_run.has_boarded.load(Relaxed) {
            call = None;
        } else if let Some(call) = call.take_if(is_worth_it) {
            call();
        }
        taken += usize::from(task.is_some());
        if let Some(took_all) = took_all.take_if(|_| taken == count) {
            let _ = took_all.send(());
        }
        task
    });
    // Helpers that came too late for any task are not waited for.
    let unneeded = unneeded.or_else(|_| std::future::pending::<Result<(), ()>>());
    let from_helpers = from_helpers.into_stream().flat_map(|called| stream::iter(called).flatten());
    stream::select(work(run.findings(partition, own, &reader)), from_helpers.take_until(unneeded))
        .boxed()
}
