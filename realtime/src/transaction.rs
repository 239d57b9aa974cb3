//! What one log record does.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmar_catalog::{Change, Receipt, TableId, Version};

use crate::{Claim, Link, Mark};

/// Changes and rows that commit together or not at all. The changes apply first.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub changes: Vec<Change>,
    /// Each batch has the columns of its table, in order and of exactly their types.
    pub rows: Vec<(TableId, RecordBatch)>,
    /// It is refused, with [`fulmar_catalog::CatalogError::KeyTaken`], if any of their keys is known.
    pub receipts: Vec<Receipt>,
    /// The leader checks them, and they are not logged.
    pub claims: Vec<Claim>,
    /// See [`crate::InLine::link`]. It is not logged.
    pub link: Option<Arc<Link>>,
    /// In a cluster, the errands that it is for. Whoever gives one sees to its retries.
    pub marks: Vec<Mark>,
}

/// The condition that no record has added rows to some tables, or removed any, after the version
/// that goes with each.
#[derive(Clone, Debug, Default)]
pub struct Unchanged(pub Vec<(TableId, Version)>);

impl Transaction {
    pub fn change(change: Change) -> Self {
        Self { changes: vec![change], ..Self::default() }
    }

    pub fn insert(table: TableId, batch: RecordBatch) -> Self {
        Self { rows: vec![(table, batch)], ..Self::default() }
    }
}
