//! What an aggregate asks for, in terms of its table's columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use fulmar_functions::ExactSum;

use crate::ScanExec;
use crate::filter::{column_under, is_wider_integer, literal};
use crate::formula::Formulas;

#[derive(Debug)]
pub(super) struct Aggregation {
    /// Keys, then each call's state.
    pub(super) schema: SchemaRef,
    pub(super) grouped: bool,
    pub(super) keys: Formulas,
    pub(super) calls: Vec<Call>,
}

/// One aggregate function and its arguments.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) function: Arc<AggregateFunctionExpr>,
    pub(super) arguments: Formulas,
    pub(super) filter: Option<Formulas>,
    pub(super) shortcut: Option<Shortcut>,
}

/// A way to answer a call without decoding its argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortcut {
    CountRows,
    /// Of the column at this position in the table.
    Summary(Statistic, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Statistic {
    Count,
    Sum,
    Average,
    Min,
    Max,
}

impl Aggregation {
    pub(super) fn new(aggregate: &AggregateExec, scan: &ScanExec) -> Result<Self> {
        let (schema, projection) = (scan.schema(), &scan.spec().projection);
        let formulas = |exprs: &[_]| Formulas::new(exprs, &schema, |index| projection[index]);
        let calls = aggregate.aggr_expr().iter().zip(aggregate.filter_expr());
        let calls = calls.map(|(function, filter)| {
            Ok(Call {
                function: function.clone(),
                arguments: formulas(&function.expressions())?,
                filter: filter
                    .as_ref()
                    .map(|one| formulas(std::slice::from_ref(one)))
                    .transpose()?,
                shortcut: shortcut(function, &schema, projection).filter(|_| filter.is_none()),
            })
        });
        Ok(Self {
            schema: aggregate.schema(),
            grouped: !aggregate.group_expr().is_true_no_grouping(),
            keys: formulas(&aggregate.group_expr().input_exprs())?,
            calls: calls.collect::<Result<_>>()?,
        })
    }

    pub(super) fn only_counts_rows(&self) -> bool {
        !self.grouped && self.calls.iter().all(|call| call.shortcut == Some(Shortcut::CountRows))
    }
}

fn shortcut(
    call: &AggregateFunctionExpr,
    schema: &Schema,
    projection: &[usize],
) -> Option<Shortcut> {
    let [argument] = &call.expressions()[..] else { return None };
    let function = call.fun().inner();
    let counts = function.downcast_ref::<Count>().is_some();
    if call.is_distinct() {
        return None;
    }
    if counts && literal(argument).is_some_and(|value| !value.is_null()) {
        return Some(Shortcut::CountRows);
    }
    let (index, cast) = column_under(argument)?;
    let of = schema.field(index).data_type();
    let statistic = match cast {
        None if counts => Statistic::Count,
        // DataFusion's extremes of floats do not follow their total order.
        None if function.downcast_ref::<Min>().is_some() && !of.is_floating() => Statistic::Min,
        None if function.downcast_ref::<Max>().is_some() && !of.is_floating() => Statistic::Max,
        _ if ExactSum::is(call.fun()) && cast.is_none_or(|to| is_wider_integer(of, to)) => {
            Statistic::Sum
        }
        Some(DataType::Float64) if function.downcast_ref::<Avg>().is_some() && of.is_integer() => {
            Statistic::Average
        }
        _ => return None,
    };
    Some(Shortcut::Summary(statistic, projection[index]))
}
