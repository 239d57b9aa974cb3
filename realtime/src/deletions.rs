//! What some consecutive records delete from the memtables.

use std::collections::BTreeMap;

use fulmar_catalog::{Catalog, CatalogError, Change, LoggedRows, TableId, Version};
use rpds::RedBlackTreeMapSync as Map;

use crate::Memtable;

#[derive(Default)]
pub(crate) struct Deletions {
    /// The memtables less these deletions, against which new records are checked. Records that are
    /// read back from the log have been checked already.
    remaining: Option<Map<TableId, Memtable>>,
    logged: BTreeMap<TableId, Vec<LoggedRows>>,
    /// The last record that deleted any row, in a file or not.
    pub last: Option<Version>,
}

impl Deletions {
    pub fn checked_against(memtables: Map<TableId, Memtable>) -> Self {
        Self { remaining: Some(memtables), ..Self::default() }
    }

    /// Takes in a record's deletes, or refuses them and stays as it was.
    pub fn add(
        &mut self,
        changes: &[Change],
        version: Version,
        catalog: &Catalog,
    ) -> Result<(), CatalogError> {
        let deletes = changes.iter().filter_map(|change| match change {
            Change::Delete { table, rows } => Some((*table, &rows.logged)),
            _ => None,
        });
        if deletes.clone().next().is_none() {
            return Ok(());
        }
        let logged = deletes.filter(|(_, rows)| !rows.is_empty());
        if let Some(mut remaining) = self.remaining.clone() {
            for (id, rows) in logged.clone() {
                if remaining.get_mut(&id).map(|memtable| memtable.delete(rows)) != Some(rows.len())
                {
                    return Err(catalog.rows_gone(id));
                }
            }
            self.remaining = Some(remaining);
        }
        logged.for_each(|(id, rows)| self.logged.entry(id).or_default().push(rows.clone()));
        self.last = Some(version);
        Ok(())
    }

    pub fn into_rows(self) -> impl Iterator<Item = (TableId, LoggedRows)> {
        self.logged.into_iter().map(|(table, sets)| (table, LoggedRows::union(sets)))
    }
}
