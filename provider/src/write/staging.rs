//! Where a write goes once it is ready: to the log, or into an open transaction.

use std::sync::Arc;

use datafusion::common::Result;
use fulmar_catalog::{Change, Version};
use fulmar_realtime::{Draft, Snapshot, Store, StoreError, Transaction, Unchanged};
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::new_files::{Uploads, commit_with_uploads};
use super::{FileWriter, NewFiles};
use crate::Tables;

/// Holds an open transaction's writes. It is empty before the first statement and after the last.
pub type Staging = Mutex<Option<Staged>>;

/// A transaction's writes so far. A copy is a savepoint. Files go with the last copy that has them.
#[derive(Clone, Debug)]
pub struct Staged {
    pub draft: Draft,
    uploads: Vec<Arc<Uploads>>,
}

impl Staged {
    pub fn on(snapshot: Arc<Snapshot>) -> Self {
        Self { draft: Draft::on(snapshot), uploads: Vec::new() }
    }

    /// Moves the rows that are in memory to files.
    pub async fn spilled(mut self, tables: &Tables) -> Result<Self> {
        tables.store.become_leader().await?;
        for (table, rows) in self.draft.take_rows()? {
            let (store, options) = (tables.store.clone(), tables.write_options.clone());
            let writer = FileWriter::new(store, table.id, table.definition, options);
            let NewFiles { uploads, files, .. } =
                writer.write(stream::iter([Ok(rows)]).boxed()).await?;
            self.uploads.push(uploads);
            self.draft.add(Transaction::change(Change::AddFiles { table: table.id, files }))?;
        }
        Ok(self)
    }

    /// Makes it one record in the log.
    pub async fn commit(self, store: &Store, unchanged: Unchanged) -> Result<Version, StoreError> {
        commit_with_uploads(store, self.draft.into_transaction()?, unchanged, &self.uploads).await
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
        self.submit_with(transaction, Vec::new()).await
    }

    pub(super) async fn submit_with(
        &self,
        transaction: Transaction,
        uploads: Vec<Arc<Uploads>>,
    ) -> Result<()> {
        let Some(staging) = &self.requester.staging else {
            commit_with_uploads(&self.store, transaction, Unchanged::default(), &uploads).await?;
            return Ok(());
        };
        // It is better to learn now than at the commit that another process is the writer.
        self.store.become_leader().await?;
        let mut staging = staging.lock().await;
        let mut staged = staging.clone().ok_or_else(ended)?;
        staged.uploads.extend(uploads);
        staged.draft.add(transaction)?;
        if staged.draft.bytes() > self.write_options.logged_bytes_max {
            staged = staged.spilled(self).await?;
        }
        *staging = Some(staged);
        Ok(())
    }
}

fn ended() -> StoreError {
    StoreError::Invalid(
        "the transaction ended while this statement ran; nothing was written".into(),
    )
}
