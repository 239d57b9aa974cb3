//! Checkpoints, and letting go of the history before them.
//!
//! A checkpoint is a whole snapshot, memtables included. So the log before it can go even while a
//! quiet table has a few rows that are not worth a file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt64Type;
use arrow::error::ArrowError;
use bytes::Bytes;
use fulmar_catalog::stored::{FormatError, decode_catalog, encode_catalog, seal, unseal};
use fulmar_catalog::{Change, HistoryChange, StoredReceipts, TableId, Version};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::log::numbered_name;
use crate::memtable::{Run, with_columns};
use crate::record::StoredTime;
use crate::root::{delete_all, list_numbered};
use crate::{Result, Snapshot, Store, StoreError, Transaction, rows};

const FOLDER: &str = "checkpoints";
const SUFFIX: &str = ".checkpoint";
const MAGIC: &[u8; 4] = b"FCKP";

/// Replaying this much of the log takes a few tens of milliseconds.
const LOG_BYTES_MIN: usize = 4 << 20;

/// A stored format: see [`fulmar_catalog::stored`] before changing it.
#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    version: u64,
    catalog: Bytes,
    runs: Vec<StoredRun>,
    #[serde(default)]
    receipts: StoredReceipts,
    #[serde(default)]
    committed_at: StoredTime,
}

#[derive(Serialize, Deserialize)]
struct StoredRun {
    table: u64,
    since: StoredTime,
    /// The live rows, with their versions and, since format 3, their ordinals as last columns.
    rows: Bytes,
}

/// The checkpoint, and how much of it is the catalog.
fn encode(snapshot: &Snapshot) -> Result<(Vec<u8>, usize), FormatError> {
    let mut runs = Vec::new();
    for (table, memtable) in snapshot.memtables() {
        for run in memtable.runs() {
            let rows = run.to_batch(&table.definition).and_then(|batch| rows::encode(&batch));
            let rows = rows.map_err(FormatError::unstorable)?;
            runs.push(StoredRun { table: table.id.0, since: run.since.into(), rows });
        }
    }
    let catalog = Bytes::from(encode_catalog(&snapshot.catalog)?);
    let stored = StoredCheckpoint {
        version: snapshot.version.0,
        catalog,
        runs,
        receipts: (&snapshot.receipts).into(),
        committed_at: snapshot.committed_at,
    };
    Ok((seal(MAGIC, &stored)?, stored.catalog.len()))
}

fn decode(bytes: &[u8], version: Version) -> Result<Snapshot, FormatError> {
    let stored: StoredCheckpoint = unseal(MAGIC, bytes)?;
    if stored.version != version.0 {
        return Err(FormatError::damaged(format!("it holds version {}", stored.version)));
    }
    let mut snapshot = Snapshot::of(decode_catalog(&stored.catalog)?, version);
    (snapshot.receipts, snapshot.committed_at) = (stored.receipts.into(), stored.committed_at);
    let mut counts = BTreeMap::new();
    for StoredRun { table, since, rows } in stored.runs {
        let table = snapshot.catalog.table(TableId(table));
        let table = table.ok_or_else(|| FormatError::damaged("it holds rows of no table"))?;
        let run = rows::decode(&rows)
            .and_then(|batch| match batch.num_columns() - table.definition.columns.len() {
                1 => with_ordinals(batch, counts.entry(table.id).or_default()),
                _ => Ok(batch),
            })
            .and_then(|batch| Run::from_batch(&table.definition, &batch, since.into(), None));
        snapshot.push(table.id, run.map_err(FormatError::damaged)?);
    }
    Ok(snapshot)
}

/// Numbers the rows of a checkpoint from before format 3. `counts` has each version's rows so far.
fn with_ordinals(
    batch: RecordBatch,
    counts: &mut BTreeMap<u64, u32>,
) -> Result<RecordBatch, ArrowError> {
    let versions = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>();
    let ordinals = UInt32Array::from_iter_values(versions.values().iter().map(|version| {
        let count = counts.entry(*version).or_default();
        *count += 1;
        *count - 1
    }));
    with_columns(batch, [("ordinal", Arc::new(ordinals) as ArrayRef)])
}

fn path(version: Version) -> Path {
    Path::from(FOLDER).join(numbered_name(version.0, SUFFIX))
}

impl Store {
    /// Saves the current snapshot, so that opening need not replay the log before it.
    pub async fn save_checkpoint(&self) -> Result<Version> {
        let log_bytes = self.unsaved_log_bytes.load(Relaxed);
        let snapshot = self.cut_log().await?;
        let version = snapshot.version;
        if version > Version(0) && !self.has_checkpoint(version).await? {
            self.save_bundles(&snapshot.receipts).await?;
            let encoded = tokio::task::spawn_blocking(move || encode(&snapshot)).await;
            let (bytes, catalog_bytes) = encoded.map_err(FormatError::unstorable)??;
            self.objects().put(&path(version), bytes.into()).await?;
            self.saved_catalog_bytes.store(catalog_bytes, Relaxed);
            if !self.is_leader() {
                self.delete_if_expired(version).await?;
            }
        }
        self.unsaved_log_bytes.update(Relaxed, Relaxed, |bytes| bytes.saturating_sub(log_bytes));
        Ok(version)
    }

    /// A leader that froze may have put a checkpoint where its successor has trimmed.
    async fn delete_if_expired(&self, checkpoint: Version) -> Result<()> {
        self.catch_up().await?;
        let oldest = self.current().catalog.history().oldest;
        if self.last_checkpoint(oldest).await? > checkpoint {
            self.make_names_durable(FOLDER).await?;
            self.delete(vec![path(checkpoint)]).await?;
        }
        Ok(())
    }

    /// The version of the newest checkpoint that is no later than `through`, or zero.
    pub async fn last_checkpoint(&self, through: Version) -> Result<Version> {
        let mut versions = self.checkpoints().await?.into_keys().map(Version);
        Ok(versions.rfind(|version| *version <= through).unwrap_or_default())
    }

    /// Whether the log since the last checkpoint is twice what a new one would hold. That keeps
    /// both the cost of checkpoints and the time to open in proportion.
    pub fn is_checkpoint_due(&self) -> bool {
        let size = self.current().memtable_bytes() + self.saved_catalog_bytes.load(Relaxed);
        self.unsaved_log_bytes.load(Relaxed) > LOG_BYTES_MIN.max(2 * size)
    }

    /// Has every process refuse the versions before `oldest`.
    pub async fn expire_before(&self, oldest: Version, starts_grace: bool) -> Result<()> {
        let grace_from = starts_grace.then(|| self.clock().now());
        let expiry = HistoryChange::Expire { oldest, grace_from };
        self.commit(Transaction::change(Change::History(expiry))).await.map(drop)
    }

    /// Deletes the checkpoints and the log that only versions before `oldest` need.
    pub async fn trim(&self, oldest: Version) -> Result<()> {
        self.become_leader().await?;
        let checkpoints = self.checkpoints().await?;
        let Some((&first, _)) = checkpoints.range(..=oldest.0).next_back() else { return Ok(()) };
        self.make_names_durable(FOLDER).await?;
        let earlier = checkpoints.range(..first).map(|(_, object)| object.location.clone());
        delete_all(self.objects(), earlier.collect::<Vec<_>>()).await?;
        self.delete_expired_bundles().await?;
        self.check_is_in_place()?;
        self.log.trim(Version(first)).await
    }

    /// Deletes the last checkpoint but one, if it saves little replay and its neighbours are less
    /// than `spacing` apart. So those that stay are outweighed by the log, or are few.
    pub async fn thin_checkpoints(&self, spacing: Duration) -> Result<()> {
        let checkpoints = self.checkpoints().await?;
        let last = Vec::from_iter(checkpoints.iter().rev().take(3));
        let [(_, newest), (&version, middle), (&start, earlier)] = last[..] else { return Ok(()) };
        let apart = (newest.last_modified - earlier.last_modified).to_std().unwrap_or_default();
        // The log before one that has expired may be gone.
        if apart >= spacing || version <= self.current().catalog.history().oldest.0 {
            return Ok(());
        }
        let (log, overhead) =
            (self.log.sizes(start, &[version]).await?, self.log.group_overhead_bytes());
        let log_bytes: u64 = log.iter().map(|(_, bytes)| bytes + overhead as u64).sum();
        if log_bytes < middle.size.max(LOG_BYTES_MIN as u64) {
            self.delete(vec![middle.location.clone()]).await?;
        }
        Ok(())
    }

    /// Deletes objects of the database, of which some may be gone already.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        delete_all(self.objects(), paths).await
    }

    /// The newest checkpoint that is later than `after` and no later than `through`.
    pub(crate) async fn load_checkpoint(
        &self,
        after: Version,
        through: Version,
    ) -> Result<Option<Snapshot>> {
        let mut missing = None;
        loop {
            let mut versions = self.checkpoints().await?.into_keys().map(Version);
            let Some(version) = versions.rfind(|found| *found > after && *found <= through) else {
                return Ok(None);
            };
            let bytes = match self.objects().get(&path(version)).await {
                // It has been trimmed or thinned out since the listing.
                Err(object_store::Error::NotFound { .. }) if missing != Some(version) => {
                    missing = Some(version);
                    continue;
                }
                found => found?.bytes().await?,
            };
            let unreadable = |error| StoreError::unreadable(self.name_of(path(version)), error);
            return decode(&bytes, version).map(Some).map_err(unreadable);
        }
    }

    async fn has_checkpoint(&self, version: Version) -> Result<bool> {
        match self.objects().head(&path(version)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub(crate) async fn checkpoints(&self) -> Result<BTreeMap<u64, ObjectMeta>> {
        list_checkpoints(self.objects()).await
    }
}

pub(crate) async fn list_checkpoints(
    objects: &Arc<dyn ObjectStore>,
) -> Result<BTreeMap<u64, ObjectMeta>> {
    list_numbered(objects, FOLDER, SUFFIX).await
}
