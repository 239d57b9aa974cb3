//! Where a write goes once it is ready: to the log, or into an open transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::Result;
use fulmar_catalog::{CatalogError, Change, Version};
use fulmar_realtime::{Draft, Snapshot, StoreError, Transaction, Unchanged};
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::new_files::{Uploads, commit_with_uploads};
use super::{FileWriter, NewFiles};
use crate::Tables;

/// A transaction may always keep this much in memory, since a file would cost more.
const FEW_BYTES: usize = 64 << 10;

/// How often other sessions may alter a transaction's tables as it commits.
const ATTEMPTS_MAX: usize = 4;

/// The rows that all of this process's transactions and savepoints keep in memory.
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Holds an open transaction's writes. It is empty before the first statement and after the last.
pub type Staging = Mutex<Option<Staged>>;

/// A transaction's writes so far. A copy is a savepoint. Files go with the last copy that has them.
#[derive(Clone, Debug)]
pub struct Staged {
    pub draft: Draft,
    uploads: Vec<Arc<Uploads>>,
    _held: Option<Arc<Held>>,
}

/// A share of [`HELD_BYTES`].
#[derive(Debug)]
struct Held(usize);

impl Held {
    fn new(bytes: usize) -> Self {
        HELD_BYTES.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0, Relaxed);
    }
}

impl Staged {
    pub fn on(snapshot: Arc<Snapshot>) -> Self {
        Self { draft: Draft::on(snapshot), uploads: Vec::new(), _held: None }
    }

    /// Moves the rows that are in memory to files.
    async fn spill(&mut self, tables: &Tables) -> Result<()> {
        for (table, rows) in self.draft.take_rows()? {
            let (store, options) = (tables.store.clone(), tables.write_options.clone());
            let writer = FileWriter::new(store, table.id, table.definition, options);
            let NewFiles { uploads, files, .. } =
                writer.write(stream::iter([Ok(rows)]).boxed()).await?;
            self.uploads.push(uploads);
            self.draft.add(Transaction::change(Change::AddFiles { table: table.id, files }))?;
        }
        Ok(())
    }

    /// Makes it one record in the log. Rows that an `ALTER TABLE` has overtaken follow it.
    pub async fn commit(self, tables: &Tables, unchanged: Unchanged) -> Result<Version> {
        let (seen, uploads) = (self.draft.snapshot().catalog.clone(), &self.uploads);
        let written = self.draft.into_transaction()?;
        let (mut transaction, mut attempts) = (written.clone(), 1);
        loop {
            match commit_with_uploads(&tables.store, transaction, unchanged.clone(), uploads).await
            {
                Err(StoreError::Catalog(CatalogError::Altered(_))) if attempts < ATTEMPTS_MAX => {}
                outcome => return Ok(outcome?),
            }
            for (id, _) in &written.rows {
                if let Some(table) = seen.table(*id) {
                    tables.recall_conversion(*id, table.definition.revision).await;
                }
            }
            transaction = tables.with_latest_columns(written.clone(), &seen)?;
            attempts += 1;
        }
    }
}

impl Tables {
    /// What a write would apply to.
    pub(crate) async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let Some(staging) = &self.requester.staging else { return Ok(self.store.current()) };
        Ok(staging.lock().await.as_ref().ok_or_else(ended)?.draft.snapshot().clone())
    }

    /// Commits the transaction, or makes it part of the requester's open one: all of it or none.
    pub async fn submit(&self, transaction: Transaction) -> Result<()> {
        let marks = self.requester.marks(0);
        self.submit_with(Transaction { marks, ..transaction }, Vec::new()).await
    }

    pub(super) async fn submit_with(
        &self,
        mut transaction: Transaction,
        uploads: Vec<Arc<Uploads>>,
    ) -> Result<()> {
        let Some(staging) = &self.requester.staging else {
            let condition = self.requester.condition.clone();
            commit_with_uploads(&self.store, transaction, condition, &uploads).await?;
            return Ok(());
        };
        // It is better to learn now than at the commit that another process is the writer.
        self.store.prepare_to_write().await?;
        let mut staging = staging.lock().await;
        let mut staged = staging.clone().ok_or_else(ended)?;
        staged.uploads.extend(uploads);
        let overtakes = |change: &Change| match change {
            Change::AddFiles { table, .. } => staged.draft.has_deltas_of(*table),
            _ => false,
        };
        // A record's files come before its rows, so the earlier rows must become files first.
        if let Some(position) = transaction.changes.iter().position(overtakes) {
            let changes = transaction.changes.drain(..position).collect();
            staged.draft.add(Transaction { changes, ..Transaction::default() })?;
            staged.spill(self).await?;
        }
        staged.draft.add(transaction)?;
        let (bytes, crowded) = (staged.draft.bytes(), self.store.options().memtable_bytes_max / 2);
        if bytes > self.write_options.logged_bytes_max
            || bytes > FEW_BYTES && HELD_BYTES.load(Relaxed) > crowded
        {
            staged.spill(self).await?;
        }
        staged._held = Some(Arc::new(Held::new(staged.draft.bytes())));
        *staging = Some(staged);
        Ok(())
    }
}

fn ended() -> StoreError {
    StoreError::Invalid(
        "the transaction ended while this statement ran; nothing was written".into(),
    )
}
