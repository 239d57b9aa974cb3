//! Holds back one table's writes for a moment, so that a change of its columns can catch up, or a
//! change of an aggregating table's rows.
//!
//! That change's record is refused if a write has come between, so nothing here is needed for a
//! right result.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use fulmar_catalog::{Change, TableId};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use crate::{Store, Transaction};

/// A fair lock for each table that is [`Pausable`]. Writes to any other take none.
#[derive(Debug, Default)]
pub(crate) struct Pauses(ArcSwap<BTreeMap<TableId, Gate>>);

#[derive(Clone, Debug, Default)]
struct Gate {
    lock: Arc<RwLock<()>>,
    users: usize,
}

/// While this lasts, the table's writes can be paused.
#[derive(Debug)]
pub struct Pausable<'a> {
    pauses: &'a Pauses,
    table: TableId,
    gate: Arc<RwLock<()>>,
}

impl Store {
    /// Callers for one table share a lock, and so take turns to pause it.
    pub fn pausable(&self, table: TableId) -> Pausable<'_> {
        self.pauses.edit(|gates| gates.entry(table).or_default().users += 1);
        Pausable { pauses: &self.pauses, table, gate: self.pauses.0.load()[&table].lock.clone() }
    }
}

impl Pausable<'_> {
    /// Waits for the commits under way, and keeps later ones waiting. Flushes go on.
    pub async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        self.gate.clone().write_owned().await
    }
}

impl Drop for Pausable<'_> {
    fn drop(&mut self) {
        self.pauses.edit(|gates| {
            gates.entry(self.table).and_modify(|gate| gate.users -= 1);
            gates.retain(|_, gate| gate.users > 0);
        });
    }
}

impl Pauses {
    /// Waits until none of a write's tables is paused, and keeps them so.
    pub async fn pass(
        &self,
        is_written: impl Fn(TableId) -> bool,
    ) -> Vec<OwnedRwLockReadGuard<()>> {
        let mut guards = Vec::new();
        if !self.0.load().is_empty() {
            let gates = self.0.load_full();
            for (table, gate) in gates.iter() {
                if is_written(*table) {
                    guards.push(gate.lock.clone().read_owned().await);
                }
            }
        }
        guards
    }

    fn edit(&self, edit: impl Fn(&mut BTreeMap<TableId, Gate>)) {
        self.0.rcu(|gates| {
            let mut gates = BTreeMap::clone(gates);
            edit(&mut gates);
            gates
        });
    }
}

impl Transaction {
    /// Whether a pause of the table holds it back. The record that ends one alters the table, or
    /// deletes keys from it. Whoever pauses for the latter holds back other deletes by its turn.
    pub(crate) fn waits_for(&self, id: TableId) -> bool {
        let alters =
            |change: &Change| matches!(change, Change::AlterTable { table, .. } if *table == id);
        let writes = |change: &Change| match change {
            Change::AddFiles { table, .. }
            | Change::DropFiles { table, .. }
            | Change::Delete { table, .. }
            | Change::Truncate { table } => *table == id,
            _ => false,
        };
        let deletes_keys = self.claims.iter().any(|claim| claim.table == id)
            && self.changes.iter().any(|change| change.deletes_from() == Some(id));
        (self.rows.iter().any(|(table, _)| *table == id) || self.changes.iter().any(writes))
            && !self.changes.iter().any(alters)
            && !deletes_keys
    }
}
