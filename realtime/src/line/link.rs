//! The record of a statement that is in line, on its way to the log.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use fulmar_catalog::{Catalog, Change, RowSet, Table, TableId, Version};
use fulmar_functions::batch_bytes;

use super::Presence;
use crate::{Result, Transaction};

/// Those behind a record with more rows than this wait for its sync, and read them from the table.
const SHOWN_BYTES_MAX: usize = 64 << 10;

/// Records that each count on those before. Once one has failed, the rest are refused.
#[derive(Debug, Default)]
pub(super) struct Chain(AtomicBool);

impl Chain {
    pub fn is_broken(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// What a record does to its table, for those behind to see before it is visible.
#[derive(Debug)]
pub(super) struct Effect {
    /// The table, and the revision whose columns the rows have.
    table: (TableId, u32),
    deleted: RowSet,
    /// `None` if they are many, are in files, or may merge with others.
    written: Option<Vec<RecordBatch>>,
    committed: OnceLock<Version>,
}

impl Effect {
    pub fn of(table: &Table, may_merge: bool, transaction: &Transaction) -> Self {
        let rows = || transaction.rows.iter().map(|(_, batch)| batch);
        let are_shown = !may_merge
            && rows().map(batch_bytes).sum::<usize>() <= SHOWN_BYTES_MAX
            && !transaction.changes.iter().any(|change| matches!(change, Change::AddFiles { .. }));
        Self {
            table: (table.id, table.definition.revision),
            deleted: RowSet::union(deleted_by(transaction).cloned()),
            written: are_shown.then(|| rows().cloned().collect()),
            committed: OnceLock::new(),
        }
    }

    /// A record that has failed counts too, since it may have reached the log all the same.
    pub fn may_follow(&self, version: Version) -> bool {
        self.committed.get().is_none_or(|committed| *committed > version)
    }

    /// A row that has moved between the two has two names. Then the store refuses `other`.
    pub fn rows_beside(&self, table: &Table, other: &Transaction) -> Option<&[RecordBatch]> {
        let is_apart = self.table == (table.id, table.definition.revision)
            && deleted_by(other).all(|rows| rows.is_disjoint(&self.deleted));
        self.written.as_deref().filter(|_| is_apart)
    }
}

fn deleted_by(transaction: &Transaction) -> impl Iterator<Item = &RowSet> {
    transaction.changes.iter().filter_map(|change| match change {
        Change::Delete { rows, .. } => Some(rows),
        _ => None,
    })
}

/// Ties a record to its statement's place in line, which it keeps until it is visible or has failed.
#[derive(Debug)]
pub struct Link {
    presence: Arc<Presence>,
    chain: Arc<Chain>,
    effect: Arc<Effect>,
    is_queued: AtomicBool,
}

impl Link {
    pub(super) fn new(presence: Arc<Presence>, chain: Arc<Chain>, effect: Effect) -> Self {
        Self { presence, chain, effect: Arc::new(effect), is_queued: false.into() }
    }

    /// To be called while no other record can enter the queue before it.
    pub(crate) fn note_queued(&self) {
        self.is_queued.store(true, SeqCst);
        self.presence.entry.progress.send_modify(|progress| {
            progress.chain = Some(self.chain.clone());
            progress.effect = Some(self.effect.clone());
        });
    }

    /// Refuses the record if one that it counts on has failed.
    pub(crate) fn check(&self, catalog: &Catalog) -> Result<()> {
        match self.chain.is_broken() {
            true => Err(catalog.rows_gone(self.effect.table.0).into()),
            false => Ok(()),
        }
    }

    pub(crate) fn note_failed(&self) {
        self.chain.0.store(true, SeqCst);
    }

    pub(crate) fn note_committed(&self, version: Version) {
        self.effect.committed.set(version).ok();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if *self.is_queued.get_mut() && self.effect.committed.get().is_none() {
            self.note_failed();
        }
    }
}
