//! Has a join look up the keys of a side that turns out to be small in the scan on the other.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{LookupJoinExec, Settings};

#[derive(Debug)]
pub(super) struct LookUpJoinKeys;

super::rule!(LookUpJoinKeys, "look_up_join_keys", replace_joins);

fn replace_joins(
    plan: Arc<dyn ExecutionPlan>,
    settings: &Settings,
) -> Result<Arc<dyn ExecutionPlan>> {
    if !settings.lookup_joins {
        return Ok(plan);
    }
    plan.transform_up(|node| {
        Ok(match LookupJoinExec::of(&node) {
            Some(join) => Transformed::yes(Arc::new(join) as _),
            None => Transformed::no(node),
        })
    })
    .data()
}
