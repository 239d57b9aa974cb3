//! The scan node.

use std::sync::Arc;

use datafusion::common::{Result, not_impl_err};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use fulmar_catalog::Table;

use crate::Storage;

/// Reads one table.
pub struct ScanExec;

impl ScanExec {
    /// Plans a scan of the `projection` columns of the rows that `predicate` keeps. Both refer to
    /// the table's whole schema. `table` gives only the id, name, definition and a size estimate.
    pub fn plan(
        _storage: Arc<Storage>,
        _table: &Table,
        _projection: Vec<usize>,
        _predicate: Option<Arc<dyn PhysicalExpr>>,
        _limit: Option<usize>,
        _partitions: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        not_impl_err!("scanning")
    }
}
