//! A delete that commits after a move of its rows.

use std::collections::BTreeSet;

use fulmar_catalog::{Change, LoggedRows, RowSet};
use roaring::RoaringBitmap;
use tokio::sync::OwnedRwLockReadGuard;

use super::{Move, Sources};
use crate::{Result, Store, Transaction};

impl Store {
    /// Has the transaction's deletes name their rows by where those are now. They stay there while
    /// the guards are held.
    pub(crate) async fn forward_deletes(
        &self,
        transaction: &mut Transaction,
    ) -> Result<Vec<OwnedRwLockReadGuard<()>>> {
        let tables: BTreeSet<_> =
            transaction.changes.iter().filter_map(Change::deletes_from).collect();
        let guards = self.moves.landings.pass(tables).await;
        for change in &mut transaction.changes {
            let Change::Delete { table, rows } = change else { continue };
            let wanted = rows.len();
            for committed in self.moves.recent.of(*table) {
                committed.forward(rows).await?;
            }
            // A move leaves behind the rows that were deleted before it began. But it also combines
            // an aggregating table's, whose conflicts are found by their keys.
            let catalog = &self.current().catalog;
            let may_combine =
                catalog.table(*table).is_some_and(|it| it.definition.is_aggregating());
            if rows.len() < wanted && !may_combine {
                return Err(catalog.rows_gone(*table).into());
            }
        }
        Ok(guards)
    }
}

impl Move {
    async fn forward(&self, rows: &mut RowSet) -> Result<()> {
        let moved: Vec<RoaringBitmap> = match &self.sources {
            Sources::Files(files) => {
                files.iter().map(|file| rows.filed.remove(file).unwrap_or_default()).collect()
            }
            Sources::Runs { names, after, through } => {
                // Those of an earlier flush whose trace is gone stay, for the catalog to refuse.
                let mut flushed = rows.logged.split_after(*after);
                let later = flushed.split_after(*through);
                rows.logged = LoggedRows::union([std::mem::take(&mut rows.logged), later]);
                names.iter().map(|names| names.find(&flushed)).collect()
            }
        };
        rows.filed.append(&mut self.follow(moved).await?);
        Ok(())
    }
}
