//! The flags that make `fulmar serve` a node of a cluster.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fulmar_database::{ClusterOptions, Options, Roles, Secret, StoreOptions};
use humantime::parse_duration;

use super::serve::{Address, address, spelled};
use super::{Failure, Result};
use crate::ServerOptions;

pub(super) const SECRET_VARIABLE: &str = "FULMAR_CLUSTER_SECRET";

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Joining {
    /// Join the other nodes of this database, and listen for them at HOST:PORT or a port on loopback
    #[arg(long, env = "FULMAR_CLUSTER", value_name = "ADDR", value_parser = address)]
    cluster: Option<Address>,
    /// The HOST or HOST:PORT at which they reach this node [default: that of --cluster]
    #[arg(long, env = "FULMAR_ADVERTISE", value_name = "ADDR", requires = "cluster")]
    advertise: Option<String>,
    /// The work that this node takes [default: root,data,ingest,compact]
    #[arg(long, env = "FULMAR_ROLES", requires = "cluster")]
    roles: Option<Roles>,
    /// A file that holds the nodes' secret, in place of FULMAR_CLUSTER_SECRET
    #[arg(long, env = "FULMAR_CLUSTER_SECRET_FILE", value_name = "FILE", requires = "cluster")]
    pub cluster_secret_file: Option<PathBuf>,
    /// The authority that signed the nodes' certificates, in PEM [default: the system's]
    #[arg(long, env = "FULMAR_CLUSTER_CA", value_name = "FILE")]
    #[arg(requires = "cluster", requires = "tls_cert")]
    cluster_ca: Option<PathBuf>,
    /// How long a node may be silent before its work goes to others
    #[arg(long, env = "FULMAR_CLUSTER_PATIENCE", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(ClusterOptions::new((Ipv4Addr::LOCALHOST, 0).into()).patience))]
    cluster_patience: Duration,
    /// How long after the leader falls silent another node may replace it
    #[arg(long, env = "FULMAR_LEASE", value_name = "TIME", value_parser = parse_duration)]
    #[arg(default_value = spelled(StoreOptions::default().cluster_lease))]
    lease: Duration,
}

impl Joining {
    pub fn apply(
        &self,
        database: &mut Options,
        server: &ServerOptions,
        secret: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<()> {
        let Some(Address(Some(address))) = self.cluster else { return Ok(()) };
        let secret = secret()?.as_deref().map(Secret::new).transpose().map_err(Failure::Other)?;
        let tls = server.tls.as_ref().map(|files| files.for_cluster(self.cluster_ca.as_deref()));
        database.store.cluster_lease = self.lease;
        database.cluster = Some(ClusterOptions {
            advertise: self.advertise.clone(),
            roles: self.roles.unwrap_or(Roles::ALL),
            secret,
            tls: tls.transpose()?,
            allows_plaintext: server.allows_plaintext,
            patience: self.cluster_patience,
            ..ClusterOptions::new(address)
        });
        Ok(())
    }
}
