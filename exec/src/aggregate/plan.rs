//! What an aggregate asks for, in terms of its table's columns.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::shortcut::Shortcut;
use crate::ScanExec;
use crate::filter::simplify;
use crate::formula::{Formulas, renumber};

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

impl Aggregation {
    pub(super) fn new(aggregate: &AggregateExec, scan: &ScanExec) -> Result<Self> {
        let (schema, projection) = (scan.schema(), &scan.spec().projection);
        let formulas = |exprs: &[_]| Formulas::new(exprs, &schema, |index| projection[index]);
        let table = scan.spec().definition.schema();
        let in_table = |expr: &PhysicalExprRef| {
            simplify(&renumber(expr, |index| projection.get(index).copied()).ok()?, &table, &[])
                .ok()
        };
        let shortcut = |function: &AggregateFunctionExpr, filter: Option<&PhysicalExprRef>| {
            let [argument] = &function.expressions()[..] else { return None };
            let filter = match filter {
                Some(filter) => Some(in_table(filter)?),
                None => None,
            };
            Shortcut::of(function, &in_table(argument)?, filter.as_ref(), &table)
        };
        let calls = aggregate.aggr_expr().iter().zip(aggregate.filter_expr());
        let calls = calls.map(|(function, filter)| {
            Ok(Call {
                function: function.clone(),
                arguments: formulas(&function.expressions())?,
                filter: filter
                    .as_ref()
                    .map(|one| formulas(std::slice::from_ref(one)))
                    .transpose()?,
                shortcut: shortcut(function, filter.as_ref()),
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
        !self.grouped
            && self
                .calls
                .iter()
                .all(|call| call.shortcut.as_ref().is_some_and(Shortcut::counts_all_rows))
    }
}
