//! The methods of the Flight service, and which command each takes.

use arrow::datatypes::SchemaRef;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use fulmar_database::{Error, ParamValues, Prepared, Result};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::actions::{ACTIONS, decode};
use super::call::Call;
use super::prepared::finish;
use super::status::{status_of, unsupported};
use super::tickets::Answer;
use super::upload::Messages;
use super::{metadata, portable};
use crate::credentials::Credentials;
use crate::{Protocol, idempotency, resuming};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn reply<T>(outcome: Result<T>) -> Reply<T> {
    outcome.map(Response::new).map_err(status_of)
}

fn replies<T: Send + 'static>(items: impl IntoIterator<Item = T>) -> Replies<T> {
    stream::iter(items.into_iter().map(Ok).collect::<Vec<_>>()).boxed()
}

fn command(descriptor: &FlightDescriptor) -> Result<Command> {
    Ok(decode::<Any>(&descriptor.cmd)?.try_into()?)
}

impl Call {
    async fn info(&self, request: Request<FlightDescriptor>) -> Result<FlightInfo> {
        idempotency::refuse(idempotency::key(request.metadata().as_ref())?)?;
        let resume = resuming::of_headers(request.metadata().as_ref())?;
        let descriptor = request.into_inner();
        let stopwatch = self.flight.shared.metrics.stopwatch(Protocol::Flight);
        let answer = match command(&descriptor)? {
            Command::CommandStatementQuery(command) => {
                self.client.check_transaction(command.transaction_id.as_ref())?;
                match resume {
                    Some(from) => {
                        let (query, none) =
                            (Prepared::new(&command.query)?, ParamValues::List(Vec::new()));
                        Answer::resumable(
                            self.session().execute_resumable(&query, none, from).await?,
                        )
                    }
                    None => self.session().sql(&command.query).await?.into(),
                }
            }
            Command::CommandPreparedStatementQuery(command) => {
                let handle = &command.prepared_statement_handle;
                match resume {
                    Some(from) => self.resumable_query(handle, from).await?,
                    None => self.query(handle).await?,
                }
            }
            _ if resume.is_some() => {
                return Err(unsupported("resuming a listing", "ask for it without the header"));
            }
            other => metadata::answer(self.session(), other).await?.into(),
        };
        Ok(self.issue_ticket(answer, stopwatch)?.with_descriptor(descriptor))
    }

    async fn schema(&self, descriptor: &FlightDescriptor) -> Result<SchemaRef> {
        let prepared = match command(descriptor)? {
            Command::CommandStatementQuery(command) => Prepared::new(&command.query)?,
            Command::CommandPreparedStatementQuery(command) => {
                self.statement(&command.prepared_statement_handle)?.prepared.clone()
            }
            other => return Ok(metadata::answer(self.session(), other).await?.schema()),
        };
        Ok(self.session().describe(&prepared, &[]).await?.schema.clone())
    }

    /// Gives the encoded result, and whether the write was a repeat.
    async fn put(
        &self,
        command: Command,
        mut key: Option<String>,
        messages: Messages,
    ) -> Result<(Vec<u8>, bool)> {
        idempotency::refuse(
            key.take_if(|_| !matches!(command, Command::CommandStatementIngest(_))),
        )?;
        if let Command::CommandPreparedStatementQuery(command) = command {
            self.bind(&command.prepared_statement_handle, messages).await?;
            let prepared_statement_handle = Some(command.prepared_statement_handle);
            return Ok((
                DoPutPreparedStatementResult { prepared_statement_handle }.encode_to_vec(),
                false,
            ));
        }
        let _stopwatch = self.flight.shared.metrics.stopwatch(Protocol::Flight);
        let written = match command {
            Command::CommandStatementUpdate(command) => {
                self.client.check_transaction(command.transaction_id.as_ref())?;
                finish(self.session().sql(&command.query).await?).await?
            }
            Command::CommandPreparedStatementUpdate(command) => {
                self.update(&command.prepared_statement_handle, messages).await?
            }
            Command::CommandStatementIngest(command) => self.ingest(command, key, messages).await?,
            other => return Err(metadata::unknown(&other)),
        };
        Ok((
            DoPutUpdateResult { record_count: written.rows as i64 }.encode_to_vec(),
            written.is_repeat,
        ))
    }
}

#[async_trait]
impl FlightService for Call {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let token = self.open_session();
        let header = Credentials::Bearer(token.clone()).header().try_into();
        let header = header.map_err(|_| Status::internal("a token is not a valid header"))?;
        let message = HandshakeResponse { protocol_version: 0, payload: token.into() };
        let mut response = Response::new(replies([message]));
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(Err(unsupported("ListFlights", "use Flight SQL's GetTables")))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let mut response = reply(self.info(request).await)?;
        if self.client.is_in_transaction() {
            let open = MetadataValue::from_static("open");
            response.metadata_mut().insert(resuming::TRANSACTION_HEADER, open);
        }
        Ok(response)
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        reply(self.info(request).await.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let schema = self.schema(request.get_ref()).await;
        reply(schema.and_then(|it| Ok(SchemaResult { schema: portable::schema_bytes(&it)? })))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        reply(self.redeem(request.into_inner().ticket))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let key = idempotency::key(request.metadata().as_ref()).map_err(status_of)?;
        let mut rest = request.into_inner();
        let first = rest.message().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref();
        let descriptor = descriptor.ok_or_else(|| {
            Error::invalid("the upload names no command; ADBC sends none unless there is a batch")
        });
        let command = descriptor.and_then(command).map_err(status_of)?;
        let result = self.put(command, key, replies([first]).chain(rest).boxed()).await;
        let (result, is_repeat) = result.map_err(status_of)?;
        let mut response = Response::new(replies([PutResult { app_metadata: result.into() }]));
        idempotency::mark(response.metadata_mut().as_mut(), is_repeat);
        Ok(response)
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        reply(Err(unsupported("DoExchange", "use DoPut and DoGet")))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let result = self.act(request.into_inner()).await;
        reply(result.map(|result| replies(result.map(arrow_flight::Result::new))))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        reply(Ok(replies(ACTIONS.map(|(name, description)| ActionType {
            r#type: name.to_owned(),
            description: description.to_owned(),
        }))))
    }
}
