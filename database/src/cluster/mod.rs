//! A database as a node of a cluster.

mod errors;
mod guests;
mod orders;
mod queries;
mod secret;
mod shards;
mod small;
pub(crate) mod wire;
pub(crate) mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fulmar_cluster::{Berth, Node, Role};
use fulmar_exec::files::Address;
use fulmar_realtime::{Snapshot, Store};

pub(crate) use self::orders::Order;
pub(crate) use self::shards::Shards;
use crate::database::{Call, Shared};
use crate::{Database, Error, ErrorKind, Options, Result};

/// Health checks need no login, so they share one read of the log in this time.
const HEALTH_PERIOD: Duration = Duration::from_secs(1);
/// Less than a server gives a connection to log in, so that its client hears the cause.
const STRANGER_WAIT: Duration = Duration::from_secs(8);
/// No storage renews a shorter one in time.
const LEASE_MIN: Duration = Duration::from_millis(100);

/// Takes the node's port, if there is to be one, and fits the other options to it.
pub(crate) fn bind(options: &mut Options) -> Result<Option<Berth>> {
    let Some(cluster) = options.cluster.clone() else { return Ok(None) };
    if options.store.cluster_lease < LEASE_MIN {
        return Err(Error::invalid(format!("a cluster's lease must be {LEASE_MIN:?} or more")));
    }
    let berth = Berth::bind(cluster)?;
    options.store.is_clustered = true;
    Ok(Some(berth))
}

pub(crate) async fn start(
    berth: Berth,
    store: &Arc<Store>,
    address: &Address,
    options: &Options,
) -> Result<Arc<Node>> {
    store.mark_as_database().await?;
    let secret = match options.cluster.as_ref().and_then(|cluster| cluster.secret.clone()) {
        Some(given) => given,
        None => secret::stored(store, address).await?,
    };
    Ok(Node::start(berth, store.clone(), secret)?)
}

/// Registers the handlers, and only then lets the other nodes know of this one.
pub(crate) async fn join(shared: &Arc<Shared>) -> Result<()> {
    let Some(node) = &shared.node else { return Ok(()) };
    shared.sources.follow(node.changes());
    writes::serve(node, shared);
    orders::serve(node, shared);
    shared.upkeep.join(node);
    guests::serve(node, shared);

    Ok(node.join().await?)
}

impl Database {
    /// This process in its cluster, if it was opened with [`Options::cluster`].
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.0.node.as_ref()
    }

    /// Makes sure that a server can do its work. A lone one must be the writer, or become it. A
    /// node must be able to read the log, and answers queries even while nobody leads.
    #[inline(never)]
    pub fn check_can_serve(&self) -> Call<'_, ()> {
        if self.0.node.is_none() {
            return self.become_writer();
        }
        let lately = Instant::now().checked_sub(HEALTH_PERIOD);
        Box::pin(async move { self.0.latest_for_stranger(lately).await.map(drop) })
    }
}

impl Shared {
    /// As [`Store::latest_as_of`], for a client that has no statement to time out or cancel yet.
    pub(crate) async fn latest_for_stranger(&self, time: Option<Instant>) -> Result<Arc<Snapshot>> {
        let latest = self.tables.store.latest_as_of(time);
        if self.node.is_none() {
            return Ok(latest.await?);
        }
        let late = |_| {
            let message = format!(
                "this node could not read the log within {STRANGER_WAIT:?}; check the bucket or \
                 PostgreSQL, and try again"
            );
            Error::new(ErrorKind::Unavailable, message)
        };
        Ok(tokio::time::timeout(STRANGER_WAIT, latest).await.map_err(late)??)
    }

    pub(crate) fn check_takes_clients(&self) -> Result<()> {
        if self.node.as_ref().is_none_or(|node| node.me().roles.has(Role::Root)) {
            return Ok(());
        }
        let message = "this node takes no statements, as it lacks the role `root`; connect to one \
                       that has it";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
