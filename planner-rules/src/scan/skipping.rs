//! Has scans consult zone maps and indexes. They do so when they run, against their snapshot.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{ScanExec, ScanSpec, Settings, tests_membership};

type Plan = Arc<dyn ExecutionPlan>;

/// For every scan, since one without a predicate may yet be given a dynamic filter.
#[derive(Debug)]
pub(super) struct ZoneMapPruning;

super::rule!(ZoneMapPruning, "zone_map_pruning", |plan, settings: &Settings| {
    change_scans(plan, |_| settings.zone_maps, |spec| spec.prune = true)
});

#[derive(Debug)]
pub(super) struct UseInvertedIndexes;

super::rule!(UseInvertedIndexes, "use_inverted_indexes", |plan, settings: &Settings| {
    let gains = |spec: &ScanSpec| {
        let predicate = spec.predicate.as_ref().filter(|_| settings.inverted_indexes);
        predicate.is_some_and(|predicate| tests_membership(predicate, &spec.definition.schema()))
    };
    change_scans(plan, gains, |spec| spec.use_indexes = true)
});

fn change_scans(
    plan: Plan,
    applies: impl Fn(&ScanSpec) -> bool,
    change: impl Fn(&mut ScanSpec),
) -> Result<Plan> {
    plan.transform_up(|node| {
        Ok(match node.downcast_ref::<ScanExec>().filter(|scan| applies(scan.spec())) {
            Some(scan) => Transformed::yes(Arc::new(scan.with(&change)) as _),
            None => Transformed::no(node),
        })
    })
    .data()
}
