//! The node that runs an `INSERT` in any session.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    Partitioning, PlanProperties,
};
use fulmar_exec::ScanExec;
use futures::{StreamExt, stream};

use super::table::StoredTable;
use crate::Matching;

/// Adds its input's rows to a table and gives their count.
///
/// DataFusion's `DataSinkExec` reads only the first partition, and relies on the optimizer to
/// merge the others into it. A foreign session's optimizer cannot see that need.
#[derive(Clone, Debug)]
pub(super) struct InsertExec {
    table: StoredTable,
    input: Arc<dyn ExecutionPlan>,
    overwrites: bool,
    properties: Arc<PlanProperties>,
}

impl InsertExec {
    pub(super) fn new(table: StoredTable, input: Arc<dyn ExecutionPlan>, overwrites: bool) -> Self {
        let schema = Schema::new(vec![Field::new("count", DataType::UInt64, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { table, input, overwrites, properties: Arc::new(properties) }
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<RecordBatch> {
        let (tables, schema) = (&self.table.tables, self.schema());
        let table = self.table.within(&tables.store.current())?.clone();
        // No task is spawned: a foreign session's operators run only on that session's threads.
        let partitions = 0..self.input.properties().partitioning.partition_count();
        let partitions = partitions.map(|partition| self.input.execute(partition, context.clone()));
        let rows = stream::select_all(partitions.collect::<Result<Vec<_>>>()?).boxed();
        let count = match self.overwrites {
            true => {
                // Rows that arrive after the table was read must not be removed unseen.
                let mut tables = tables.clone();
                self.input.apply(|node| {
                    let scan = node.downcast_ref::<ScanExec>();
                    let own = scan.filter(|scan| {
                        scan.spec().table == table.id && scan.spec().version.is_none()
                    });
                    tables.requester.condition.0.extend(own.map(|scan| (table.id, scan.pin())));
                    Ok(TreeNodeRecursion::Continue)
                })?;
                tables.overwrite(&table, rows, Matching::ByPosition).await?
            }
            false => tables.insert(&table, rows, Matching::ByPosition).await?,
        };
        Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![count]))])?)
    }
}

impl DisplayAs for InsertExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InsertExec: table={}, overwrites={}", self.table.name, self.overwrites)
    }
}

impl ExecutionPlan for InsertExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let count = stream::once(self.clone().run(context));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), count)))
    }
}
