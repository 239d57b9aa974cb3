//! The result of a statement.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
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
    /// It added or copied this many rows. The result is one row, with the column `count`.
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
        Ok(Self { outcome: Outcome::Count(rows), ..Self::number("count", rows)? })
    }

    /// A result of one row and one column.
    pub(crate) fn number(name: &str, value: u64) -> Result<Self> {
        let column: ArrayRef = Arc::new(UInt64Array::from(vec![value]));
        Ok(Self::from_batch(RecordBatch::try_from_iter([(name, column)])?))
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
        match catch_unwind(AssertUnwindSafe(|| self.batches.poll_next_unpin(context))) {
            Ok(poll) => poll.map_err(Error::from),
            Err(panic) => {
                self.batches = Box::pin(EmptyRecordBatchStream::new(self.schema()));
                Poll::Ready(Some(Err(Error::panicked(panic.as_ref()))))
            }
        }
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
