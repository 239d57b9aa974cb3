//! The state that moves with writes but is no part of the catalog, so that queries and kept plans
//! never notice it: the receipts of idempotency keys, and marks such as a source's offsets.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use fulmar_catalog::stored::FormatError;
use fulmar_catalog::{CatalogError, Receipts, StoredReceipts, Version};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use rpds::RedBlackTreeMapSync as Map;
use serde::{Deserialize, Serialize};

use crate::log::numbered_name;
use crate::root::{delete_all, list_numbered};
use crate::{Result, Store, StoreError, Transaction};

const FOLDER: &str = "checkpoints";
const SUFFIX: &str = ".keys";
const LOADS_AT_ONCE: usize = 8;

/// A copy shares all that is unchanged.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub receipts: Receipts,
    marks: Map<u64, (Version, Bytes)>,
}

/// Sets a small value, such as a source's offsets, together with a record's rows. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub id: u64,
    /// The record is refused, with [`CatalogError::MarkMoved`], unless the mark was last set at
    /// this version. Zero stands for a mark that is not set, and `None` for any.
    pub follows: Option<Version>,
    /// `None` removes the mark.
    pub value: Option<Bytes>,
}

/// A stored format: see [`fulmar_catalog::stored`] before changing it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredLedger {
    receipts: StoredReceipts,
    marks: Vec<(u64, (Version, Bytes))>,
}

impl Ledger {
    /// The version that last set the mark, and its value.
    pub fn mark(&self, id: u64) -> Option<(Version, &Bytes)> {
        self.marks.get(&id).map(|(version, value)| (*version, value))
    }

    /// Whether a new record may follow. Those that are replayed have passed this already.
    pub(crate) fn check(&self, transaction: &Transaction, now: SystemTime) -> Result<()> {
        if transaction.receipts.iter().any(|new| self.receipts.find(new.key, now).is_some()) {
            return Err(CatalogError::KeyTaken.into());
        }
        let has_moved = |mark: &Mark| {
            let last_set = self.mark(mark.id).map(|(version, _)| version).unwrap_or_default();
            mark.follows.is_some_and(|follows| follows != last_set)
        };
        match transaction.marks.iter().any(has_moved) {
            true => Err(CatalogError::MarkMoved.into()),
            false => Ok(()),
        }
    }

    pub(crate) fn note(&mut self, transaction: &Transaction, version: Version, time: SystemTime) {
        self.receipts.add(&transaction.receipts, version, time);
        for Mark { id, value, .. } in &transaction.marks {
            match value {
                Some(value) => self.marks.insert_mut(*id, (version, value.clone())),
                None => drop(self.marks.remove_mut(id)),
            }
        }
    }
}

impl From<&Ledger> for StoredLedger {
    fn from(ledger: &Ledger) -> Self {
        let marks = ledger.marks.iter().map(|(id, mark)| (*id, mark.clone())).collect();
        Self { receipts: (&ledger.receipts).into(), marks }
    }
}

impl From<StoredLedger> for Ledger {
    fn from(stored: StoredLedger) -> Self {
        Self { receipts: stored.receipts.into(), marks: stored.marks.into_iter().collect() }
    }
}

fn path(version: Version) -> Path {
    Path::from(FOLDER).join(numbered_name(version.0, SUFFIX))
}

impl Store {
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
        let oldest = snapshot.ledger.receipts.bundles().first();
        let oldest = oldest.map_or(snapshot.version, |bundle| bundle.version);
        drop(snapshot);
        let saved = list_numbered(self.objects(), FOLDER, SUFFIX).await?;
        let expired = saved.range(..oldest.0).map(|(_, object)| object.location.clone());
        delete_all(self.objects(), expired.collect::<Vec<_>>()).await
    }
}
