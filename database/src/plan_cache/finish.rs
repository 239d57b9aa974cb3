//! Takes the last steps of a small query directly.
//!
//! An operator that could sort or group any number of rows takes longer to set up than a few rows
//! take to find. So where few come, they go straight through the functions that it would call.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, aggregate_expressions};
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::{SortExec, sort_batch};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fulmar_exec::{ChainExec, ReplayExec, ScanAggregateExec, batch_of};
use fulmar_functions::batch_bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::instance::renewed;
use crate::guard::{WIDE_CONSTANT_BYTES, execute_stream, may_repeat_columns};

type Plan = Arc<dyn ExecutionPlan>;

/// With more rows or bytes than these, the operators run after all.
const ROWS_MAX: usize = 8192;
const BYTES_MAX: usize = 4 << 20;

/// The top of a plan, down to an operator that needs all of its input.
pub(super) struct Finish {
    /// From the bottom up, each with its operator.
    steps: Vec<(Step, Plan)>,
    /// What the lowest one reads.
    pub source: Plan,
}

enum Step {
    Merge(Merge),
    Sort(LexOrdering, Option<usize>),
    Project(Vec<PhysicalExprRef>),
    /// With the columns that it passes on, if not all.
    Filter(PhysicalExprRef, Option<Arc<[usize]>>),
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
}

impl Finish {
    pub fn of(mut plan: &Plan) -> Option<Self> {
        let mut steps = Vec::new();
        while let [input] = plan.children()[..]
            && input.output_partitioning().partition_count() == 1
            && let Some(step) = Step::of(plan)
        {
            steps.push((step, plan.clone()));
            plan = input;
        }
        // Beneath those, a limit may spare reading the rest.
        while steps.pop_if(|(step, _)| !matches!(step, Step::Merge(_) | Step::Sort(..))).is_some() {
        }
        steps.reverse();
        let source = steps.first()?.1.children()[0].clone();
        Some(Self { steps, source })
    }

    /// Whether its source is aggregated in scans, which no filter from above can then reach.
    pub fn starts_with_merge(&self) -> bool {
        matches!(self.steps.first(), Some((Step::Merge(_), _)))
    }

    /// The whole plan's rows, given those of its source.
    pub fn after(
        self: Arc<Self>,
        mut rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let schema = self.steps.last().map_or_else(|| rows.schema(), |(_, top)| top.schema());
        let finished = async move {
            let (mut batches, mut count, mut bytes) = (Vec::new(), 0, 0);
            while let Some(batch) = rows.try_next().await? {
                (count, bytes) = (count + batch.num_rows(), bytes + batch_bytes(&batch));
                batches.push(batch);
                if count > ROWS_MAX || bytes > BYTES_MAX {
                    let all = stream::iter(batches).map(Ok).chain(rows).boxed();
                    return Ok(self.with_operators(all, context)?.right_stream());
                }
            }
            let all = concat_batches(&self.source.schema(), &batches)?;
            let apply = |rows, (step, plan): &(Step, Plan)| step.apply(rows, plan.schema());
            let last = Some(self.steps.iter().try_fold(all, apply)?).filter(|it| it.num_rows() > 0);
            Ok(stream::iter(last.map(Ok)).left_stream())
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, finished.try_flatten_stream()))
    }

    fn with_operators(
        &self,
        rows: stream::BoxStream<'static, Result<RecordBatch>>,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let source = ReplayExec::of(self.source.as_ref(), [rows]);
        let plan =
            self.steps.iter().try_fold(source, |input, (_, plan)| renewed(plan, vec![input]));
        execute_stream(plan?, context)
    }
}

impl Step {
    fn of(plan: &Plan) -> Option<Self> {
        if let Some(sort) = plan.downcast_ref::<SortExec>() {
            Some(Self::Sort(sort.expr().clone(), sort.fetch()))
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            Some(Self::Limit { skip: limit.skip(), fetch: limit.fetch() })
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let exprs = Vec::from_iter(projection.expr().iter().map(|one| one.expr.clone()));
            let is_plain = !may_repeat_columns(plan) && !exprs.iter().any(has_large_constant);
            is_plain.then_some(Self::Project(exprs))
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let is_plain = plan.fetch().is_none() && !has_large_constant(filter.predicate());
            is_plain.then(|| Self::Filter(filter.predicate().clone(), filter.projection().clone()))
        } else {
            Merge::of(plan.downcast_ref()?).map(Self::Merge)
        }
    }

    fn apply(&self, rows: RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
        let count = rows.num_rows();
        match self {
            Self::Merge(merge) => merge.apply(&rows, schema),
            _ if count == 0 => Ok(RecordBatch::new_empty(schema)),
            Self::Sort(order, fetch) => sort_batch(&rows, order, *fetch),
            Self::Project(exprs) => Ok(batch_of(schema, evaluate(exprs, &rows)?, count)?),
            Self::Filter(predicate, columns) => {
                let kept = batch_filter(&rows, predicate)?;
                Ok(match columns {
                    Some(columns) => kept.project(columns)?,
                    None => kept,
                })
            }
            Self::Limit { skip, fetch } => {
                let start = count.min(*skip);
                Ok(rows.slice(start, fetch.unwrap_or(usize::MAX).min(count - start)))
            }
        }
    }
}

/// The final stage of an aggregate whose partial stage is in a scan, or in each of several.
struct Merge {
    aggregate: AggregateExec,
    /// The first columns of the partial states.
    keys: SchemaRef,
    /// The others, for each call.
    states: Vec<Vec<PhysicalExprRef>>,
}

impl Merge {
    fn of(aggregate: &AggregateExec) -> Option<Self> {
        let (input, count) = (aggregate.input().schema(), aggregate.group_expr().expr().len());
        let keys = Arc::new(input.project(&Vec::from_iter(0..count)).ok()?);
        let is_plain =
            |of: &DataType| of.is_primitive() || of.is_string() || *of == DataType::Boolean;
        let suits = aggregate.mode() == &AggregateMode::Final
            && is_in_scans(aggregate.input())
            && aggregate.limit_options().is_none()
            && input.fields().iter().all(|field| is_plain(field.data_type()))
            && !keys.fields().iter().any(|field| field.data_type().is_floating());
        let states = aggregate_expressions(aggregate.aggr_expr(), aggregate.mode(), count).ok()?;
        suits.then(|| Self { aggregate: aggregate.clone(), keys, states })
    }

    fn apply(&self, partial: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
        let (keys, mut columns) = (self.keys.fields().len(), Vec::new());
        let calls = self.aggregate.aggr_expr().iter().zip(&self.states);
        if keys == 0 {
            for (call, states) in calls {
                let mut accumulator = call.create_accumulator()?;
                if partial.num_rows() > 0 {
                    accumulator.merge_batch(&evaluate(states, partial)?)?;
                }
                columns.push(accumulator.evaluate()?.to_array()?);
            }
        } else if partial.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(schema));
        } else {
            let mut groups = new_group_values(self.keys.clone(), &GroupOrdering::None)?;
            let mut of_rows = Vec::with_capacity(partial.num_rows());
            groups.intern(&partial.columns()[..keys], &mut of_rows)?;
            let count = groups.len();
            columns = groups.emit(EmitTo::All)?;
            for (call, states) in calls {
                let mut accumulator = call.create_groups_accumulator()?;
                accumulator.merge_batch(&evaluate(states, partial)?, &of_rows, count)?;
                columns.push(accumulator.evaluate(EmitTo::All)?);
            }
        }
        let rows = columns.first().map_or(1, |it| it.len());
        Ok(batch_of(schema, columns, rows)?)
    }
}

fn is_in_scans(partial: &Plan) -> bool {
    partial.is::<ScanAggregateExec>()
        || partial.is::<ChainExec>() && partial.children().into_iter().all(is_in_scans)
}

fn evaluate(exprs: &[PhysicalExprRef], rows: &RecordBatch) -> Result<Vec<arrow::array::ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(rows)?.into_array_of_size(rows.num_rows())).collect()
}

/// A copy of it for each row is something that the guards must see.
fn has_large_constant(expr: &PhysicalExprRef) -> bool {
    let is_large = |it: &Literal| it.value().size() > WIDE_CONSTANT_BYTES;
    expr.exists(|part| Ok(part.downcast_ref().is_some_and(is_large))).unwrap_or(true)
}
