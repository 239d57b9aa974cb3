//! Finding the receipts of idempotency keys, and keeping their bundles beside the checkpoints.

use std::sync::Arc;

use fulmar_catalog::stored::FormatError;
use fulmar_catalog::{Receipt, ReceiptKey, Receipts, Version};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::log::numbered_name;
use crate::root::{delete_all, list_numbered};
use crate::{Result, Store, StoreError, Transaction};

const FOLDER: &str = "checkpoints";
const SUFFIX: &str = ".keys";
const LOADS_AT_ONCE: usize = 8;

fn path(version: Version) -> Path {
    Path::from(FOLDER).join(numbered_name(version.0, SUFFIX))
}

impl Store {
    /// The receipt of the write that had this key, if that is still remembered. Outside a cluster
    /// it takes the right to write. Within one, a key that it misses is found at the commit.
    pub async fn receipt(&self, key: ReceiptKey) -> Result<Option<Receipt>> {
        if !self.is_leader() {
            self.prepare_to_write().await?;
        }
        let mut receipts = self.current().receipts.clone();
        if let Err(error) = self.load_bundles(&receipts).await {
            if self.is_leader() {
                return Err(error);
            }
            // The leader may have deleted a bundle that has expired since.
            receipts = self.latest().await?.receipts.clone();
            self.load_bundles(&receipts).await?;
        }
        let found = receipts.find(key, self.clock().now());
        // A record can be read although its sync failed or never came. One of ours makes it durable.
        if found.is_some() && !self.leader.has_appended() {
            self.commit(Transaction::default()).await?;
        }
        Ok(found)
    }

    /// Reads the bundles of receipts that a checkpoint only named.
    pub(crate) async fn load_bundles(&self, receipts: &Receipts) -> Result<()> {
        let unloaded = receipts.bundles().iter().filter(|bundle| !bundle.is_loaded());
        let loads = unloaded.map(Arc::clone).map(|bundle| async move {
            let path = path(bundle.version);
            let loaded = match self.objects().get(&path).await {
                Err(object_store::Error::NotFound { .. }) => {
                    Err(FormatError::damaged("it is missing"))
                }
                found => bundle.load(&found?.bytes().await?),
            };
            loaded.map_err(|error| StoreError::unreadable(self.name_of(path), error))
        });
        let loads: Vec<_> = loads.collect();
        if loads.is_empty() {
            return Ok(());
        }
        stream::iter(loads).buffer_unordered(LOADS_AT_ONCE).try_collect().await
    }

    /// Saves the bundles that a checkpoint is about to name.
    pub(crate) async fn save_bundles(&self, receipts: &Receipts) -> Result<()> {
        if receipts.bundles().is_empty() {
            return Ok(());
        }
        let saved = list_numbered(self.objects(), FOLDER, SUFFIX).await?;
        for bundle in receipts.bundles() {
            if !saved.contains_key(&bundle.version.0)
                && let Some(bytes) = bundle.encode()
            {
                self.objects().put(&path(bundle.version), bytes?.into()).await?;
            }
        }
        Ok(())
    }

    /// An older checkpoint may still name them, but keys are only sought at the end of the log.
    pub(crate) async fn delete_expired_bundles(&self) -> Result<()> {
        let snapshot = self.current();
        let oldest = snapshot.receipts.bundles().first();
        let oldest = oldest.map_or(snapshot.version, |bundle| bundle.version);
        drop(snapshot);
        let saved = list_numbered(self.objects(), FOLDER, SUFFIX).await?;
        let expired = saved.range(..oldest.0).map(|(_, object)| object.location.clone());
        delete_all(self.objects(), expired.collect::<Vec<_>>()).await
    }
}
