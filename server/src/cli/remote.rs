//! A session on a server. It speaks Flight SQL, which a server answers on its HTTP port too.

use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementIngest, CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, FlightClient, FlightDescriptor, HandshakeRequest};
use clap::Args;
use fulmar_database::{ADMIN, Error, ErrorKind, Outcome};
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response};
use url::Url;

use super::{Failure, Result};
use crate::Protocol;
use crate::credentials::Credentials;
use crate::flight::{Answer, error_of, outcome_of, portable_batch, portable_schema};
use crate::tls::read_certificates;

/// For connecting and logging in.
const PATIENCE: Duration = Duration::from_secs(15);
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "With --connect")]
pub(super) struct Login {
    /// Who to log in as [default: admin]
    #[arg(short, long, env = "FULMAR_USER")]
    user: Option<String>,
    /// Other users of the machine can see a flag, so prefer the variable or the prompt
    #[arg(long, env = "FULMAR_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// A token, in place of a user and password
    #[arg(long, env = "FULMAR_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// The authority that signed the server's certificate, in PEM [default: the system's]
    #[arg(long, env = "FULMAR_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Login {
    fn credentials(&self, url: &Url) -> Result<Credentials> {
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let named = Some(decoded(url.username())).filter(|name| !name.is_empty());
        let user = match (named.or(self.user.clone()), &self.token) {
            // Either may be a forgotten variable, and guessing could run SQL as the wrong user.
            (Some(_), Some(_)) => return Err(other("give a user or a token, not both")),
            (None, Some(token)) => return Ok(Credentials::Bearer(token.trim().to_owned())),
            (user, None) => user.unwrap_or(ADMIN.to_owned()),
        };
        let password = match url.password().map(decoded).or(self.password.clone()) {
            Some(password) => password,
            None if stderr().is_terminal() => {
                rpassword::prompt_password(format!("Password for {user}: "))
                    .map_err(Failure::io("read a password"))?
            }
            None => return Err(other("the server needs FULMAR_PASSWORD or FULMAR_TOKEN")),
        };
        Ok(Credentials::Basic { user, password })
    }
}

#[derive(Clone)]
pub(super) struct Remote {
    client: FlightServiceClient<Channel>,
    authorization: AsciiMetadataValue,
}

impl Remote {
    pub async fn connect(url: &str, login: &Login) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let url = Url::parse(&url).map_err(|cause| other(format!("in --connect: {cause}")))?;
        let endpoint = endpoint(&url, login.tls_ca.as_deref())?;
        let authorization = login.credentials(&url)?.header().try_into();
        let mut remote = Self {
            client: FlightServiceClient::new(endpoint.connect_lazy())
                .max_decoding_message_size(usize::MAX),
            authorization: authorization.map_err(|_| other("that is not a token"))?,
        };
        let shaken = tokio::time::timeout(PATIENCE, remote.shake_hands()).await;
        match shaken.unwrap_or_else(|_| Err(Error::invalid("no answer"))) {
            Ok(()) => Ok(remote),
            Err(error) if error.kind() == ErrorKind::Unauthenticated => Err(error.into()),
            Err(error) => Err(other(format!(
                "cannot connect to {}: {error}. Give the HTTP or Flight URL that `fulmar serve` \
                 printed, and --tls-ca if its certificate is privately signed",
                endpoint.uri()
            ))),
        }
    }

    async fn shake_hands(&mut self) -> Result<(), Error> {
        let request = self.request(stream::iter([HandshakeRequest::default()]));
        let response = self.client.handshake(request).await.map_err(error_of)?;
        let token = response.metadata().get("authorization").cloned();
        self.authorization = token.ok_or_else(|| Error::invalid("it is not a Fulmar server"))?;
        Ok(())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        request
    }

    /// Dropping the future or the rows cancels the statement.
    pub async fn sql(&self, text: &str) -> Result<Answer, Error> {
        self.ask(&CommandStatementQuery { query: text.to_owned(), transaction_id: None }).await
    }

    pub async fn ask(&self, command: &impl ProstMessageExt) -> Result<Answer, Error> {
        let mut client = self.client.clone();
        let descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
        let info = client.get_flight_info(self.request(descriptor)).await.map_err(error_of)?;
        let mut info = info.into_inner();
        let ticket = info.endpoint.pop().and_then(|endpoint| endpoint.ticket).unwrap_or_default();
        let (outcome, schema) = (outcome_of(&info), info.try_decode_schema()?.into());
        let messages = client.do_get(self.request(ticket)).await.map(Response::into_inner);
        let messages = stream::iter([messages]).try_flatten().err_into();
        let mut batches = FlightRecordBatchStream::new_from_flight_data(messages).map_err(error_of);
        if outcome != Outcome::Rows {
            // It is done, whatever happens now. Reading to the end only frees the ticket.
            while let Some(Ok(_)) = batches.next().await {}
        }
        Ok(Answer { outcome, schema, batches: batches.boxed(), warrant: Default::default() })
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

    /// Reaches even a statement whose ticket was still on its way when its future was dropped.
    pub async fn cancel(&self) {
        self.tell("CancelStatements").await;
    }

    pub async fn close(&self) {
        self.tell("CloseSession").await;
    }

    /// If the server does not hear it, what it is about expires there.
    async fn tell(&self, action: &str) {
        let (mut client, request) = (self.client.clone(), self.request(Action::new(action, "")));
        let _ = tokio::time::timeout(FAREWELL, client.do_action(request)).await;
    }
}

fn endpoint(url: &Url, authority: Option<&Path>) -> Result<Endpoint> {
    let has_tls = match url.scheme() {
        "http" | "grpc" | "grpc+tcp" => false,
        "https" | "grpc+tls" => true,
        _ => {
            let schemes = "http://, https://, grpc:// or grpc+tls://";
            return Err(other(format!("--connect takes a server's {schemes} URL")));
        }
    };
    let host = url.host().ok_or_else(|| other("the URL in --connect has no host"))?;
    let port = url.port_or_known_default().unwrap_or(Protocol::Flight.default_address().port());
    let scheme = if has_tls { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{host}:{port}"));
    let endpoint = endpoint.map_err(|cause| other(format!("in --connect: {cause}")))?;
    let tls = match (has_tls, authority) {
        (false, None) => return Ok(endpoint),
        (false, Some(_)) => return Err(other("--tls-ca needs an https:// or grpc+tls:// URL")),
        (true, None) => ClientTlsConfig::new().with_native_roots(),
        (true, Some(file)) => {
            // tonic passes over a file without certificates in silence.
            read_certificates(file)?;
            let pem =
                std::fs::read(file).map_err(Failure::io(format!("read {}", file.display())))?;
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
        }
    };
    let tls = tls.domain_name(host.to_string().trim_matches(['[', ']']));
    endpoint.tls_config(tls).map_err(|cause| other(format!("cannot use TLS: {cause}")))
}

fn other(message: impl Into<String>) -> Failure {
    Failure::Other(message.into())
}
