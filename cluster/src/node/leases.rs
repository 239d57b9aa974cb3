//! How nodes find each other: each keeps an object in `nodes/` that says where it is.
//!
//! A round costs a node one put and one listing. It reads only the leases of nodes that do not
//! answer it, and deletes one that stays the same for several of its own rounds. So no clocks are
//! compared. A lease that is deleted by mistake is back at its holder's next round.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::stored::{seal, unseal};
use fulmar_realtime::Result;
use futures::TryStreamExt;
use object_store::Error::NotFound;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::NodeId;
use super::peers::{Card, Peers};

/// The folder of a database that holds the leases of its nodes.
pub const NODES_FOLDER: &str = "nodes";
const MAGIC: &[u8; 4] = b"FNOD";
/// For how many rounds a silent node keeps its lease without renewing it.
const IDLE_ROUNDS_MAX: u32 = 3;

pub(super) struct Leases {
    objects: Arc<dyn ObjectStore>,
    peers: Arc<Peers>,
    renewals: u64,
    /// The leases of silent nodes, and for how many rounds each has been as it is.
    idle: HashMap<Path, (Bytes, u32)>,
}

impl Leases {
    pub fn new(objects: Arc<dyn ObjectStore>, peers: Arc<Peers>) -> Self {
        Self { objects, peers, renewals: 0, idle: HashMap::new() }
    }

    /// The put comes first, so that of two nodes that start at once, one finds the other.
    pub async fn round(&mut self) -> Result<()> {
        self.renewals += 1;
        let lease = seal(MAGIC, &(&self.peers.card, self.renewals))?;
        self.objects.put(&path(&self.peers.card.id), lease.into()).await?;
        let listed: Vec<ObjectMeta> =
            self.objects.list(Some(&NODES_FOLDER.into())).try_collect().await?;
        let mut idle = std::mem::take(&mut self.idle);
        let answering: Vec<_> = self.peers.members().iter().map(|it| path(&it.id)).collect();
        let mut holders = answering.clone();
        for ObjectMeta { location: lease, .. } in listed {
            if !answering.contains(&lease) && self.inspect(&lease, idle.remove(&lease)).await? {
                holders.push(lease);
            }
        }
        self.peers.forget_silent(|id| !holders.contains(&path(id)));
        Ok(())
    }

    /// Meets the holder of a lease, or deletes it. Returns whether it is still there.
    async fn inspect(&mut self, lease: &Path, before: Option<(Bytes, u32)>) -> Result<bool> {
        let Some(bytes) = read(&*self.objects, lease).await? else { return Ok(false) };
        let rounds = before.filter(|(before, _)| *before == bytes).map_or(0, |(_, it)| it + 1);
        if rounds >= IDLE_ROUNDS_MAX {
            return self.delete(lease).await.map(|()| false);
        }
        match unseal::<(Card, u64)>(MAGIC, &bytes) {
            Ok((card, _)) => self.peers.meet(card),
            Err(error) => tracing::warn!(%lease, %error, "cannot read a node's lease"),
        }
        self.idle.insert(lease.clone(), (bytes, rounds));
        Ok(true)
    }

    pub async fn release(&self) -> Result<()> {
        self.delete(&path(&self.peers.card.id)).await
    }

    async fn delete(&self, lease: &Path) -> Result<()> {
        match self.objects.delete(lease).await {
            Ok(()) | Err(NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Whether this run of a node has its lease in the database.
pub(super) async fn is_leased(peers: &Peers, card: &Card) -> Result<bool> {
    let bytes = read(&**peers.store.objects(), &path(&card.id)).await?;
    let stored = bytes.and_then(|bytes| unseal::<(Card, u64)>(MAGIC, &bytes).ok());
    Ok(stored.is_some_and(|(stored, _)| stored.run == card.run))
}

async fn read(objects: &dyn ObjectStore, lease: &Path) -> Result<Option<Bytes>> {
    match async { objects.get(lease).await?.bytes().await }.await {
        Err(NotFound { .. }) => Ok(None),
        bytes => Ok(Some(bytes?)),
    }
}

fn path(id: &NodeId) -> Path {
    let name =
        id.as_str().replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "_");
    Path::from(NODES_FOLDER).join(format!("{name}.node"))
}
