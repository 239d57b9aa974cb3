//! Recognises the calls that can be answered without decoding their arguments.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CaseExpr, CastExpr, Column, IsNotNullExpr};
use fulmar_functions::ExactSum;

use crate::files::widens;
use crate::filter::{Branch, Connective, Filter, Tree, column_under, literal, parse};
use crate::formula::Operand;
use crate::scan::Cursor;

#[derive(Debug)]
pub(super) struct Shortcut {
    pub(super) statistic: Statistic,
    pub(super) subject: Subject,
    /// Only the rows that pass count: from `FILTER`, or from a `CASE` round the argument.
    pub(super) condition: Option<Filter>,
    /// Whether the other rows add zero, so that a sum of none is not null.
    pub(super) else_zero: bool,
    /// Set for the sum of a constant, which is taken as a count and multiplied by this.
    pub(super) weight: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Statistic {
    Count,
    Sum,
    Average,
    Min,
    Max,
    /// A variance or a standard deviation.
    Spread,
}

#[derive(Debug)]
pub(super) enum Subject {
    /// As in `count(*)`.
    Rows,
    /// By position in the table.
    Column(usize),
    /// A column that is taken as doubles.
    Floats(usize),
    Computed(Operand),
}

impl Shortcut {
    /// The expressions refer to `schema`, which is the table's.
    pub(super) fn of(
        call: &AggregateFunctionExpr,
        mut argument: &PhysicalExprRef,
        filter: Option<&PhysicalExprRef>,
        schema: &Schema,
    ) -> Option<Self> {
        let statistic = statistic(call)?;
        let mut conditions = Vec::from_iter(filter);
        let mut else_zero = false;
        if let Some(case) = argument.downcast_ref::<CaseExpr>()
            && let ([(when, then)], None) = (case.when_then_expr(), case.expr())
            && let Some(otherwise) = case.else_expr().map_or(Some(&ScalarValue::Null), literal)
        {
            let is_zero =
                ScalarValue::new_zero(&otherwise.data_type()).is_ok_and(|zero| zero == *otherwise);
            let always_adds = is_zero && statistic == Statistic::Sum && filter.is_none();
            if otherwise.is_null() || always_adds {
                (argument, else_zero) = (then, always_adds);
                // A planner's guard repeats the filter.
                conditions.extend(Some(when).filter(|&when| filter != Some(when)));
            }
        }
        let constant = || Operand::of(argument, schema)?.as_constant();
        let weight = (statistic == Statistic::Sum).then(constant).flatten();
        let statistic = if weight.is_some() { Statistic::Count } else { statistic };
        let mut subject = subject(statistic, argument, schema)?;
        if let (Subject::Rows, [condition]) = (&subject, &conditions[..])
            && let Some(position) = required_number(condition, schema)
        {
            subject = Subject::Column(position);
            conditions.clear();
        }
        let conditions: Vec<_> =
            conditions.into_iter().map(|one| parse(one, schema).ok()).collect::<Option<_>>()?;
        let condition = (!conditions.is_empty()).then(|| Tree::join(Connective::And, conditions));
        Some(Self { statistic, subject, condition, else_zero, weight })
    }

    pub(super) fn bind_condition(&self, cursor: &Cursor) -> Option<Branch> {
        self.condition.as_ref().map(|one| Branch::bind(one, &cursor.piece, &cursor.run))
    }

    pub(super) fn takes_blocks(&self) -> bool {
        matches!(self, Self { subject: Subject::Rows | Subject::Column(_), condition: None, .. })
    }

    pub(super) fn counts_all_rows(&self) -> bool {
        matches!(self, Self { subject: Subject::Rows, condition: None, .. })
    }
}

fn statistic(call: &AggregateFunctionExpr) -> Option<Statistic> {
    let function = call.fun().inner();
    let is_spread = function.downcast_ref::<VarianceSample>().is_some()
        || function.downcast_ref::<VariancePopulation>().is_some()
        || function.downcast_ref::<Stddev>().is_some()
        || function.downcast_ref::<StddevPop>().is_some();
    let statistic = (function.downcast_ref::<Count>().map(|_| Statistic::Count))
        .or(function.downcast_ref::<Avg>().map(|_| Statistic::Average))
        .or(function.downcast_ref::<Min>().map(|_| Statistic::Min))
        .or(function.downcast_ref::<Max>().map(|_| Statistic::Max))
        .or(is_spread.then_some(Statistic::Spread))
        .or(ExactSum::is(call.fun()).then_some(Statistic::Sum));
    statistic.filter(|_| !call.is_distinct())
}

/// The column of exact numbers that `condition` tests for not being null. Counting its values
/// shares a pass with their sum, and can use block summaries.
fn required_number(condition: &PhysicalExprRef, schema: &Schema) -> Option<usize> {
    let column = condition.downcast_ref::<IsNotNullExpr>()?.arg().downcast_ref::<Column>()?;
    scale(schema.field(column.index()).data_type()).map(|_| column.index())
}

/// The digits after the point, of an exact number.
fn scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    }
}

/// Whether a cast leaves the digits of every value as they are.
fn keeps_digits(from: &DataType, to: &DataType) -> bool {
    scale(from).is_some() && scale(from) == scale(to) && widens(from, to)
}

fn subject(statistic: Statistic, argument: &PhysicalExprRef, schema: &Schema) -> Option<Subject> {
    let given = argument.data_type(schema).ok()?;
    let bare = argument.downcast_ref::<Column>().map(Column::index);
    match statistic {
        Statistic::Count if literal(argument).is_some_and(|value| !value.is_null()) => {
            Some(Subject::Rows)
        }
        Statistic::Count => bare.map(Subject::Column),
        // DataFusion's extremes of floats do not follow their total order.
        Statistic::Min | Statistic::Max => {
            bare.filter(|_| !given.is_floating()).map(Subject::Column)
        }
        Statistic::Spread => column_under(argument)
            .filter(|&(at, _)| {
                given == DataType::Float64 && schema.field(at).data_type().is_numeric()
            })
            .map(|(position, _)| Subject::Floats(position)),
        Statistic::Sum | Statistic::Average => {
            let under = column_under(argument)
                .map(|(position, _)| (position, schema.field(position).data_type()));
            let exact = match (statistic, under) {
                (_, Some((position, of))) if of.is_floating() && given == DataType::Float64 => {
                    return Some(Subject::Floats(position));
                }
                (Statistic::Sum, _) => argument,
                _ => argument.downcast_ref::<CastExpr>().map(CastExpr::expr).filter(|inner| {
                    given == DataType::Float64
                        && inner.data_type(schema).is_ok_and(|of| of.is_integer())
                })?,
            };
            match column_under(exact) {
                Some((position, cast))
                    if cast
                        .is_none_or(|to| keeps_digits(schema.field(position).data_type(), to)) =>
                {
                    Some(Subject::Column(position))
                }
                _ => Operand::of(exact, schema).map(Subject::Computed),
            }
        }
    }
}
