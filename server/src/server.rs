//! A running server.

use std::net::SocketAddr;
use std::sync::Arc;

use fulmar_database::{Database, Error, ErrorKind, Result};
use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::flight::Flight;
use crate::listener::Listener;
use crate::metrics::Metrics;
use crate::postgres::Postgres;
use crate::seats::Seats;
use crate::shared::Shared;
use crate::tls::Tls;
use crate::watchdog::Watchdog;
use crate::web::Web;
use crate::{Protocol, ServerOptions, admin, http};

/// How many connections the system holds until they are accepted.
const BACKLOG: u32 = 4096;

/// Serves a database over HTTP, Arrow Flight SQL and the Postgres wire.
///
/// Dropping it ends every connection at once; [`Self::shut_down`] is gentler.
pub struct Server {
    shared: Arc<Shared>,
    addresses: Vec<(Protocol, SocketAddr)>,
    closing: CancellationToken,
    tasks: JoinSet<()>,
    _watchdog: Watchdog,
}

impl Server {
    /// Returns once it is listening, and is the database's writer or a node of its cluster.
    pub fn start(database: &Database, options: ServerOptions) -> BoxFuture<'static, Result<Self>> {
        Box::pin(Self::listen(database.clone(), options))
    }

    async fn listen(database: Database, options: ServerOptions) -> Result<Self> {
        let tls = options.tls.as_ref().map(Tls::load).transpose()?;
        check_addresses(&options)?;
        database.check_can_serve().await?;
        let mut sockets = Vec::new();
        for protocol in Protocol::ALL {
            if let Some(address) = options.address(protocol) {
                sockets.push((protocol, bind(protocol, address)?));
            }
        }
        admin::set_up(&database, &options).await?;

        let (seats, watchdog) = (Seats::new(options.connections_max), Watchdog::start()?);
        let (stopping, closing) = (CancellationToken::new(), CancellationToken::new());
        let metrics = Metrics::new(&database);
        let shared = Arc::new(Shared { database, options, tls, stopping, metrics });
        let (mut tasks, mut addresses) = (JoinSet::new(), Vec::new());
        let flight = Arc::new(Flight::new(shared.clone()));
        tasks.spawn(flight.clone().expire_until(closing.clone()));
        for (protocol, (socket, address)) in sockets {
            let (seats, closing) = (seats.clone(), closing.clone());
            let listener = Listener { protocol, socket, shared: shared.clone(), seats, closing };
            let web = |routes| Arc::new(Web::new(&shared, routes, flight.clone()));
            match protocol {
                Protocol::Http => tasks.spawn(listener.run(web(http::routes(shared.clone())))),
                Protocol::Flight => tasks.spawn(listener.run(web(http::wrong_port()))),
                Protocol::Postgres => {
                    tasks.spawn(listener.run(Arc::new(Postgres::new(shared.clone()))))
                }
            };
            tracing::info!(protocol = protocol.name(), %address, "listening");
            addresses.push((protocol, address));
        }
        Ok(Self { shared, addresses, closing, tasks, _watchdog: watchdog })
    }

    /// Where a protocol listens, unless it is off.
    pub fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        self.addresses.iter().find(|(other, _)| *other == protocol).map(|(_, address)| *address)
    }

    /// Reports itself unready and refuses new statements, gives running ones the grace period, and
    /// closes every connection. The database stays open, for its owner to close.
    pub async fn shut_down(mut self) {
        tracing::info!("shutting down");
        self.shared.stopping.cancel();
        self.shared.database.drain(self.shared.options.shutdown_grace).await;
        self.closing.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}

fn check_addresses(options: &ServerOptions) -> Result<()> {
    let addresses: Vec<_> = Protocol::ALL.iter().filter_map(|it| options.address(*it)).collect();
    if addresses.is_empty() {
        return Err(Error::invalid("every protocol is off; give at least one an address"));
    }
    match addresses.iter().find(|address| !address.ip().to_canonical().is_loopback()) {
        Some(address) if options.tls.is_none() && !options.allows_plaintext => {
            Err(Error::invalid(format!(
                "other machines can reach {address}, and passwords and rows would cross the \
                 network unencrypted; give --tls-cert and --tls-key, or --allow-plaintext if the \
                 network is trusted or a proxy does the encrypting"
            )))
        }
        _ => Ok(()),
    }
}

fn bind(protocol: Protocol, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let bound = socket.and_then(|socket| {
        // On Windows this would let another process take the port over.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        let address = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, address))
    });
    bound.map_err(|cause| {
        let flag = protocol.name();
        let message =
            format!("cannot listen on {address}: {cause}; give --{flag} another address, or `off`");
        Error::new(ErrorKind::Unavailable, message)
    })
}
