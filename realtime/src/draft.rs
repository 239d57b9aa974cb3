//! A transaction that is put together over several statements, each of which sees those before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use fulmar_catalog::{Change, Receipt, Table, Version};
use rpds::VectorSync;

use crate::snapshot::run_of;
use crate::{Memtable, Result, Snapshot, StoreError, Transaction, rows};

/// A snapshot with uncommitted changes and rows laid over it. A copy shares them.
#[derive(Clone, Debug)]
pub struct Draft {
    snapshot: Arc<Snapshot>,
    changes: VectorSync<Change>,
    receipts: VectorSync<Receipt>,
}

impl Draft {
    pub fn on(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, changes: VectorSync::new_sync(), receipts: VectorSync::new_sync() }
    }

    /// It has the version that the draft began at.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.receipts.is_empty() && self.snapshot.uncommitted.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.receipts.iter()
    }

    /// The size of the uncommitted rows that are in memory.
    pub fn bytes(&self) -> usize {
        self.snapshot.uncommitted.values().map(Memtable::bytes).sum()
    }

    /// A failure may leave it half done, so callers work on a copy.
    pub fn add(&mut self, transaction: Transaction) -> Result<()> {
        let snapshot = Arc::make_mut(&mut self.snapshot);
        let version = Version(snapshot.version.0 + 1);
        self.receipts.extend(transaction.receipts);
        for change in transaction.changes {
            snapshot.catalog.apply(&change, version)?;
            snapshot.catalog_version = private_version();
            if let Change::Truncate { table } | Change::DropTable { table } = change {
                snapshot.edit_memtable(table, |_, memtable| *memtable = Memtable::default());
                snapshot.uncommitted.remove_mut(&table);
            }
            self.changes.push_back_mut(change);
        }
        for (id, batch) in transaction.rows {
            // A copy, since the caller may change its arrays before the commit.
            let batch =
                rows::encode(&batch).and_then(|bytes| rows::decode(&bytes)).map_err(unfit)?;
            let (table, run) = run_of(&snapshot.catalog, id, &batch, version, SystemTime::now())?;
            let mut memtable = snapshot.uncommitted.get(&id).cloned().unwrap_or_default();
            memtable.push(&table.definition, run);
            snapshot.uncommitted.insert_mut(id, memtable);
        }
        Ok(())
    }

    /// Takes the uncommitted rows out of memory.
    pub fn take_rows(&mut self) -> Result<Vec<(Table, RecordBatch)>> {
        let snapshot = Arc::make_mut(&mut self.snapshot);
        let memtables = std::mem::take(&mut snapshot.uncommitted);
        let tables =
            memtables.iter().filter_map(|(id, rows)| Some((snapshot.catalog.table(*id)?, rows)));
        let rows = tables.map(|(table, rows)| {
            let batches = rows.segments().map(|segment| segment.decode(&table.definition));
            let batches = batches.collect::<Result<Vec<_>, _>>()?;
            Ok((table.clone(), concat_batches(&table.definition.schema(), &batches)?))
        });
        rows.collect::<Result<_, _>>().map_err(unfit)
    }

    /// All of it, as one record. Rows that a later change removed are already gone, so the changes
    /// can apply first.
    pub fn into_transaction(mut self) -> Result<Transaction> {
        let rows = self.take_rows()?.into_iter().map(|(table, rows)| (table.id, rows)).collect();
        let receipts = self.receipts().copied().collect();
        Ok(Transaction {
            changes: self.changes().cloned().collect(),
            rows,
            receipts,
            marks: Vec::new(),
        })
    }
}

/// Counts down from the top, so that no other catalog, committed or not, has the same version.
fn private_version() -> Version {
    static NEXT: AtomicU64 = AtomicU64::new(u64::MAX);
    Version(NEXT.fetch_sub(1, Relaxed))
}

fn unfit(error: ArrowError) -> StoreError {
    StoreError::Invalid(format!("the rows cannot be held in a transaction: {error}"))
}
