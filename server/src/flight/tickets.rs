//! Results between GetFlightInfo, which runs a statement, and the DoGet that reads its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::{CancelStatus, FlightData, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use fulmar_database::{Error, ErrorKind, Outcome, Result, Rows, Warrant};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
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
}

impl From<Rows> for Answer {
    fn from(mut rows: Rows) -> Self {
        let warrant = rows.take_warrant();
        Self { outcome: rows.outcome(), schema: rows.schema(), batches: rows.boxed(), warrant }
    }
}

impl From<RecordBatch> for Answer {
    fn from(batch: RecordBatch) -> Self {
        let (schema, warrant) = (batch.schema(), Warrant::default());
        Self { outcome: Outcome::Rows, schema, batches: stream::iter([Ok(batch)]).boxed(), warrant }
    }
}

pub(super) struct Pending {
    schema: SchemaRef,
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
        let encoder = FlightDataEncoderBuilder::new().with_schema(pending.schema.clone());
        let reader = Reader { flight: self.flight.clone(), name, pending, batches };
        self.session().check_warrant(&reader.pending.warrant)?;
        let batches = stream::try_unfold(reader, async |mut reader| {
            Ok(reader.next().await.map_err(status_of)?.map(|batch| (batch, reader)))
        });
        Ok(encoder.build(batches).err_into().boxed())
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

/// A DoGet. Dropping it, as the client's leaving does, cancels the query.
struct Reader {
    flight: Arc<Flight>,
    name: Bytes,
    pending: Arc<Pending>,
    batches: Batches,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = self.pending.cancel.run_until_cancelled(self.batches.try_next()).await;
        let next =
            next.ok_or_else(|| Error::new(ErrorKind::Cancelled, "the query was cancelled"))?;
        next?.map(|batch| portable::batch(&batch, &self.pending.schema)).transpose()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.flight.tickets.take(&self.name, self.pending.client.user.id());
    }
}
