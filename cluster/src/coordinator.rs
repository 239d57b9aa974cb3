//! The node that plans a query, and divides its scans among workers.

use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse as TaskCount, DistributedExt,
    DistributedLeafExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use fulmar_exec::{ScanExec, Settings, Shard, Storage};
use tonic::codegen::http::HeaderMap;
use url::Url;

use crate::TIME_ZONE_HEADER;
use crate::codec::ScanCodec;

/// Where queries may run.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Each serves [`crate::worker`] on the same database.
    pub workers: Vec<Url>,
    /// A scan gets a worker for each this many rows of its table. With one, it stays here.
    pub rows_per_worker: u64,
}

impl WorkerResolver for Cluster {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.workers.clone())
    }
}

/// Makes a session run its large scans of `storage`, and the work above them, on the cluster.
pub fn distribute(
    mut builder: SessionStateBuilder,
    storage: Arc<Storage>,
    cluster: Cluster,
) -> Result<SessionStateBuilder> {
    let options = builder.config().get_or_insert_default().options_mut();
    let (mut settings, zone) = (Settings::of(options), options.execution.time_zone.clone());
    // These need all of a scan's rows in one process.
    (settings.wide_aggregation, settings.lookup_joins) = (false, false);
    options.extensions.insert(settings.clone());
    let mut headers = HeaderMap::new();
    if let Some(zone) = &zone {
        let value =
            zone.parse().map_err(|_| plan_datafusion_err!("`{zone}` is not a time zone"))?;
        headers.insert(TIME_ZONE_HEADER, value);
    }
    let (ours, rows_per_worker) = (storage.clone(), cluster.rows_per_worker.max(1));
    let count_tasks = move |event: DesiredTaskCountEvent| {
        let scan = event.plan.downcast_ref::<ScanExec>()?;
        // Workers have only this database, and know only the zone that the session began in.
        let can_leave = Arc::ptr_eq(scan.storage(), &ours)
            && event.session_config.options().execution.time_zone == zone;
        let wanted = scan.spec().estimated_rows.div_ceil(rows_per_worker).max(1) as usize;
        Some(Ok(if can_leave { TaskCount::desired(wanted) } else { TaskCount::maximum(1) }))
    };
    Ok(builder
        .with_distributed_passthrough_headers(headers)?
        .with_distributed_option_extension(settings)
        .with_distributed_worker_resolver(cluster)
        .with_distributed_user_codec(ScanCodec { storage })
        .with_distributed_desired_task_count_handler(count_tasks)
        .with_distributed_scale_up_leaf_node_handler(divide_scan)
        .with_distributed_planner())
}

/// Gives each task a shard. The shards share the scan's snapshot, so they all pin one version.
fn divide_scan(event: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (scan, count) = (event.plan.downcast_ref::<ScanExec>()?, event.task_count);
    let shards = (0..count).map(|index| -> Arc<dyn ExecutionPlan> {
        Arc::new(scan.with(|spec| spec.shard = Shard { index, count }))
    });
    let leaf = DistributedLeafExec::try_new(event.plan.clone(), shards);
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}
