//! The Postgres wire protocol, version 3.
//!
//! ```text
//! socket ─wire─► startup ─► conversation ─► backend ─┬─► the Session, for all that touches data
//!                            │                       ├─► catalog, for queries of pg_catalog
//!                            └─ values, copy         └─► settings, cursors, prepared statements
//! ```
//!
//! A conversation knows messages, and a backend knows statements.

mod backend;
mod catalog;
mod conversation;
mod copy;
mod cursor;
mod eagerness;
mod extended;
mod fault;
mod scram;
mod settings;
mod startup;
mod statement;
mod values;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use fulmar_database::Canceller;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::listener::{Connection, Service};
use crate::shared::Shared;
use conversation::Conversation;
use startup::Greeting;

/// What the connections of one server share.
pub(crate) struct Postgres {
    shared: Arc<Shared>,
    tls: Option<TlsAcceptor>,
    cancellers: Mutex<HashMap<CancelKey, Canceller>>,
}

/// What a client must show, on a new connection, to cancel a statement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CancelKey {
    process: i32,
    secret: i32,
}

/// Keeps a cancel key in force.
struct Registration<'a>(&'a Postgres, CancelKey);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.cancellers.lock().remove(&self.1);
    }
}

impl Postgres {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let tls = shared.tls.as_ref().map(|tls| tls.acceptor(&[b"postgresql"]));
        Self { shared, tls, cancellers: Mutex::default() }
    }

    async fn converse(&self, socket: TcpStream, connection: &Connection) -> fault::Result<()> {
        let (mut wire, greeting) = startup::greet(socket, self.tls.as_ref()).await?;
        let login = match greeting {
            Ok(Greeting::Cancel(key)) => {
                let canceller = self.cancellers.lock().get(&key).cloned();
                canceller.inspect(Canceller::cancel);
                // libpq takes a TLS stream that ends unannounced for a request that failed.
                return Ok(wire.into_socket()?.shutdown().await?);
            }
            Ok(Greeting::Start(parameters)) => {
                startup::log_in(&mut wire, parameters, &self.shared, connection).await
            }
            Err(fault) => Err(fault),
        };
        let backend = match login {
            Ok(backend) => backend,
            Err(fault) => return wire.send_fault(&fault.fatal()).await,
        };
        let key = CancelKey { process: backend.process_id(), secret: rand::random() };
        self.cancellers.lock().insert(key, backend.session.canceller());
        let _registration = Registration(self, key);
        Conversation::new(wire, backend, &self.shared).run(key, connection).await
    }
}

impl Service for Postgres {
    async fn serve(self: Arc<Self>, socket: TcpStream, connection: Arc<Connection>) {
        if let Err(fault) = self.converse(socket, &connection).await {
            tracing::debug!(peer = %connection.peer, cause = fault.message, "connection lost");
        }
    }
}
