//! Runs pieces of work on the runtime's threads.

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use futures::future::poll_immediate;
use futures::{Stream, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::task::JoinError;

/// Gives the results as they come. Dropping the stream stops the work.
pub(crate) fn in_parallel<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T>> + Send + 'static>,
    threads: usize,
) -> impl Stream<Item = Result<T>> + Unpin {
    stream::iter(work).map(SpawnedTask::spawn).buffer_unordered(threads).map(joined)
}

/// Lets work that has to wait go on even if its caller is no longer polled. Others may be waiting for
/// what it loads into a cache, while its own query waits for them or for a slow reader.
pub(crate) async fn unattended<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut work = Box::pin(work);
    match poll_immediate(&mut work).await {
        Some(outcome) => outcome,
        None if Handle::try_current().is_err() => work.await,
        None => joined(SpawnedTask::spawn(work).join_unwind().await),
    }
}

fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
