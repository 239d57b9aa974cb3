//! Reads a join's side that seems small, and has the other side's scan look its keys up.

use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::expressions::{Column, cast, in_list, lit};
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use fulmar_exec::{ScanExec, column_in_scan};
use futures::TryStreamExt;

use super::sample::has_subquery;
use crate::fan_out::without_unused_bytes;
use crate::stages::steps::Held;
use crate::stages::{Size, Step};
use crate::{Plan, Spread};

/// Leaves that can be read again, if a side turns out to be large.
const REREADABLE: [&str; 5] =
    ["DataSourceExec", "EmptyExec", "LazyMemoryExec", "PlaceholderRowExec", "ScanExec"];

/// Whether a side can be read before the rest of the query.
pub(super) fn can_hold(side: &Plan) -> bool {
    let is_spent =
        |node: &Plan| Ok(node.children().is_empty() && !REREADABLE.contains(&node.name()));
    !side.exists(is_spent).unwrap_or(true) && !has_subquery(side)
}

impl Spread {
    /// All its rows, or `None` if they are too many to send.
    pub(super) async fn hold(&self, side: Plan) -> Result<Option<Plan>> {
        let source = self.leaves(reset_plan_states(side)?)?;
        let guarded = self.coordinator.worker.host().guard(source.clone(), &self.task)?;
        let memory = MemoryConsumer::new("HeldRows").register(self.task.memory_pool());
        let mut rows = execute_stream(guarded, self.task.clone())?;
        let (mut batches, mut size) = (Vec::new(), Size::default());
        while let Some(batch) = rows.try_next().await? {
            size.add(&batch);
            if size.rows > self.settings.broadcast_rows
                || size.bytes > self.settings.broadcast_bytes
            {
                return Ok(None);
            }
            memory.try_resize(size.bytes as usize)?;
            batches.push(without_unused_bytes(&batch)?);
        }
        Ok(Some(Held { batches, size, _memory: Arc::new(memory) }.over(vec![source])))
    }
}

/// The scan and the column that a key is, if its values are equal only when their bits are.
pub(super) fn plain_column<'a>(
    side: &'a Plan,
    key: &PhysicalExprRef,
) -> Option<(&'a ScanExec, usize)> {
    use DataType::{Date32, Decimal128, LargeUtf8, Timestamp, Utf8, Utf8View};
    let kind = key.data_type(&side.schema()).ok()?;
    let is_plain = kind.is_integer()
        || matches!(kind, Utf8 | LargeUtf8 | Utf8View | Date32 | Timestamp(..) | Decimal128(..));
    column_in_scan(side, key).filter(|_| is_plain)
}

/// The large side, without the rows that match no held row. Each pair is a key of the held rows,
/// and the large side's.
pub(super) fn narrowed(
    large: &Plan,
    held: &Held,
    pairs: &[(PhysicalExprRef, PhysicalExprRef)],
) -> Result<Plan> {
    let mut tests = Vec::new();
    for (own, other) in pairs {
        let Some((scan, position)) = plain_column(large, other) else { continue };
        let mut values = Vec::new();
        for batch in &held.batches {
            let keys = own.evaluate(batch)?.into_array(batch.num_rows())?;
            for row in (0..keys.len()).filter(|row| keys.is_valid(*row)) {
                values.push(lit(ScalarValue::try_from_array(&keys, row)?));
            }
        }
        let schema = scan.spec().definition.schema();
        let column = Arc::new(Column::new(schema.field(position).name(), position));
        let column = cast(column, &schema, other.data_type(&large.schema())?)?;
        tests.push(match values.is_empty() {
            true => lit(false),
            false => in_list(column, values, &false, &schema)?,
        });
    }
    let narrowed = large.clone().transform_up(|node| {
        let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
        let predicate = conjunction_opt(scan.spec().predicate.iter().chain(&tests).cloned());
        Ok(Transformed::yes(Arc::new(scan.with(|spec| spec.predicate = predicate)) as Plan))
    })?;
    Ok(narrowed.data)
}
