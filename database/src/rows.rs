//! The result of a statement.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::{Error, Result};

/// What a statement did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is a query, and the rows are its answer.
    Rows,
    /// It added, removed or copied this many rows. They are one row, with the column `count`.
    Count(u64),
    /// It has nothing to report: there are no columns and no rows.
    Done,
}

/// A statement's result, as a stream of batches. Dropping it cancels the query.
pub struct Rows {
    outcome: Outcome,
    batches: SendableRecordBatchStream,
}

impl Rows {
    pub(crate) fn new(batches: SendableRecordBatchStream) -> Self {
        Self { outcome: Outcome::Rows, batches }
    }

    pub(crate) fn done() -> Self {
        let batches = Box::pin(EmptyRecordBatchStream::new(Arc::new(Schema::empty())));
        Self { outcome: Outcome::Done, batches }
    }

    pub(crate) fn counted(rows: u64) -> Result<Self> {
        let count = Self::single("count", Arc::new(UInt64Array::from(vec![rows])))?;
        Ok(Self { outcome: Outcome::Count(rows), ..count })
    }

    /// A result of one column.
    pub(crate) fn single(name: &str, values: ArrayRef) -> Result<Self> {
        Ok(Self::from_batch(RecordBatch::try_from_iter([(name, values)])?))
    }

    pub(crate) fn from_batch(batch: RecordBatch) -> Self {
        let schema = batch.schema();
        Self::new(Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter([Ok(batch)]))))
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// Runs the query to its end.
    pub async fn into_batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// The same rows as DataFusion's kind of stream.
    pub fn into_stream(self) -> SendableRecordBatchStream {
        self.batches
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context).map_err(Error::from)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
