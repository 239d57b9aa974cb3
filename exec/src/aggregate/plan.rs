//! What an aggregate asks for, in terms of its table's columns.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use fulmar_catalog::Definition;

use super::dense::CELLS_FREE;
use super::shortcut::Shortcut;
use crate::ScanExec;
use crate::filter::{Filter, simplify};
use crate::formula::{Formulas, renumber};
use crate::scan::Cursor;

#[derive(Debug)]
pub(crate) struct Aggregation {
    /// Keys, then each call's state.
    pub(super) schema: SchemaRef,
    pub(crate) grouped: bool,
    /// Whether no call has more to evaluate for a row than comparisons and arithmetic.
    pub(crate) is_plain: bool,
    table: Arc<Definition>,
    pub(super) keys: Formulas,
    pub(super) calls: Vec<Call>,
}

/// One aggregate function and its arguments.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) function: Arc<AggregateFunctionExpr>,
    /// Apart, since a table may pay for one of them and not for another.
    pub(super) arguments: Vec<Formulas>,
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
                arguments: function.expressions().chunks(1).map(formulas).collect::<Result<_>>()?,
                filter: filter
                    .as_ref()
                    .map(|one| formulas(std::slice::from_ref(one)))
                    .transpose()?,
                shortcut: shortcut(function, filter.as_ref()),
            })
        });
        let calls: Vec<_> = calls.collect::<Result<_>>()?;
        let is_plain = |it: &Shortcut| it.condition.as_ref().is_none_or(Filter::only_compares);
        Ok(Self {
            is_plain: calls.iter().all(|call| call.shortcut.as_ref().is_some_and(is_plain)),
            table: scan.spec().definition.clone(),
            schema: aggregate.schema(),
            grouped: !aggregate.group_expr().is_true_no_grouping(),
            keys: formulas(&aggregate.group_expr().input_exprs())?,
            calls,
        })
    }

    pub(super) fn only_counts_rows(&self) -> bool {
        !self.grouped
            && self
                .calls
                .iter()
                .all(|call| call.shortcut.as_ref().is_some_and(Shortcut::counts_all_rows))
    }

    /// Whether the cursor's rows need only be counted, untested.
    pub(crate) fn needs_no_rows(&self, cursor: &Cursor) -> bool {
        self.only_counts_rows() && cursor.branch.keeps_everything()
    }

    /// Whether a block that the filter keeps whole would be taken from its summaries.
    pub(crate) fn summarises(&self, cursor: &Cursor, block: usize) -> bool {
        let grid = self.keys.grid(&cursor.piece, |_| None, CELLS_FREE as u32);
        self.calls.iter().all(|call| call.shortcut.as_ref().is_some_and(Shortcut::takes_blocks))
            && grid.is_some_and(|grid| grid.locate_block(block).is_some())
    }
}

/// Equal ones give the same states for the same rows.
impl PartialEq for Aggregation {
    fn eq(&self, other: &Self) -> bool {
        fn parts(call: &Call) -> impl PartialEq {
            (&call.function, &call.arguments, &call.filter)
        }
        std::ptr::eq(self, other)
            || (&self.schema, self.grouped, &self.keys)
                == (&other.schema, other.grouped, &other.keys)
                && self.calls.iter().map(parts).eq(other.calls.iter().map(parts))
                && self.table == other.table
    }
}
