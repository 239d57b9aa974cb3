//! A view as one opaque leaf of a host's plan.
//!
//! The host cannot see what our operators need of their inputs, so its optimizer would break any
//! plan that it could look into.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};

use super::Home;

#[derive(Clone, Debug)]
pub(super) struct ViewScan {
    pub home: Home,
    pub view: Arc<dyn TableProvider>,
    pub config: SessionConfig,
    /// The view's, after `projection`.
    pub schema: SchemaRef,
    pub projection: Option<Vec<usize>>,
    pub filters: Vec<Expr>,
    pub limit: Option<usize>,
}

impl ViewScan {
    pub fn into_plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema.clone();
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            vec![Arc::new(self)],
            None,
            [],
            false,
            None,
        )?))
    }

    /// Plans for each run, because a plan runs only once and a recursive query repeats its leaves.
    async fn start(self) -> Result<SendableRecordBatchStream> {
        let own = SessionStateBuilder::new_with_default_features().with_config(self.config);
        let own = self.home.database.install(own).build();
        let plan =
            self.view.scan(&own, self.projection.as_ref(), &self.filters, self.limit).await?;
        execute_stream(plan, own.task_ctx())
    }
}

impl PartitionStream for ViewScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        // A panic that reached the host would abort its process.
        let batches = AssertUnwindSafe(stream::once(self.clone().start()).try_flatten());
        let batches = batches.catch_unwind().map(|batch| {
            batch.unwrap_or_else(|panic| Err(fulmar::Error::panicked(panic.as_ref()).into()))
        });
        let (mut batches, runtime) = (batches.boxed(), self.home.runtime.clone());
        let batches = stream::poll_fn(move |context| {
            let _entered = runtime.enter();
            batches.poll_next_unpin(context)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
