//! The answering side: accepts connections, checks who calls, and finds the handler.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::RwLock;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use super::frames::{Frame, Method};
use super::offload::offload;
use super::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PATH_PREFIX, STREAM_WINDOW_BYTES, TOKEN_HEADER};
use crate::node::secret::Claim;
use crate::{ClusterOptions, Handler, Secret};

/// The one method that is answered on the network's threads.
pub(crate) const HEARTBEAT: &str = "heartbeat";

/// Connections that have shown no token yet. Any more wait in the system's queue.
const STRANGERS_MAX: usize = 256;
const STRANGER_TIME: Duration = Duration::from_secs(5);
/// Calls that are under way on one connection. Any more wait at the caller.
const CALLS_MAX: u32 = 1 << 16;

pub(crate) struct Door {
    secret: Secret,
    run: u128,
    options: ClusterOptions,
    /// The database's runtime.
    work: Handle,
    pub handlers: RwLock<HashMap<&'static str, Arc<dyn Handler>>>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Door {
    pub fn new(secret: Secret, run: u128, options: ClusterOptions) -> Self {
        Self {
            secret,
            run,
            options,
            work: Handle::current(),
            handlers: RwLock::default(),
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        }
    }

    pub fn open(self: &Arc<Self>, listener: TcpListener, network: &Handle) {
        let accepting =
            self.closing.clone().run_until_cancelled_owned(self.clone().accept(listener));
        self.connections.spawn_on(accepting, network);
    }

    /// Takes no more calls, and gives those under way a little time to end.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        drop(timeout(self.options.patience, self.connections.wait()).await);
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let strangers = Arc::new(Semaphore::new(STRANGERS_MAX));
        let tls = self.options.tls.as_ref().map(|tls| {
            let mut config = (*tls.server).clone();
            config.alpn_protocols = vec![b"h2".to_vec()];
            TlsAcceptor::from(Arc::new(config))
        });
        while let Ok(stranger) = strangers.clone().acquire_owned().await {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection from another node");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let known = CancellationToken::new();
            let serving = self.clone().secure(socket, tls.clone(), known.clone());
            self.connections.spawn(async move {
                let mut serving = pin!(serving);
                tokio::select! {
                    () = known.cancelled() => drop(stranger),
                    () = &mut serving => return,
                    () = sleep(STRANGER_TIME) => return,
                }
                serving.await;
            });
        }
    }

    async fn secure(
        self: Arc<Self>,
        socket: TcpStream,
        tls: Option<TlsAcceptor>,
        known: CancellationToken,
    ) {
        socket.set_nodelay(true).ok();
        let Some(tls) = tls else { return self.converse(socket, known).await };
        if let Ok(socket) = tls.accept(socket).await {
            self.converse(socket, known).await;
        }
    }

    /// The compiler cannot tell that an `async fn` which holds the connection is `Send`.
    fn converse<S>(self: Arc<Self>, socket: S, known: CancellationToken) -> BoxFuture<'static, ()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let door = self.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            door.admit(request.map(Body::new), &known).map(Ok::<_, Infallible>)
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.options.patience)
            .keep_alive_timeout(self.options.patience)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(CALLS_MAX)
            // Callers cancel in bursts, when a query ends or a hedge wins.
            .max_pending_accept_reset_streams(4096_usize)
            .serve_connection(TokioIo::new(socket), service);
        let mut connection = Box::pin(connection);
        let mut closing = Box::pin(self.closing.clone().cancelled_owned().fuse());
        Box::pin(poll_fn(move |context| {
            if closing.poll_unpin(context).is_ready() {
                connection.as_mut().graceful_shutdown();
            }
            connection.poll_unpin(context).map(drop)
        }))
    }

    fn admit(&self, mut request: Request<Body>, known: &CancellationToken) -> Responding {
        let (token, claim) = (request.headers_mut().remove(TOKEN_HEADER), Claim::MayCall(self.run));
        if !token.is_some_and(|token| self.secret.has_signed(claim, token.as_bytes())) {
            return turn_away(Status::unauthenticated(
                "it has restarted, or has another secret; give every node the same one",
            ));
        }
        known.cancel();
        let method = request.uri().path().strip_prefix(PATH_PREFIX);
        let is_heartbeat = method == Some(HEARTBEAT);
        let handler = method.and_then(|method| self.handlers.read().get(method).cloned());
        let Some(handler) = handler else {
            let path = request.uri().path();
            return turn_away(Status::unimplemented(format!("it does not serve {path}")));
        };
        let work = answer(handler, request);
        if is_heartbeat {
            return work;
        }
        let runtime = self.work.clone();
        Box::pin(async move { offload(&runtime, work).await })
    }
}

type Responding = BoxFuture<'static, Response<Body>>;

fn turn_away(status: Status) -> Responding {
    Box::pin(ready(status.into_http()))
}

fn answer(handler: Arc<dyn Handler>, request: Request<Body>) -> Responding {
    let codec = ProstCodec::<Frame, Bytes>::default();
    let mut server = Grpc::new(codec).max_decoding_message_size(usize::MAX);
    Box::pin(async move { server.server_streaming(Method(handler), request).await })
}
