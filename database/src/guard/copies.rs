//! Guards the steps that copy one value into many rows. A list of a million numbers is 8 MB, and
//! joined to one batch of rows it is 64 GB.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;
use bytesize::ByteSize;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::unnest::UnnestExec;
use fulmar_functions::{array_bytes, batch_bytes};
use fulmar_provider::Batches;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Guard, Plan, step_bytes_max};

/// Smaller constants come to little even in a full batch.
pub(crate) const WIDE_CONSTANT_BYTES: usize = 4 << 10;

/// What the copies of a wide constant may take in one batch.
const CONSTANT_COPIES_BYTES: usize = 32 << 20;

/// A step may give this many more columns than it reads before its rows are measured.
const ADDED_COLUMNS: usize = 16;

/// A nested-loop join cannot be stopped while it compares one batch with all of its left side.
/// It is fed batches that make about this many pairs, which take some milliseconds.
const PAIRS_AT_ONCE: usize = 1 << 22;

/// It is several times slower with batches of fewer rows than this, so they are cut smaller only to
/// stay under the second figure.
const QUICK_ROWS: usize = 1 << 10;
const PAIRS_AT_ONCE_MAX: usize = 1 << 26;

/// The most that any partition has seen of one side of a join.
#[derive(Default)]
struct Side {
    rows: AtomicUsize,
    row_bytes: AtomicUsize,
}

pub(super) fn before_join(join: &Plan) -> Vec<Guard> {
    let is_nested_loop = join.name() == "NestedLoopJoinExec";
    if !is_nested_loop && !join.schema().fields().iter().any(|field| may_be_wide(field.data_type()))
    {
        return Vec::new();
    }
    let sides = Arc::new([Side::default(), Side::default()]);
    let guard = |at: usize| {
        let sides = sides.clone();
        Guard::new(move |batches, _, context| {
            let (most, batch_rows) =
                (step_bytes_max(context), context.session_config().batch_size());
            let (sides, mut rows) = (sides.clone(), 0);
            sliced(batches, move |batch| {
                rows += batch.num_rows();
                sides[at].rows.fetch_max(rows, Relaxed);
                sides[at].row_bytes.fetch_max(widest_row(batch.columns()), Relaxed);
                let [left, right] = sides.each_ref().map(|side| side.rows.load(Relaxed));
                let row_bytes = sides.iter().map(|side| side.row_bytes.load(Relaxed)).sum();
                check_copies(row_bytes, batch_rows.min(left.saturating_mul(right)), most)?;
                let making = |pairs: usize| pairs / left.max(1);
                Ok(match is_nested_loop && at == 1 {
                    true => making(PAIRS_AT_ONCE).max(making(PAIRS_AT_ONCE_MAX).min(QUICK_ROWS)),
                    false => usize::MAX,
                })
            })
        })
    };
    vec![guard(0), guard(1)]
}

pub(super) fn before_unnest(plan: &Plan) -> Vec<Guard> {
    let Some(unnest) = plan.downcast_ref::<UnnestExec>() else { return Vec::new() };
    let lists: Arc<[_]> =
        unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect();
    vec![Guard::new(move |batches, _, context| {
        let (lists, most) = (lists.clone(), step_bytes_max(context));
        sliced(batches, move |batch| {
            let columns = batch.columns().iter().enumerate();
            let others = columns.filter(|(at, _)| !lists.contains(at)).map(|(_, column)| column);
            let items = lists.iter().map(|&at| match batch.column(at).as_list_opt::<i32>() {
                Some(list) => longest(list.value_offsets()),
                None => 1,
            });
            let (row_bytes, copies) = (widest_row(others), items.max().unwrap_or(1));
            check_copies(row_bytes, copies, most)?;
            Ok(most / (row_bytes * copies).max(1))
        })
    })]
}

/// For a step whose expressions may copy a literal, or a subquery's value, into every row.
pub(super) fn before_constants(plan: &Plan) -> Result<Vec<Guard>> {
    let mut constants: Vec<PhysicalExprRef> = Vec::new();
    plan.apply_expressions(&mut |expression| {
        expression.apply(|part| {
            let is_wide = |literal: &Literal| literal.value().size() > WIDE_CONSTANT_BYTES;
            if part.downcast_ref::<Literal>().is_some_and(is_wide)
                || part.is::<ScalarSubqueryExpr>() && may_be_wide(&part.data_type(&plan.schema())?)
            {
                constants.push(part.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    if constants.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![Guard::new(move |batches, _, context| {
        let (constants, most) = (constants.clone(), step_bytes_max(context));
        sliced(batches, move |batch| {
            let mut bytes = 1;
            for constant in &constants {
                if let ColumnarValue::Scalar(value) = constant.evaluate(batch)? {
                    bytes += widest(&value.to_array()?);
                }
            }
            // One value has passed its own limit already.
            check_row(bytes, if constants.len() > 1 { most } else { usize::MAX })?;
            Ok(CONSTANT_COPIES_BYTES / bytes)
        })
    })])
}

/// For a step that may list one column many times. That takes no memory until the rows are copied.
pub(super) fn after_repeats(plan: &Plan) -> Option<Guard> {
    may_repeat_columns(plan).then(|| {
        Guard::new(|batches, _, context| {
            let most = step_bytes_max(context);
            sliced(batches, move |batch| {
                let row_bytes = batch_bytes(batch).div_ceil(batch.num_rows().max(1));
                check_row(row_bytes, most).map(|()| most / row_bytes.max(1))
            })
        })
    })
}

pub(crate) fn may_repeat_columns(plan: &Plan) -> bool {
    let read = plan.children().first().map_or(0, |input| input.schema().fields().len());
    plan.schema().fields().len() > read + ADDED_COLUMNS
}

fn check_row(row_bytes: usize, bytes_max: usize) -> Result<()> {
    if row_bytes <= bytes_max {
        return Ok(());
    }
    resources_err!("One row would take {}; ask for fewer wide values", ByteSize(row_bytes as u64))
}

fn check_copies(row_bytes: usize, copies: usize, bytes_max: usize) -> Result<()> {
    if row_bytes.saturating_mul(copies) <= bytes_max {
        return Ok(());
    }
    resources_err!(
        "A row of {} could be copied {copies} times at once; leave its widest column out, or lower \
         `datafusion.execution.batch_size`",
        ByteSize(row_bytes as u64)
    )
}

/// Cuts each batch into pieces of as many rows as `rows_max` says.
fn sliced(
    batches: Batches,
    mut rows_max: impl FnMut(&RecordBatch) -> Result<usize> + Send + 'static,
) -> Batches {
    let pieces = batches.map(move |batch| -> Result<_> {
        let batch = batch?;
        let (rows, step) = (batch.num_rows(), rows_max(&batch)?.max(1));
        let piece = move |start| match step >= rows {
            true => Ok(batch.clone()),
            false => Ok(batch.slice(start, step.min(rows - start))),
        };
        Ok(stream::iter((0..rows).step_by(step).map(piece)))
    });
    pieces.try_flatten().boxed()
}

/// Views and dictionaries are not: their copies share the bytes.
fn may_be_wide(data_type: &DataType) -> bool {
    use DataType::{Binary, LargeBinary, LargeUtf8, Utf8};
    data_type.is_nested() || matches!(data_type, Utf8 | LargeUtf8 | Binary | LargeBinary)
}

fn widest_row<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    columns.into_iter().map(|column| widest(column)).sum()
}

/// Roughly the bytes of the largest value, if its type may be wide.
fn widest(values: &dyn Array) -> usize {
    let mean = |items: &dyn Array| array_bytes(items).div_ceil(items.len().max(1));
    match values.data_type() {
        DataType::Utf8 => longest(values.as_string::<i32>().value_offsets()),
        DataType::LargeUtf8 => longest(values.as_string::<i64>().value_offsets()),
        DataType::Binary => longest(values.as_binary::<i32>().value_offsets()),
        DataType::LargeBinary => longest(values.as_binary::<i64>().value_offsets()),
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let offsets = lists.value_offsets();
            let (start, end) = (offsets[0] as usize, offsets[lists.len()] as usize);
            longest(offsets) * mean(&lists.values().slice(start, end - start))
        }
        DataType::Struct(_) => widest_row(values.as_struct().columns()),
        other if other.is_nested() => mean(values),
        _ => 0,
    }
}

fn longest<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    offsets.windows(2).map(|ends| ends[1] - ends[0]).max().map_or(0, |length| length.as_usize())
}
