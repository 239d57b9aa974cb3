//! The query planner that a context is given.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, future};

use super::Shared;
use super::own_table::with_own_tables;
use crate::providers::leaf;

#[derive(Debug)]
pub(super) struct Planner(pub Arc<Shared>);

#[async_trait]
impl QueryPlanner for Planner {
    /// The plan becomes a statement when the host runs it, and takes its snapshot then.
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        _: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (home, plan) = (&self.0.home, with_own_tables(plan.clone())?);
        let session = home.session.clone();
        leaf(plan.schema().inner().clone(), home.runtime.handle.clone(), move || {
            start(session.clone(), plan.clone())
        })
    }
}

async fn start(
    session: Arc<fulmar::Session>,
    plan: LogicalPlan,
) -> Result<SendableRecordBatchStream> {
    let schema = plan.schema().inner().clone();
    let (rows, promised) = (session.run_plan(plan).await?, schema.clone());
    // `describe` expects an aggregate to give exactly one batch.
    let rows = rows.try_filter(|batch| future::ready(batch.num_rows() > 0));
    let batches = rows.map(move |batch| as_promised(&batch?, &promised));
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

/// Our rules may change a column's name, or whether it is said to have nulls.
fn as_promised(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns =
        columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strictly));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
