//! Results between GetFlightInfo, which runs a statement, and the DoGet that reads its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::{CancelStatus, FlightData, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use fulmar_database::{Error, ErrorKind, Outcome, Result, Rows, Warrant, resume_token};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::Flight;
use super::call::{Call, Client};
use super::leases::random_name;
use super::portable;
use super::status::status_of;
use crate::metrics::Stopwatch;

/// Rows that are ready are taken at once, so that a small query is over before its DoGet.
const EARLY_BYTES: usize = 64 << 10;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What a statement or a metadata command gave.
pub(crate) struct Answer {
    pub outcome: Outcome,
    pub schema: SchemaRef,
    pub batches: Batches,
    pub warrant: Warrant,
    pub has_tokens: bool,
}

impl Answer {
    pub fn of(outcome: Outcome, schema: SchemaRef, batches: Batches) -> Self {
        Self { outcome, schema, batches, warrant: Warrant::default(), has_tokens: false }
    }

    pub fn resumable(rows: Rows) -> Self {
        Self { has_tokens: true, ..rows.into() }
    }
}

impl From<Rows> for Answer {
    fn from(mut rows: Rows) -> Self {
        let warrant = rows.take_warrant();
        Self { warrant, ..Self::of(rows.outcome(), rows.schema(), rows.boxed()) }
    }
}

impl From<RecordBatch> for Answer {
    fn from(batch: RecordBatch) -> Self {
        Self::of(Outcome::Rows, batch.schema(), stream::iter([Ok(batch)]).boxed())
    }
}

pub(super) struct Pending {
    schema: SchemaRef,
    has_tokens: bool,
    /// Taken by the first DoGet.
    batches: Mutex<Option<Batches>>,
    warrant: Warrant,
    cancel: CancellationToken,
    /// Keeps the session from expiring.
    client: Arc<Client>,
    _stopwatch: Stopwatch,
}

/// The outcome travels as a FlightInfo's own metadata, so that a shell can tell it from rows.
fn outcome_metadata(outcome: Outcome) -> Bytes {
    match outcome {
        Outcome::Rows => Bytes::new(),
        Outcome::Count(count) => format!("count={count}").into(),
        Outcome::Done => "done".into(),
    }
}

pub(crate) fn outcome_of(info: &FlightInfo) -> Outcome {
    let text = String::from_utf8_lossy(&info.app_metadata);
    match text.strip_prefix("count=").and_then(|count| count.parse().ok()) {
        Some(count) => Outcome::Count(count),
        None if text == "done" => Outcome::Done,
        None => Outcome::Rows,
    }
}

impl Call {
    pub(super) fn issue_ticket(&self, answer: Answer, stopwatch: Stopwatch) -> Result<FlightInfo> {
        let (mut batches, mut early, mut bytes) = (answer.batches.fuse(), Vec::new(), 0);
        while bytes < EARLY_BYTES
            && let Some(Some(batch)) = batches.next().now_or_never()
        {
            let batch = batch?;
            bytes += batch.get_array_memory_size().max(1 << 10);
            early.push(Ok(batch));
        }
        let early = stream::iter(early);
        let batches = if batches.is_done() { early.boxed() } else { early.chain(batches).boxed() };
        let pending = Pending {
            schema: portable::schema(&answer.schema),
            has_tokens: answer.has_tokens,
            batches: Mutex::new(Some(batches)),
            warrant: answer.warrant,
            cancel: CancellationToken::new(),
            client: self.client.clone(),
            _stopwatch: stopwatch,
        };
        let name = random_name();
        let info = FlightInfo {
            schema: portable::schema_bytes(&answer.schema)?,
            app_metadata: outcome_metadata(answer.outcome),
            endpoint: vec![FlightEndpoint::new().with_ticket(Ticket::new(name.clone()))],
            ..FlightInfo::new()
        };
        self.flight.tickets.put(name, self.owner(), bytes.max(EARLY_BYTES), pending);
        Ok(info)
    }

    pub(super) fn redeem(
        &self,
        name: Bytes,
    ) -> Result<BoxStream<'static, Result<FlightData, Status>>> {
        let pending = self.flight.tickets.get(&name, Some(self.owner()));
        let batches = pending.as_ref().and_then(|pending| pending.batches.lock().take());
        let (pending, batches) = pending.zip(batches).ok_or_else(|| {
            Error::invalid("the ticket is unknown, used, cancelled or expired; run the query again")
        })?;
        let (schema, has_tokens) = (pending.schema.clone(), pending.has_tokens);
        let reader = Reader { flight: self.flight.clone(), name, pending, batches };
        self.session().check_warrant(&reader.pending.warrant)?;
        let batches = stream::try_unfold(reader, async |mut reader| {
            Ok::<_, Status>(reader.next().await.map_err(status_of)?.map(|next| (next, reader)))
        });
        if !has_tokens {
            return Ok(encode(schema, batches.map_ok(|(batch, _)| batch)).boxed());
        }
        let rows = batches.and_then(|(batch, token)| messages_with_token(batch, token));
        let rows = rows.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten();
        Ok(encode(schema, stream::empty()).chain(rows).boxed())
    }

    pub(super) fn cancel(&self, info: &FlightInfo) -> CancelStatus {
        let mut status = CancelStatus::NotCancellable;
        for ticket in info.endpoint.iter().filter_map(|endpoint| endpoint.ticket.as_ref()) {
            if let Some(pending) = self.flight.tickets.take(&ticket.ticket, self.owner()) {
                pending.cancel.cancel();
                status = CancelStatus::Cancelled;
            }
        }
        status
    }
}

/// The schema's message, and then those of the batches.
fn encode(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch, Status>> + Send + 'static,
) -> impl Stream<Item = Result<FlightData, Status>> {
    FlightDataEncoderBuilder::new().with_schema(schema).build(batches.err_into()).err_into()
}

/// A large batch takes several messages, and its token goes with the last.
async fn messages_with_token(batch: RecordBatch, token: Bytes) -> Result<Vec<FlightData>, Status> {
    let messages = encode(batch.schema(), stream::iter([Ok(batch)])).skip(1);
    let mut messages: Vec<_> = messages.try_collect().await?;
    if let Some(last) = messages.last_mut() {
        last.app_metadata = token;
    }
    Ok(messages)
}

/// A DoGet. Dropping it, as the client's leaving does, cancels the query.
struct Reader {
    flight: Arc<Flight>,
    name: Bytes,
    pending: Arc<Pending>,
    batches: Batches,
}

impl Reader {
    /// A batch, and its resume token if it has one.
    async fn next(&mut self) -> Result<Option<(RecordBatch, Bytes)>> {
        let next = self.pending.cancel.run_until_cancelled(self.batches.try_next()).await;
        let next =
            next.ok_or_else(|| Error::new(ErrorKind::Cancelled, "the query was cancelled"))?;
        let Some(batch) = next? else { return Ok(None) };
        let token = Bytes::copy_from_slice(resume_token(&batch).unwrap_or_default().as_bytes());
        Ok(Some((portable::batch(&batch, &self.pending.schema)?, token)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.flight.tickets.take(&self.name, self.pending.client.user.id());
    }
}
