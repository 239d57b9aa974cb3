//! How a server is started.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

/// A way of talking to the server. Each has its own port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Flight,
    Postgres,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Http, Self::Flight, Self::Postgres];

    /// As flags, logs and metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Flight => "flight",
            Self::Postgres => "postgres",
        }
    }

    pub(crate) fn default_address(self) -> SocketAddr {
        let port = match self {
            Self::Http => 7480,
            Self::Flight => 7481,
            Self::Postgres => 7432,
        };
        (Ipv4Addr::LOCALHOST, port).into()
    }
}

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// How a server is started. By default, every protocol listens on loopback.
#[derive(Clone)]
pub struct ServerOptions {
    /// Where HTTP listens, if at all. Port 0 takes any free one.
    pub http: Option<SocketAddr>,
    pub flight: Option<SocketAddr>,
    pub postgres: Option<SocketAddr>,
    /// With it, no protocol accepts plain text.
    pub tls: Option<TlsFiles>,
    /// Lets a server without TLS listen beyond loopback.
    pub allows_plaintext: bool,
    /// Becomes the password of `admin`, whatever it was before.
    pub admin_password: Option<String>,
    /// Where the password of `admin` is written, if there is none yet and none is given.
    pub first_password_file: PathBuf,
    /// The most clients that are logged in at once, over all protocols.
    pub connections_max: usize,
    /// How long a connection may stay open without logging in.
    pub login_timeout: Duration,
    /// The largest upload over HTTP, or Flight message, both before and after decompression.
    pub body_bytes_max: usize,
    /// How long a thread stays awake for the next query of a lone, quick Postgres client.
    pub busy_poll: Duration,
    /// How long a Flight session outlives its last use.
    pub session_timeout: Duration,
    /// How long running statements may go on after a shutdown begins.
    pub shutdown_grace: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            http: Some(Protocol::Http.default_address()),
            flight: Some(Protocol::Flight.default_address()),
            postgres: Some(Protocol::Postgres.default_address()),
            tls: None,
            allows_plaintext: false,
            busy_poll: Duration::from_micros(150),
            admin_password: None,
            first_password_file: "fulmar-admin-password".into(),
            connections_max: 1000,
            login_timeout: Duration::from_secs(10),
            body_bytes_max: 256 << 20,
            session_timeout: Duration::from_secs(12 * 60 * 60),
            // Within the ten seconds that `docker stop` waits.
            shutdown_grace: Duration::from_secs(8),
        }
    }
}

impl ServerOptions {
    pub(crate) fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        match protocol {
            Protocol::Http => self.http,
            Protocol::Flight => self.flight,
            Protocol::Postgres => self.postgres,
        }
    }
}
