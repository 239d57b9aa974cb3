//! The part of a plan that workers run, on its way to them and once it has arrived.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use fulmar_exec::{Binding, Crew, ScanAggregateExec, ScanExec, Shard, SharedSnapshot, Storage};

use crate::Plan;
use crate::codec::{PlanConverter, ScanCodec};
use crate::stages::{Exchange, bind};

/// The scan whose rows are divided among the workers: the last leaf. Every call reads all of any
/// other leaf.
pub(crate) fn divided_scan(plan: &Plan) -> Option<&ScanExec> {
    plan.downcast_ref::<ScanExec>().or_else(|| divided_scan(plan.children().pop()?))
}

pub(super) fn encode(plan: &Plan, storage: &Arc<Storage>) -> Result<Bytes> {
    let codec = ScanCodec { storage: storage.clone() };
    physical_plan_to_bytes_with_proto_converter(plan.clone(), &codec, &PlanConverter)
}

pub(super) fn decode(bytes: &[u8], storage: &Arc<Storage>, task: &TaskContext) -> Result<Plan> {
    let codec = ScanCodec { storage: storage.clone() };
    physical_plan_from_bytes_with_proto_converter(bytes, task, &codec, &PlanConverter)
}

/// A decoded fragment, which is copied for each call.
#[derive(Debug)]
pub(crate) struct Fragment {
    plan: Plan,
    pub task: Arc<TaskContext>,
    /// Set if it has a top-N or a join, whose filter each copy gives to its own scan.
    filter_options: Option<ConfigOptions>,
}

impl Fragment {
    pub fn decode(bytes: &[u8], storage: &Arc<Storage>, task: Arc<TaskContext>) -> Result<Self> {
        let plan = decode(bytes, storage, &task)?;
        let filters = |node: &Plan| {
            Ok(["SortExec(TopK)", "HashJoinExec", "LookupJoinExec"].contains(&node.name()))
        };
        let filter_options = plan.exists(filters)?.then(|| {
            let mut options = ConfigOptions::clone(task.session_config().options());
            // An aggregate's copies would share its filter, and one's rows may be thrown away.
            options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
            options
        });
        Ok(Self { plan, task, filter_options })
    }

    /// A copy that reads this shard, and shares nothing with others.
    pub fn instance(
        &self,
        shard: Shard,
        snapshot: SharedSnapshot,
        exchange: &Arc<Exchange>,
    ) -> Result<Plan> {
        let (plan, has_parts) = bind(&self.plan, &shard, exchange)?;
        let shard = (!has_parts).then_some(&shard);
        // The coordinator has chosen the partitions for its own cores.
        let partitions = divided_scan(&self.plan).map_or(1, |scan| scan.spec().partitions);
        let cores = self.task.session_config().target_partitions();
        let crew = Crew { helpers: (cores / partitions).saturating_sub(1), ..Crew::default() };
        let plan = copy(&plan, shard, &Binding { parameters: &[], snapshot, crew })?;
        match &self.filter_options {
            Some(options) => FilterPushdown::new_post_optimization().optimize(plan, options),
            None => Ok(plan),
        }
    }
}

fn copy(plan: &Plan, shard: Option<&Shard>, binding: &Binding) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let narrowed = shard.map(|shard| scan.with(|spec| spec.shard = shard.clone()));
        return Ok(Arc::new(narrowed.as_ref().unwrap_or(scan).bind(binding)?));
    }
    let children = plan.children();
    let copies = (1..)
        .zip(&children)
        .map(|(number, child)| copy(child, shard.filter(|_| number == children.len()), binding));
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    let copy = plan.clone().replace_children(copies.collect::<Result<_>>()?, options)?;
    if plan.is::<ScanAggregateExec>() { Ok(copy) } else { copy.reset_state() }
}
