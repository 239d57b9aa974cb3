//! What a scan is asked to do.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExprRef;
use fulmar_catalog::{Definition, TableId, Version};

use super::{Portion, Shard};
use crate::row_address::ADDRESS_ID;

/// All that a scan node holds. It names no file, so it stays right as the table changes, and any
/// process that has the database open can run it.
#[derive(Clone, Debug)]
pub struct ScanSpec {
    pub table: TableId,
    pub portion: Portion,
    pub name: String,
    pub definition: Arc<Definition>,
    /// The columns to give, by position in the table.
    pub projection: Vec<usize>,
    /// Over the table's whole schema.
    pub predicate: Option<PhysicalExprRef>,
    /// Each partition stops after this many rows.
    pub limit: Option<usize>,
    pub partitions: usize,
    /// The table's size when it was planned.
    pub estimated_rows: u64,
    pub shard: Shard,
    /// `None` reads the newest version when the plan starts to run.
    pub version: Option<Version>,
    /// Whether zone maps skip files, row groups, pages and blocks.
    pub prune: bool,
    /// Whether inverted indexes answer the tests that they can.
    pub use_indexes: bool,
    /// Whether an aggregating table's deltas may be given without being merged.
    pub allows_deltas: bool,
}

impl ScanSpec {
    /// Where the column of rows' addresses stands, if the table has been given one.
    pub fn address_position(&self) -> Option<usize> {
        let columns = &self.definition.columns;
        columns.len().checked_sub(1).filter(|&last| columns[last].id == ADDRESS_ID)
    }
}
