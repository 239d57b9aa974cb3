//! A fair lock for each table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fulmar_catalog::TableId;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

#[derive(Debug, Default)]
pub(super) struct Gates(Mutex<BTreeMap<TableId, Arc<RwLock<()>>>>);

impl Gates {
    /// Waits for those who are passing, and keeps later ones waiting.
    pub async fn close(&self, table: TableId) -> OwnedRwLockWriteGuard<()> {
        self.of(table).write_owned().await
    }

    /// Takes them in order of id, so that no two callers wait for each other.
    pub async fn pass(&self, tables: BTreeSet<TableId>) -> Vec<OwnedRwLockReadGuard<()>> {
        let mut guards = Vec::new();
        for table in tables {
            guards.push(self.of(table).read_owned().await);
        }
        guards
    }

    fn of(&self, table: TableId) -> Arc<RwLock<()>> {
        let mut gates = self.0.lock();
        gates.retain(|_, gate| Arc::strong_count(gate) > 1);
        gates.entry(table).or_default().clone()
    }
}
