//! What the listeners of one server share.

use std::net::SocketAddr;

use fulmar_database::Database;
use tokio_util::sync::CancellationToken;

use crate::metrics::Metrics;
use crate::tls::Tls;
use crate::{Protocol, ServerOptions};

pub(crate) struct Shared {
    pub database: Database,
    pub options: ServerOptions,
    /// If it is there, no protocol accepts plain text.
    pub tls: Option<Tls>,
    /// Cancelled when the server begins to shut down.
    pub stopping: CancellationToken,
    pub metrics: Metrics,
}

impl Shared {
    /// Logs and counts a wrong password or token.
    pub fn failed_login(&self, protocol: Protocol, user: &str, peer: SocketAddr) {
        self.metrics.of(protocol).failed_logins.inc();
        // What is nobody's name may be a password or a token, given in the wrong place.
        let user = Some(user).filter(|name| self.database.users().exists(name));
        tracing::warn!(protocol = protocol.name(), user, %peer, "a login failed");
    }
}
