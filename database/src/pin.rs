//! One snapshot for all the scans of a query.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{ScanExec, SharedSnapshot, Storage};

use crate::{Database, Result};

/// The snapshot that a query of another DataFusion session is to read.
#[derive(Clone, Debug)]
pub struct QuerySnapshot(Arc<Storage>, SharedSnapshot);

impl Database {
    /// That of the query which the session with this id is planning. Its tables read the same.
    pub fn snapshot_for(&self, session_id: &str) -> QuerySnapshot {
        let tables = &self.0.tables;
        QuerySnapshot(tables.storage.clone(), tables.store.untaken_snapshots.of_session(session_id))
    }
}

impl QuerySnapshot {
    /// Has every scan of the plan read it, however late that starts.
    pub fn pin(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        pinned(plan, &self.0, &self.1)
    }
}

pub(crate) fn pinned(
    plan: Arc<dyn ExecutionPlan>,
    storage: &Arc<Storage>,
    snapshot: &SharedSnapshot,
) -> Result<Arc<dyn ExecutionPlan>> {
    // Files that are read in place have a storage and a snapshot of their own.
    let is_ours = |scan: &&ScanExec| Arc::ptr_eq(scan.storage(), storage);
    let pinned = plan.transform_up(|node| {
        Ok(match node.downcast_ref::<ScanExec>().filter(is_ours) {
            Some(scan) => Transformed::yes(Arc::new(scan.sharing(snapshot.clone())) as _),
            None => Transformed::no(node),
        })
    });
    Ok(pinned?.data)
}
