//! Has filtered scans consult zone maps. They do so when they run, against their snapshot.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{ScanExec, Settings};

#[derive(Debug)]
pub(super) struct ZoneMapPruning;

super::rule!(ZoneMapPruning, "zone_map_pruning", attach);

fn attach(plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        Ok(match node.downcast_ref::<ScanExec>() {
            Some(scan) if settings.zone_maps && scan.spec().predicate.is_some() => {
                Transformed::yes(Arc::new(scan.with(|spec| spec.prune = true)) as _)
            }
            _ => Transformed::no(node),
        })
    })
    .data()
}
