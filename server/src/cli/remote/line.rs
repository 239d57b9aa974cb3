//! One session on one server, and the calls that it takes.

use std::error::Error as _;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{Any, CommandStatementIngest, ProstMessageExt};
use arrow_flight::{Action, FlightClient, FlightDescriptor, HandshakeRequest};
use fulmar_database::{Error, Outcome};
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, ConnectError, Request, Response, Status};

use super::login::Server;
use crate::flight::{
    LEAVING, REFUSING, SERVER_HEADER, error_of, outcome_of, portable_batch, portable_schema,
};
use crate::resuming;

const FAREWELL: Duration = Duration::from_secs(2);

/// Why a call failed.
pub(super) enum Fault {
    /// The server has said so.
    Answered(Error),
    /// The server or the session is gone, and the call had no effect.
    Unheard(Error),
    /// The connection broke during the call.
    Broken(Error),
}

impl<E: Into<FlightError>> From<E> for Fault {
    fn from(error: E) -> Self {
        let error = error.into();
        let kind = match &error {
            FlightError::Tonic(status) => kind_of(status),
            _ => Self::Answered,
        };
        kind(error_of(error))
    }
}

fn kind_of(status: &Status) -> fn(Error) -> Fault {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
    match (status.metadata().get(SERVER_HEADER), status.code()) {
        (Some(_), Code::Unauthenticated) => Fault::Unheard,
        (Some(state), _) if state == REFUSING => Fault::Unheard,
        (Some(state), _) if state == LEAVING => Fault::Broken,
        (Some(_), _) => Fault::Answered,
        _ if causes.any(|cause| cause.is::<ConnectError>()) => Fault::Unheard,
        (_, Code::Unknown | Code::Internal | Code::Unavailable | Code::Cancelled) => Fault::Broken,
        _ => Fault::Answered,
    }
}

impl Fault {
    pub fn into_error(self) -> Error {
        let (Self::Answered(error) | Self::Unheard(error) | Self::Broken(error)) = self;
        error
    }
}

pub(super) struct Reply {
    pub outcome: Outcome,
    pub schema: SchemaRef,
    pub is_in_transaction: bool,
    /// Each with its resume token, if it has one.
    pub batches: BoxStream<'static, Result<(RecordBatch, Option<String>), Fault>>,
}

#[derive(Clone)]
pub(super) struct Line {
    client: FlightServiceClient<Channel>,
    authorization: AsciiMetadataValue,
}

impl Line {
    pub async fn open(server: &Server) -> Result<Self, Error> {
        let client = FlightServiceClient::new(server.endpoint.connect_lazy());
        let client = client.max_decoding_message_size(usize::MAX);
        let mut line = Self { client, authorization: server.authorization.clone() };
        let request = line.request(stream::iter([HandshakeRequest::default()]));
        let response = line.client.handshake(request).await.map_err(error_of)?;
        let token = response.metadata().get("authorization").cloned();
        line.authorization = token.ok_or_else(|| Error::invalid("it is not a Fulmar server"))?;
        Ok(line)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        request
    }

    /// Dropping the future or the rows cancels the statement.
    pub async fn ask(&self, command: &Any, resume: Option<&str>) -> Result<Reply, Fault> {
        let mut client = self.client.clone();
        let mut request = self.request(FlightDescriptor::new_cmd(command.encode_to_vec()));
        if let Some(resume) = resume {
            let value = resume.parse().map_err(|_| FlightError::protocol("a bad resume token"))?;
            request.metadata_mut().insert(resuming::HEADER, value);
        }
        let (headers, mut info, _) = client.get_flight_info(request).await?.into_parts();
        let ticket = info.endpoint.pop().and_then(|endpoint| endpoint.ticket).unwrap_or_default();
        let (outcome, schema) = (outcome_of(&info), info.try_decode_schema()?.into());
        let messages = client.do_get(self.request(ticket)).await.map(Response::into_inner);
        let messages = FlightDataDecoder::new(stream::iter([messages]).try_flatten().err_into());
        let batches = messages.err_into::<Fault>().try_filter_map(|message| {
            let token = String::from_utf8_lossy(&message.inner.app_metadata).into_owned();
            future::ok(match message.payload {
                DecodedPayload::RecordBatch(batch) => {
                    Some((batch, Some(token).filter(|token| !token.is_empty())))
                }
                _ => None,
            })
        });
        let mut batches = batches.boxed();
        if outcome != Outcome::Rows {
            // It is done, whatever happens now. Reading to the end only frees the ticket.
            while let Some(Ok(_)) = batches.next().await {}
            batches = stream::empty().boxed();
        }
        let is_in_transaction = headers.contains_key(resuming::TRANSACTION_HEADER);
        Ok(Reply { outcome, schema, is_in_transaction, batches })
    }

    /// Adds `first`, and then the batches that have its schema, to a table. Gives the number of their
    /// rows, and the next batch.
    pub async fn upload(
        &self,
        table: &str,
        first: RecordBatch,
        rest: &mut BoxStream<'static, Result<RecordBatch, Error>>,
    ) -> Result<(u64, Option<RecordBatch>), Error> {
        let command = CommandStatementIngest { table: table.to_owned(), ..Default::default() };
        let descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
        let (mut sender, receiver) = mpsc::channel(1);
        let encoder = FlightDataEncoderBuilder::new().with_flight_descriptor(Some(descriptor));
        let mut client = FlightClient::new_from_inner(self.client.clone());
        client.metadata_mut().insert("authorization", self.authorization.clone());
        let call = async {
            let results = client.do_put(encoder.build(receiver)).await.map_err(error_of)?;
            results.try_collect::<Vec<_>>().await.map_err(error_of)
        };
        let feed = async move {
            let (own, mut rows, mut next) = (first.schema(), 0, Some(first));
            let schema = portable_schema(&own);
            while let Some(batch) = next.take_if(|batch| batch.schema() == own) {
                rows += batch.num_rows() as u64;
                // If the call has ended, it says why.
                if sender.send(Ok(portable_batch(&batch, &schema)?)).await.is_err() {
                    return std::future::pending().await;
                }
                next = rest.try_next().await?;
            }
            Ok((rows, next))
        };
        Ok(futures::try_join!(feed, call)?.0)
    }

    /// If the server does not hear it, what it is about expires there.
    pub async fn tell(&self, action: &str) {
        let (mut client, request) = (self.client.clone(), self.request(Action::new(action, "")));
        let _ = tokio::time::timeout(FAREWELL, client.do_action(request)).await;
    }
}
