//! Serves many pages of a result from one plan.
//!
//! Operators take their limits when they are planned. So the plan for `LIMIT 20 OFFSET 80` is that of
//! `LIMIT 128`, the next power of two, and each run keeps its own rows of those.

use std::ops::Range;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr as Planned, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::sqlparser::ast::{Expr, LimitClause, Value};
use futures::{TryStreamExt, future};

use super::places::index_of;
use super::shape::Shape;
use crate::syntax::Query;

/// Which of a shape's literals are its outermost `LIMIT` and `OFFSET`.
#[derive(Clone, Copy)]
pub(super) struct Page {
    limit: Option<usize>,
    offset: Option<usize>,
}

impl Page {
    /// `None` unless each of them that the query has is a literal or a parameter.
    pub fn of(query: &Query, shape: &Shape) -> Option<Self> {
        let (limit, offset) = match query.syntax.limit_clause.as_ref()? {
            _ if query.syntax.fetch.is_some() || !query.syntax.pipe_operators.is_empty() => {
                return None;
            }
            LimitClause::LimitOffset { limit_by, .. } if !limit_by.is_empty() => return None,
            LimitClause::LimitOffset { limit, offset, .. } => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            LimitClause::OffsetCommaLimit { offset, limit } => (Some(limit), Some(offset)),
        };
        // A driver may cast its parameter to an integer. Any other cast could change the value.
        let index = |bound: Option<&Expr>| match bound {
            Some(Expr::Cast { expr, data_type, .. }) if is_wide_integer(data_type) => {
                index_of(expr, shape).map(Some)
            }
            Some(bound) => index_of(bound, shape).map(Some),
            None => Some(None),
        };
        Some(Self { limit: index(limit)?, offset: index(offset)? })
    }

    pub fn literals(self) -> impl Iterator<Item = usize> {
        self.limit.into_iter().chain(self.offset)
    }

    /// Has the query give every row that a page within its reach could want.
    pub fn widen(self, query: &mut Query, shape: &Shape) -> Option<()> {
        let reach = reach(self.literals().map(|index| &shape.literals[index].value))?;
        query.syntax.limit_clause = self.limit.map(|_| LimitClause::LimitOffset {
            limit: Some(Expr::value(Value::Number(reach.to_string(), false))),
            offset: None,
            limit_by: Vec::new(),
        });
        Some(())
    }

    /// The rows that this run wants.
    pub fn rows(self, shape: &Shape) -> Option<Range<usize>> {
        let count = |index: usize| count(&shape.literals[index].value);
        let start = self.offset.map_or(Some(0), count)?;
        Some(start..start.saturating_add(self.limit.map_or(Some(usize::MAX), count)?))
    }
}

fn is_wide_integer(data_type: &datafusion::sql::sqlparser::ast::DataType) -> bool {
    use datafusion::sql::sqlparser::ast::DataType::{BigInt, Int, Integer};
    matches!(data_type, BigInt(None) | Int(None) | Integer(None))
}

/// `None` for a value that is left to a fresh plan.
fn count(value: &ScalarValue) -> Option<usize> {
    let whole = match *value {
        ScalarValue::Int64(Some(whole)) => i32::try_from(whole).ok()?,
        ScalarValue::Int32(Some(whole)) => whole,
        ScalarValue::Int16(Some(whole)) => whole.into(),
        _ => return None,
    };
    whole.try_into().ok()
}

/// The limit of the plan for a page with these bounds.
pub(super) fn reach<'a>(bounds: impl Iterator<Item = &'a ScalarValue>) -> Option<usize> {
    bounds.map(count).sum::<Option<usize>>()?.checked_next_power_of_two()
}

/// Whether the rows outside a page are computed no further than a fresh plan might compute them. An
/// expression above a limit could fail for one of them.
pub(super) fn spares_other_rows(plan: &LogicalPlan) -> bool {
    let is_column = |expr: &Planned| matches!(expr.clone().unalias(), Planned::Column(_));
    let has_limit = |plan: &LogicalPlan| {
        plan.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_)))).unwrap_or(true)
    };
    match plan {
        LogicalPlan::Projection(step) => {
            step.expr.iter().all(is_column) && spares_other_rows(&step.input)
        }
        LogicalPlan::SubqueryAlias(step) => spares_other_rows(&step.input),
        LogicalPlan::Limit(step) => spares_other_rows(&step.input),
        LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) | LogicalPlan::TableScan(_) => true,
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => !has_limit(plan),
        _ => false,
    }
}

/// Only those rows. It reads the others too, so that the plan is known to be free for the next run.
pub(super) fn cut(
    batches: SendableRecordBatchStream,
    wanted: Range<usize>,
) -> SendableRecordBatchStream {
    let (schema, mut seen) = (batches.schema(), 0);
    let kept = batches.try_filter_map(move |batch: RecordBatch| {
        let within = |row: usize| row.saturating_sub(seen).min(batch.num_rows());
        let (start, end) = (within(wanted.start), within(wanted.end));
        seen += batch.num_rows();
        future::ok((start < end).then(|| batch.slice(start, end - start)))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, kept))
}
