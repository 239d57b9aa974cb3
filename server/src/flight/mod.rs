//! Arrow Flight SQL.
//!
//! gRPC calls stand alone, so what lasts between them is kept here under random names:
//!
//! ```text
//! Handshake ───────────────► a session, named by the bearer token that later calls carry
//! CreatePreparedStatement ─► a statement, named by its handle
//! GetFlightInfo ───────────► runs the statement; its rows wait under a ticket for one DoGet
//! ```

mod actions;
mod call;
mod channel;
mod idleness;
mod ingest;
mod leases;
mod metadata;
mod portable;
mod prepared;
mod service;
mod status;
mod tickets;
mod upload;

use std::sync::{Arc, Weak};
use std::time::Duration;

use fulmar_database::{Session, User};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::call::Client;
pub(crate) use self::channel::Channel;
use self::leases::Leases;
pub(crate) use self::portable::{batch as portable_batch, schema as portable_schema};
use self::prepared::Statement;
pub(crate) use self::status::{LEAVING, REFUSING, SERVER_HEADER, error_of};
use self::tickets::Pending;
pub(crate) use self::tickets::{Answer, outcome_of};
use crate::shared::Shared;

/// For each user. One more ends the one that has been idle longest.
const SESSIONS_MAX: usize = 1000;
/// What one user's prepared statements may hold, and likewise the results that await a DoGet.
const HELD_BYTES_MAX: usize = 256 << 20;
/// An unread result may keep another query from running.
const TICKET_IDLE_MAX: Duration = Duration::from_secs(60);

pub(crate) struct Flight {
    shared: Arc<Shared>,
    sessions: Leases<Arc<Client>>,
    /// Those of handshakes and those of connections.
    clients: Mutex<Vec<Weak<Client>>>,
    statements: Leases<Statement>,
    tickets: Leases<Pending>,
}

impl Flight {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            sessions: Leases::new(SESSIONS_MAX),
            clients: Mutex::default(),
            statements: Leases::new(HELD_BYTES_MAX),
            tickets: Leases::new(HELD_BYTES_MAX),
        }
    }

    fn new_client(&self, user: User, session: Session) -> Arc<Client> {
        let client = Arc::new(Client::new(user, session));
        self.clients.lock().push(Arc::downgrade(&client));
        client
    }

    /// Drops what clients have left behind.
    pub async fn expire_until(self: Arc<Self>, closing: CancellationToken) {
        let idle_max = self.shared.options.session_timeout;
        let period = (idle_max / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
        while closing.run_until_cancelled(tokio::time::sleep(period)).await.is_some() {
            self.tickets.expire(|_| idle_max.min(TICKET_IDLE_MAX));
            self.statements.expire(|_| idle_max);
            self.sessions.expire(|client| match client.is_in_use() {
                true => Duration::MAX,
                false => idle_max,
            });
            self.clients.lock().retain(|client| client.strong_count() > 0);
            let clients = self.clients.lock().clone();
            for client in clients.iter().filter_map(Weak::upgrade) {
                if let Err(error) = client.idleness.expire(&client.session).await {
                    tracing::warn!(%error, "cannot roll back an idle transaction");
                }
            }
        }
    }
}
