//! A database as a node of a cluster.

mod errors;
mod secret;

use std::sync::Arc;

use fulmar_cluster::{Berth, Node};
use fulmar_exec::files::Address;
use fulmar_realtime::Store;

use crate::database::Shared;
use crate::{Database, Options, Result};

/// Takes the node's port, if there is to be one, and fits the other options to it.
pub(crate) fn bind(options: &mut Options) -> Result<Option<Berth>> {
    let Some(cluster) = options.cluster.clone() else { return Ok(None) };
    let berth = Berth::bind(cluster)?;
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

    Ok(node.join().await?)
}

impl Database {
    /// This process in its cluster, if it was opened with [`Options::cluster`].
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.0.node.as_ref()
    }
}
