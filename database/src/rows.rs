//! The result of a statement.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::activity::Running;
use crate::planning::Planner;
use crate::transaction::Open;
use crate::{Command, Error, Ingest, Result, Warrant, Written};

/// What a statement did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It is a query, and the rows are its answer.
    Rows,
    /// It added or copied this many rows. The result is one row, with the column `count`.
    Count(u64),
    /// It has nothing to report: there are no columns and no rows.
    Done,
}

/// What is left for the protocol to do of a `COPY`. The options always have a `format`.
#[derive(Clone, Debug)]
pub enum Transfer {
    /// `FROM STDIN`: take rows from the client, with the columns of [`Rows::schema`], and add them.
    In(Ingest),
    /// `TO STDOUT`: send the rows, written as these options say.
    Out(Vec<(String, String)>),
}

/// A statement's result, as a stream of batches. Dropping it cancels the query.
pub struct Rows {
    outcome: Outcome,
    is_repeat: bool,
    pub(crate) version: Option<u64>,
    pub(crate) command: Command,
    pub(crate) transfer: Option<Box<Transfer>>,
    schema: SchemaRef,
    pub(crate) body: Body,
    /// Until the last batch of a query that is still running has been read.
    pub(crate) running: Option<Running>,
    /// It fails if the query does.
    pub(crate) transaction: Option<Arc<Open>>,
    pub(crate) warrant: Warrant,
}

pub(crate) enum Body {
    Complete(std::vec::IntoIter<RecordBatch>),
    Streaming(BoxStream<'static, Result<RecordBatch>>),
}

impl Body {
    pub fn of(batches: Vec<RecordBatch>) -> Self {
        Self::Complete(batches.into_iter())
    }
}

impl Rows {
    pub(crate) fn with(outcome: Outcome, schema: SchemaRef, body: Body) -> Self {
        Self {
            outcome,
            is_repeat: false,
            version: None,
            command: Command::Select,
            transfer: None,
            schema,
            body,
            running: None,
            transaction: None,
            warrant: Warrant::default(),
        }
    }

    pub(crate) fn new(batches: SendableRecordBatchStream) -> Self {
        Self::with(Outcome::Rows, batches.schema(), Body::Streaming(batches.err_into().boxed()))
    }

    pub(crate) fn done() -> Self {
        Self::awaited(Arc::new(Schema::empty()))
    }

    /// No rows yet: the client is to send some with these columns.
    pub(crate) fn awaited(schema: SchemaRef) -> Self {
        Self::with(Outcome::Done, schema, Body::of(Vec::new()))
    }

    pub(crate) fn counted(rows: u64) -> Result<Self> {
        Ok(Self { outcome: Outcome::Count(rows), ..Self::number("count", rows)? })
    }

    pub(crate) fn written(Written { rows, is_repeat }: Written) -> Result<Self> {
        Ok(Self { is_repeat, ..Self::counted(rows)? })
    }

    /// A result of one row and one column.
    pub(crate) fn number(name: &str, value: u64) -> Result<Self> {
        let column: ArrayRef = Arc::new(UInt64Array::from(vec![value]));
        Ok(Self::from_batch(RecordBatch::try_from_iter([(name, column)])?))
    }

    pub(crate) fn from_batch(batch: RecordBatch) -> Self {
        Self::with(Outcome::Rows, batch.schema(), Body::of(vec![batch]))
    }

    pub(crate) fn resting_on(self, warrant: Warrant) -> Self {
        Self { warrant, ..self }
    }

    pub(crate) fn read_by(self, planner: &Planner) -> Self {
        let version = (!planner.standing.sees_own_writes()).then(|| planner.snapshot().version.0);
        Self { version, ..self.resting_on(planner.take_warrant()) }
    }

    /// Takes the batches out of a result that is still being computed.
    pub(crate) fn take_stream(&mut self) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        match std::mem::replace(&mut self.body, Body::of(Vec::new())) {
            Body::Streaming(batches) => Some(batches),
            complete => {
                self.body = complete;
                None
            }
        }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether an earlier write had the same idempotency key, so that this one added nothing.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// The version that the statement read, which [`Session::at_version`](crate::Session::at_version)
    /// reads again. `None` if it also saw the uncommitted writes of its transaction.
    pub fn version(&self) -> Option<u64> {
        self.version
    }

    pub fn command(&self) -> Command {
        self.command
    }

    /// Only in a session that has [allowed transfers](crate::Session::allow_transfers).
    pub fn transfer(&self) -> Option<&Transfer> {
        self.transfer.as_deref()
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// For a protocol that keeps the rows until its client asks for them.
    pub fn take_warrant(&mut self) -> Warrant {
        std::mem::take(&mut self.warrant)
    }

    /// Runs the query to its end.
    pub async fn into_batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// The same rows as DataFusion's kind of stream.
    pub fn into_stream(self) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.map_err(Error::into)))
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = match &mut self.body {
            Body::Complete(batches) => return Poll::Ready(batches.next().map(Ok)),
            Body::Streaming(batches) => ready!(batches.poll_next_unpin(context)),
        };
        if let Some(Ok(batch)) = &next {
            self.running.as_ref().inspect(|running| running.count(batch.num_rows() as u64));
        } else {
            self.body = Body::of(Vec::new());
            let error = next.as_ref().and_then(|next| next.as_ref().err());
            self.transaction.take().filter(|_| error.is_some()).inspect(|open| open.fail());
            self.running.take().inspect(|running| running.finish(error));
        }
        Poll::Ready(next)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
