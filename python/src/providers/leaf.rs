//! Work of ours as one opaque leaf of a host's plan.
//!
//! The host cannot see what our operators need of their inputs, so its optimizer would break any
//! plan that it could look into.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use crate::error::without_zeros;
use crate::runtime::Entered;

type Start = dyn Fn() -> BoxFuture<'static, Result<SendableRecordBatchStream>> + Send + Sync;

struct Leaf {
    schema: SchemaRef,
    runtime: Handle,
    start: Box<Start>,
}

/// `start` is called for each run, because our plans run only once and a host may repeat its leaves.
pub(crate) fn leaf<F>(
    schema: SchemaRef,
    runtime: Handle,
    start: impl Fn() -> F + Send + Sync + 'static,
) -> Result<Arc<dyn ExecutionPlan>>
where
    F: Future<Output = Result<SendableRecordBatchStream>> + Send + 'static,
{
    let leaf = Leaf { schema: schema.clone(), runtime, start: Box::new(move || start().boxed()) };
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(leaf)], None, [], false, None)?))
}

impl PartitionStream for Leaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        // A panic that reached the host would abort its process.
        let batches = AssertUnwindSafe(stream::once((self.start)()).try_flatten());
        let batches = batches.catch_unwind().map(|batch| {
            batch.unwrap_or_else(|panic| Err(fulmar::Error::panicked(panic.as_ref()).into()))
        });
        // So would a zero byte in an error, once it is exported.
        let batches = batches.map_err(|error| match error.to_string() {
            text if text.contains('\0') => DataFusionError::External(without_zeros(&text).into()),
            _ => error,
        });
        let batches = Entered::new(batches.boxed(), self.runtime.clone());
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leaf").finish_non_exhaustive()
    }
}
