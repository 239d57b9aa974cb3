//! A connection that speaks HTTP/1.1 or HTTP/2. Its gRPC calls go to Flight, and its other
//! requests to the routes of its port; so a Flight client may be given the HTTP address too.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use axum::http::header::CONTENT_TYPE;
use futures::FutureExt;
use futures::future::Either;
use hyper::body::Incoming;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::flight::{Channel, Flight};
use crate::listener::{Connection, Service};
use crate::shared::Shared;
use crate::wakes::without_self_wakes;

/// A connection without a request for this long, or up to twice as long, is closed. Longer than
/// proxies keep theirs, so that they are the ones to close.
const IDLE_TIME: Duration = Duration::from_secs(15 * 60);
const HEADER_BYTES_MAX: u32 = 64 << 10;
const STREAMS_MAX: u32 = 256;
/// How much of an upload may be on its way. HTTP/2's own 64 KiB would stall a distant client.
const WINDOW_BYTES: u32 = 4 << 20;

pub(crate) struct Web {
    tls: Option<TlsAcceptor>,
    builder: Builder<TokioExecutor>,
    routes: TowerToHyperService<Router>,
    flight: Arc<Flight>,
}

impl Web {
    pub fn new(shared: &Shared, routes: Router, flight: Arc<Flight>) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http2()
            .max_header_list_size(HEADER_BYTES_MAX)
            .max_concurrent_streams(STREAMS_MAX)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES);
        let tls = shared.tls.as_ref().map(|tls| tls.acceptor(&[b"h2", b"http/1.1", b"http/1.0"]));
        Self { tls, builder, routes: TowerToHyperService::new(routes), flight }
    }

    async fn serve_stream(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        connection: Arc<Connection>,
    ) {
        let channel = Arc::new(Channel::new(self.flight.clone(), connection.clone()));
        let was_used = AtomicBool::new(false);
        let service = service_fn(|mut request: Request<Incoming>| {
            was_used.store(true, Relaxed);
            if is_grpc(&request) {
                return Either::Left(
                    channel.clone().call(request).map(Ok::<_, Infallible>).boxed(),
                );
            }
            request.extensions_mut().insert(connection.clone());
            Either::Right(self.routes.call(request))
        });
        // One timer for the connection, rather than one for each request.
        let idle = async {
            loop {
                tokio::time::sleep(IDLE_TIME).await;
                if !was_used.swap(false, Relaxed) && !channel.holds_sessions() {
                    break;
                }
            }
        };
        let mut serving = pin!(self.builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = without_self_wakes(&mut serving) => return,
            () = connection.stopping() => {}
            () = idle => {}
        }
        serving.as_mut().graceful_shutdown();
        // An error here is the client's way of leaving.
        let _ = serving.await;
    }
}

impl Service for Web {
    async fn serve(self: Arc<Self>, socket: TcpStream, connection: Arc<Connection>) {
        let Some(tls) = &self.tls else { return self.serve_stream(socket, connection).await };
        match tls.accept(socket).await {
            Ok(stream) => self.serve_stream(stream, connection).await,
            Err(error) => tracing::info!(peer = %connection.peer, %error, "a TLS handshake failed"),
        }
    }
}

fn is_grpc(request: &Request<Incoming>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
}
