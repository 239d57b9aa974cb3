//! The calling side: a channel to one run of one node.

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, ConnectError, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::frames::{self, Frame};
use super::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PATH_PREFIX, STREAM_WINDOW_BYTES, TOKEN_HEADER};
use crate::{ClusterOptions, Member, NodeId, PeerError, Replies};

/// It connects when first used, and again after a failure. Its pings fail every call on it once the
/// other side has been silent for too long.
pub(crate) struct Link {
    to: NodeId,
    channel: Channel,
    token: AsciiMetadataValue,
}

impl Link {
    pub fn new(
        to: &Member,
        token: &str,
        options: &ClusterOptions,
        network: &Handle,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut endpoint = Endpoint::from_shared(to.url.to_string())?
            .connect_timeout(options.patience)
            .http2_keep_alive_interval(options.heartbeat())
            .keep_alive_timeout(options.patience)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        if let Some(tls) = &options.tls {
            let host = to.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let config = ClientTlsConfig::new().domain_name(host).timeout(options.patience);
            endpoint = endpoint.tls_config(match &tls.authorities {
                Some(pem) => config.ca_certificate(Certificate::from_pem(pem)),
                None => config.with_native_roots(),
            })?;
        }
        let mut token: AsciiMetadataValue = token.parse()?;
        token.set_sensitive(true);
        // The channel's tasks run where it is made.
        let _network = network.enter();
        Ok(Self { to: to.id.clone(), channel: endpoint.connect_lazy(), token })
    }

    pub async fn call(&self, method: &str, request: Bytes) -> Result<Replies, PeerError> {
        match self.send(method, request).await? {
            Ok(frames) => Ok(frames::to_replies(self.to.clone(), frames)),
            Err(status) => Err(self.failure(&status)),
        }
    }

    /// Whether what answers is the run that the link was made for, and not another node.
    pub async fn reaches_its_run(&self) -> Result<bool, PeerError> {
        match self.send("nothing", Bytes::new()).await? {
            Err(status) if status.code() == Code::Unauthenticated => Ok(false),
            Err(status) if status.code() != Code::Unimplemented => Err(self.failure(&status)),
            _ => Ok(true),
        }
    }

    async fn send(
        &self,
        method: &str,
        request: Bytes,
    ) -> Result<Result<Streaming<Frame>, Status>, PeerError> {
        let path = PathAndQuery::try_from(format!("{PATH_PREFIX}{method}"));
        let path = path.map_err(|error| self.not_sent(&error.to_string()))?;
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|error| self.not_sent(&error.to_string()))?;
        let codec = ProstCodec::<Bytes, Frame>::default();
        let mut request = Request::new(request);
        request.metadata_mut().insert(TOKEN_HEADER, self.token.clone());
        Ok(client.server_streaming(request, path, codec).await.map(Response::into_inner))
    }

    fn failure(&self, status: &Status) -> PeerError {
        let mut cause = frames::cause_of(status);
        // What rustls makes of an answer in plain text.
        if cause.contains("InvalidContentType") {
            cause = "it does not use TLS; give --tls-cert and --tls-key to all or none".into();
        }
        let was_turned_away = matches!(status.code(), Code::Unauthenticated | Code::Unimplemented);
        if was_turned_away || frames::sources(status).any(|error| error.is::<ConnectError>()) {
            return self.not_sent(&cause);
        }
        frames::lost(&self.to, &cause)
    }

    pub fn not_sent(&self, cause: &str) -> PeerError {
        PeerError::NotSent(format!("cannot reach node {}: {cause}", self.to))
    }

    pub fn silent(&self) -> PeerError {
        frames::lost(&self.to, "it does not answer")
    }
}

/// The reply of a method that has just one.
pub(crate) async fn only_reply(from: &NodeId, replies: Replies) -> Result<Bytes, PeerError> {
    let mut replies: Vec<Bytes> = replies.try_collect().await?;
    replies.pop().ok_or_else(|| frames::lost(from, "it gave no reply"))
}
