//! Counts the memory of window functions, which DataFusion does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::compute::partition;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use fulmar_functions::{array_bytes, batch_bytes};
use futures::{StreamExt, TryStreamExt};

use super::{Guard, Plan};

/// The rows that wait are joined into one batch, which is a second copy.
const COPIES: usize = 2;

/// The guard of a window's input, and that of its output. It holds the rows that are between them.
pub(super) fn guards(plan: &Plan) -> (Vec<Guard>, Option<Guard>) {
    let whole = plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let bounded =
        plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let collectors: Vec<_> =
        whole.or(bounded).into_iter().flatten().filter_map(Collector::of).collect();
    let streams = whole.is_none();
    let partitions = 0..plan.properties().partitioning.partition_count();
    let given: Arc<[AtomicUsize]> = partitions.map(|_| 0.into()).collect();
    let counts = given.clone();

    let of_input = Guard::new(move |batches, at, context| {
        let reservation = MemoryConsumer::new("A window").register(context.memory_pool());
        let (given, mut collectors, mut rows, mut bytes) =
            (given.clone(), collectors.clone(), 0, 0);
        given[at].store(0, Relaxed);
        let count = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(&batch));
            let waiting = rows.saturating_sub(given[at].load(Relaxed));
            let mut held = COPIES * waiting * (bytes / rows.max(1));
            for collector in collectors.iter_mut().filter(|_| batch.num_rows() > 0) {
                held = held.saturating_add(collector.bytes_after(&batch, streams)?);
            }
            reservation.try_resize(held).map(|()| batch)
        };
        batches.map(count).boxed()
    });
    let of_output = Guard::new(move |batches, at, _| {
        let counts = counts.clone();
        batches.inspect_ok(move |batch| _ = counts[at].fetch_add(batch.num_rows(), Relaxed)).boxed()
    });
    (vec![of_input], Some(of_output))
}

/// Follows an `array_agg` or a `string_agg` that gives each row the values of all the rows before
/// it, or after it. Its result grows with the square of a partition's rows.
#[derive(Clone)]
struct Collector {
    argument: PhysicalExprRef,
    keys: Vec<PhysicalExprRef>,
    /// The partition that the last batch ended in, and its rows so far.
    last_key: Vec<ScalarValue>,
    last_rows: usize,
    /// In all the results so far.
    items: usize,
}

impl Collector {
    fn of(function: &Arc<dyn WindowExpr>) -> Option<Self> {
        let (name, frame) = (function.name(), function.get_window_frame());
        let collects = ["array_agg(", "string_agg("].iter().any(|start| {
            name.strip_prefix(start).is_some_and(|rest| !rest.starts_with("DISTINCT"))
        });
        if !collects || !(frame.start_bound.is_unbounded() || frame.end_bound.is_unbounded()) {
            return None;
        }
        let (argument, keys) =
            (function.expressions().into_iter().next()?, function.partition_by());
        Some(Self { argument, keys: keys.to_vec(), last_key: Vec::new(), last_rows: 0, items: 0 })
    }

    /// The size of the results that are held at once: if the window `streams`, those of one batch.
    fn bytes_after(&mut self, batch: &RecordBatch, streams: bool) -> Result<usize> {
        let rows = batch.num_rows();
        let evaluate = |expression: &PhysicalExprRef| expression.evaluate(batch)?.into_array(rows);
        let keys = self.keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let key_at = |row| -> Result<Vec<_>> {
            keys.iter().map(|key| ScalarValue::try_from_array(key, row)).collect()
        };
        let mut before = if key_at(0)? == self.last_key { self.last_rows } else { 0 };
        let runs = match keys.is_empty() {
            true => vec![rows],
            false => partition(&keys)?.ranges().iter().map(|run| run.len()).collect(),
        };
        if streams {
            self.items = 0;
        }
        for run in runs {
            self.items =
                self.items.saturating_add(run * (2 * before + run) / (1 + usize::from(streams)));
            (self.last_rows, before) = (before + run, 0);
        }
        self.last_key = key_at(rows - 1)?;
        Ok(self.items.saturating_mul(array_bytes(&evaluate(&self.argument)?).div_ceil(rows)))
    }
}
