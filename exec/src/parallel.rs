//! Runs pieces of work on the runtime's threads.

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use futures::{Stream, StreamExt, stream};

/// Gives the results as they come. Dropping the stream stops the work.
pub(crate) fn in_parallel<T: Send + 'static>(
    work: Vec<impl Future<Output = Result<T>> + Send + 'static>,
    threads: usize,
) -> impl Stream<Item = Result<T>> + Unpin {
    let joined =
        |one: Result<_, _>| one.map_err(|it| DataFusionError::ExecutionJoin(Box::new(it)))?;
    stream::iter(work).map(SpawnedTask::spawn).buffer_unordered(threads).map(joined)
}
