//! Reads some buckets of a table that is stored by them.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::TaskContext;
use fulmar_exec::{ScanExec, Shard};
use futures::StreamExt;

use crate::Plan;
use crate::stages::{Batches, Route, Step};

/// Stands over one scan. Until it is given its parts, it gives all the rows.
#[derive(Clone, Debug)]
pub(crate) struct Buckets {
    pub route: Route,
    /// The files of each part.
    pub stored: Arc<[Shard]>,
    /// The memtable, and files of another layout. Every call reads them, and keeps its own rows.
    pub strays: Shard,
    pub table: u64,
    /// Of the scan, before its filter.
    pub rows: u64,
    /// The parts whose rows are kept, where there are others among them.
    pub only: Option<Arc<[usize]>>,
}

impl Buckets {
    pub(super) fn of_parts(&self, parts: &Arc<[usize]>, input: Plan) -> Result<Plan> {
        let stored = parts.iter().flat_map(|part| self.stored[*part].units());
        let shard = Shard::of(stored.chain(self.strays.units()).cloned());
        let input = input.transform_up(|node| {
            let Some(scan) = node.downcast_ref::<ScanExec>() else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(Arc::new(scan.with(|spec| spec.shard = shard.clone())) as Plan))
        })?;
        let only = (!self.strays.units().is_empty()).then(|| parts.clone());
        Ok(Self { only, ..self.clone() }.over(vec![input.data]))
    }
}

impl Step for Buckets {
    const NAME: &'static str = "BucketsExec";

    fn describe(&self) -> String {
        self.route.to_string()
    }

    fn run(&self, inputs: &[Plan], partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let batches = inputs[0].execute(partition, task)?;
        let Some(only) = self.only.clone() else { return Ok(batches.boxed()) };
        let route = self.route.clone();
        let own_rows = move |batch: Result<RecordBatch>| -> Result<RecordBatch> {
            let batch = batch?;
            let parts = route.parts_of(&batch)?;
            let is_own = Vec::from_iter(parts.iter().map(|part| only.contains(part)));
            Ok(filter_record_batch(&batch, &BooleanArray::from(is_own))?)
        };
        Ok(batches.map(own_rows).boxed())
    }
}
