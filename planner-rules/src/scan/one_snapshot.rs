//! Has all the scans of one database in a plan read the same version.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{ScanExec, Settings, SharedSnapshot, Storage};

#[derive(Debug)]
pub(super) struct OneSnapshot;

super::rule!(OneSnapshot, "one_snapshot", share);

fn share(plan: Arc<dyn ExecutionPlan>, _: &Settings) -> Result<Arc<dyn ExecutionPlan>> {
    let mut scans = 0;
    plan.apply(|node| {
        scans += usize::from(node.downcast_ref::<ScanExec>().is_some());
        Ok(TreeNodeRecursion::Continue)
    })?;
    if scans < 2 {
        return Ok(plan);
    }
    let mut shared: Vec<(Arc<Storage>, SharedSnapshot)> = Vec::new();
    plan.transform_up(|node| {
        let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
        let known = shared.iter().position(|(storage, _)| Arc::ptr_eq(storage, scan.storage()));
        let index = known.unwrap_or_else(|| {
            shared.push((scan.storage().clone(), SharedSnapshot::default()));
            shared.len() - 1
        });
        Ok(Transformed::yes(Arc::new(scan.sharing(shared[index].1.clone())) as _))
    })
    .data()
}
