//! Accepts connections, and bounds how many there are and how long strangers stay.
//!
//! A connection starts as a stranger, and takes one of the seats when it logs in. The two are
//! counted apart, so that a full server can still say that it is full, and answer health checks.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fulmar_database::{Client, Result, Session, User};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Protocol;
use crate::seats::{Seat, Seats};
use crate::shared::Shared;

/// For each listener. Any more wait in the system's queue.
const STRANGERS_MAX: usize = 1024;
/// How long a connection that has been told to stop may take to send its last bytes.
const PARTING: Duration = Duration::from_secs(1);
/// A client that has vanished loses its seat a few minutes later.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));

/// Speaks one protocol.
pub(crate) trait Service: Send + Sync + 'static {
    /// Serves a connection to its end. The future is dropped if the client is too slow to log in,
    /// or outstays a shutdown.
    fn serve(
        self: Arc<Self>,
        socket: TcpStream,
        connection: Arc<Connection>,
    ) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Connection {
    pub peer: SocketAddr,
    protocol: Protocol,
    shared: Arc<Shared>,
    seats: Arc<Seats>,
    seat: Mutex<Option<Seat>>,
    stranger: Mutex<Option<OwnedSemaphorePermit>>,
    stop: CancellationToken,
}

impl Connection {
    /// Seats a client that has proved who it is, which lifts the time limit on strangers.
    pub fn admit(&self, user: &User) -> Result<()> {
        let mut seat = self.seat.lock();
        if seat.is_none() {
            let taken = self.seats.take(user.id(), self.shared.database.users().is_superuser(user));
            let refused = &self.shared.metrics.of(self.protocol).refused_connections;
            *seat = Some(taken.inspect_err(|_| _ = refused.inc())?);
            self.stranger.lock().take();
        }
        Ok(())
    }

    /// A session for a client that has been admitted.
    pub fn session(&self, shared: &Shared, user: User) -> Session {
        self.session_over(self.protocol, shared, user)
    }

    /// The same, for a client that may speak another protocol than its port's.
    pub fn session_over(&self, protocol: Protocol, shared: &Shared, user: User) -> Session {
        let (protocol, address) = (protocol.name(), Some(self.peer));
        shared.database.session_for(Client { user, protocol, address })
    }

    /// Returns when the connection should close as soon as it is idle.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }
}

pub(crate) struct Listener {
    pub protocol: Protocol,
    pub socket: TcpListener,
    pub shared: Arc<Shared>,
    /// The same for all the listeners of a server.
    pub seats: Arc<Seats>,
    /// Cancelled once no statement runs any more.
    pub closing: CancellationToken,
}

impl Listener {
    /// Accepts connections until the server closes, and then ends them.
    pub async fn run(self, service: Arc<impl Service>) {
        let strangers = Arc::new(Semaphore::new(STRANGERS_MAX));
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = self.closing.cancelled() => break,
                Some(_) = connections.join_next() => {}
                Some((socket, connection)) = self.accept(&strangers) => {
                    connections.spawn(supervise(service.clone(), socket, connection));
                }
            }
        }
        drop(self.socket);
        let _ = timeout(PARTING, async { while connections.join_next().await.is_some() {} }).await;
        // One whose thread is held by a query cannot end until that does.
        let _ = timeout(PARTING / 4, connections.shutdown()).await;
    }

    async fn accept(&self, strangers: &Arc<Semaphore>) -> Option<(TcpStream, Connection)> {
        let stranger = strangers.clone().acquire_owned().await.ok()?;
        let (socket, peer) = loop {
            match self.socket.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => {
                    tracing::warn!(protocol = self.protocol.name(), %error, "cannot accept");
                    // Most likely there are no file descriptors left, until someone leaves.
                    sleep(Duration::from_millis(100)).await;
                }
            }
        };
        // These fail only if the client has already gone, which the first read will tell.
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
        // Whoever comes during a shutdown stays long enough to be told of it.
        let stopping = &self.shared.stopping;
        let stop = if stopping.is_cancelled() { &self.closing } else { stopping };
        let connection = Connection {
            peer,
            protocol: self.protocol,
            shared: self.shared.clone(),
            seats: self.seats.clone(),
            seat: Mutex::new(None),
            stranger: Mutex::new(Some(stranger)),
            stop: stop.child_token(),
        };
        Some((socket, connection))
    }
}

async fn supervise(service: Arc<impl Service>, socket: TcpStream, connection: Connection) {
    let connection = Arc::new(connection);
    let metrics = connection.shared.metrics.of(connection.protocol);
    metrics.accepted_connections.inc();
    let _open = Counted::new(&metrics.open_connections);
    let mut serving = pin!(service.serve(socket, connection.clone()));
    if timeout(connection.shared.options.login_timeout, &mut serving).await.is_ok() {
        return;
    }
    let is_stranger = || connection.stranger.lock().is_some();
    if is_stranger() {
        connection.stop.cancel();
        // A request that arrived at the last moment is still answered.
        if timeout(PARTING, &mut serving).await.is_ok() || is_stranger() {
            return;
        }
    }
    serving.await;
}

/// Adds one to a gauge for as long as it lives.
struct Counted<'a>(&'a Gauge);

impl<'a> Counted<'a> {
    fn new(gauge: &'a Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
