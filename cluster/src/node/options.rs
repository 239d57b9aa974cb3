//! How a node joins a cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::ServerConfig;

use super::{Roles, Secret};

/// Makes a database a node of the cluster that its folder or bucket holds.
#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// Where this node listens for the others. Port 0 takes any free one.
    pub address: SocketAddr,
    /// The `HOST` or `HOST:PORT` at which they reach it, if that is not `address`.
    pub advertise: Option<String>,
    pub roles: Roles,
    /// Without one, nodes share a secret that the first of them stores with the database.
    pub secret: Option<Secret>,
    pub tls: Option<ClusterTls>,
    /// Lets a node without TLS listen beyond loopback.
    pub allows_plaintext: bool,
    /// How long a node may be silent before its calls fail and its work goes to others.
    pub patience: Duration,
    /// How often a node renews its lease in the store, and lists the others'.
    pub renewal: Duration,
    /// How long a write waits for there to be a leader.
    pub leader_wait: Duration,
}

impl ClusterOptions {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            advertise: None,
            roles: Roles::ALL,
            secret: None,
            tls: None,
            allows_plaintext: false,
            patience: Duration::from_millis(1500),
            renewal: Duration::from_secs(20),
            leader_wait: Duration::from_secs(20),
        }
    }

    /// How often a node asks each of the others how it is.
    pub(super) fn heartbeat(&self) -> Duration {
        (self.patience / 5).min(Duration::from_secs(1))
    }
}

/// Encrypts the traffic between nodes.
#[derive(Clone, Debug)]
pub struct ClusterTls {
    /// Holds a certificate for the host that this node advertises.
    pub server: Arc<ServerConfig>,
    /// In PEM, those who sign the nodes' certificates. `None` stands for the system's list.
    pub authorities: Option<Vec<u8>>,
}
