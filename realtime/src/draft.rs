//! A transaction that is put together over several statements, each of which sees those before it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use fulmar_catalog::{Change, LoggedRow, Receipt, ReceiptKey, RowSet, Table, TableId, Version};
use rpds::{RedBlackTreeMapSync as Map, VectorSync};

use crate::snapshot::run_of;
use crate::{Claim, Keys, Memtable, Result, Snapshot, StoreError, Transaction, rows};

/// A snapshot with uncommitted changes and rows laid over it. A copy shares them.
#[derive(Clone, Debug)]
pub struct Draft {
    snapshot: Arc<Snapshot>,
    changes: VectorSync<Change>,
    receipts: Map<ReceiptKey, Receipt>,
    claims: VectorSync<Claim>,
}

impl Draft {
    pub fn on(snapshot: Arc<Snapshot>) -> Self {
        let (changes, claims) = (VectorSync::new_sync(), VectorSync::new_sync());
        Self { snapshot, changes, receipts: Map::default(), claims }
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

    pub fn receipt(&self, key: ReceiptKey) -> Option<Receipt> {
        self.receipts.get(&key).copied()
    }

    /// The size of the uncommitted rows that are in memory.
    pub fn bytes(&self) -> usize {
        self.snapshot.uncommitted.values().map(Memtable::bytes).sum()
    }

    /// Whether files for the table would come before its rows in memory, where that order matters.
    pub fn has_deltas_of(&self, table: TableId) -> bool {
        self.snapshot.uncommitted.contains_key(&table) && self.is_aggregating(table)
    }

    /// Notes that the table has been read, so that what is written to it may rest on that.
    pub fn note_read(&mut self, table: TableId) {
        if self.is_aggregating(table) {
            let (since, deleted) = (self.snapshot.version, Keys::Hashed(Arc::default()));
            self.claims.push_back_mut(Claim { table, since, deleted });
        }
    }

    fn is_aggregating(&self, table: TableId) -> bool {
        self.snapshot.catalog.table(table).is_some_and(|table| table.definition.is_aggregating())
    }

    /// A failure may leave it half done, so callers work on a copy.
    pub fn add(&mut self, transaction: Transaction) -> Result<()> {
        let snapshot = Arc::make_mut(&mut self.snapshot);
        let version = Version(snapshot.version.0 + 1);
        for receipt in &transaction.receipts {
            if self.receipts.contains_key(&receipt.key) {
                return Err(fulmar_catalog::CatalogError::KeyTaken.into());
            }
            self.receipts.insert_mut(receipt.key, *receipt);
        }
        self.claims.extend(transaction.claims);
        for mut change in transaction.changes {
            if let Change::Delete { table, rows } = &mut change {
                delete_logged(snapshot, *table, rows)?;
                if rows.is_empty() {
                    continue;
                }
            }
            snapshot.catalog.apply(&change, version)?;
            if !change.is_quiet() {
                snapshot.catalog_version = private_version();
            }
            if let Change::Truncate { table } | Change::DropTable { table } = change {
                snapshot.edit_memtable(table, |_, memtable| *memtable = Memtable::default());
                snapshot.uncommitted.remove_mut(&table);
            }
            if !matches!(change, Change::ExpectColumns { .. }) {
                self.changes.push_back_mut(change);
            }
        }
        for (id, batch) in transaction.rows {
            // A copy, since the caller may change its arrays before the commit.
            let batch =
                rows::encode(&batch).and_then(|bytes| rows::decode(&bytes)).map_err(unfit)?;
            let first = LoggedRow { version: private_version(), ordinal: 0 };
            let (table, run) =
                run_of(&snapshot.catalog, id, &batch, first, SystemTime::UNIX_EPOCH)?;
            let mut memtable = snapshot.uncommitted.get(&id).cloned().unwrap_or_default();
            memtable.push(table, run);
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
            let batches = rows.runs().iter().map(|run| run.live_rows(&table.definition, []));
            let batches = batches.collect::<Result<Vec<_>, _>>()?;
            Ok((table.clone(), concat_batches(&table.definition.schema(), &batches)?))
        });
        rows.collect::<Result<_, _>>().map_err(unfit)
    }

    /// All of it, as one record. Rows that a later change removed are already gone, so the changes
    /// can apply first.
    pub fn into_transaction(mut self) -> Result<Transaction> {
        let (mut changes, rows) = (with_deletes_joined(self.changes().cloned()), self.take_rows()?);
        changes.extend(rows.iter().map(|(table, _)| Change::expect_columns_of(table)));
        let rows = rows.into_iter().map(|(table, rows)| (table.id, rows)).collect();
        let receipts = self.receipts.values().copied().collect();
        let claims = self.claims.iter().cloned().collect();
        Ok(Transaction { changes, rows, receipts, claims, ..Transaction::default() })
    }
}

/// Deletes from the memtables. The draft's own rows leave `rows`, as the log will never have them.
fn delete_logged(snapshot: &mut Snapshot, table: TableId, rows: &mut RowSet) -> Result<()> {
    let wanted = rows.logged.len();
    let own = rows.logged.split_after(snapshot.version);
    let mut found = snapshot.edit_memtable(table, |_, it| it.delete(&rows.logged)).unwrap_or(0);
    if let Some(memtable) = snapshot.uncommitted.get_mut(&table) {
        found += memtable.delete(&own);
        if memtable.runs().is_empty() {
            snapshot.uncommitted.remove_mut(&table);
        }
    }
    if found == wanted { Ok(()) } else { Err(snapshot.catalog.rows_gone(table).into()) }
}

/// Puts off each delete until a change that could remove its rows, so that many become one.
fn with_deletes_joined(changes: impl Iterator<Item = Change>) -> Vec<Change> {
    let (mut joined, mut waiting) = (Vec::new(), BTreeMap::<TableId, Vec<RowSet>>::new());
    let delete =
        |(table, sets): (TableId, Vec<RowSet>)| Change::Delete { table, rows: RowSet::union(sets) };
    for change in changes {
        match change {
            Change::Delete { table, rows } => waiting.entry(table).or_default().push(rows),
            Change::AddFiles { .. } => joined.push(change),
            _ => {
                joined.extend(std::mem::take(&mut waiting).into_iter().map(delete).chain([change]))
            }
        }
    }
    joined.extend(waiting.into_iter().map(delete));
    joined
}

/// It is above any that the log will reach, and above all that were given before. So no other
/// catalog or row, committed or not, has it.
fn private_version() -> Version {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    Version(NEXT.fetch_add(1, Relaxed))
}

fn unfit(error: ArrowError) -> StoreError {
    StoreError::Invalid(format!("the rows cannot be held in a transaction: {error}"))
}
