//! Lets an aggregate take an aggregating table's deltas as they are, where merging them first could
//! not change its answer: a sum of sums is the sum of all the deltas, however they are grouped by key.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_catalog::{ColumnDefinition, Merge};
use fulmar_exec::files::widens;
use fulmar_exec::{ScanAggregateExec, ScanExec, ScanSpec, Settings};
use fulmar_functions::ExactSum;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct AggregateDeltas;

super::rule!(AggregateDeltas, "aggregate_deltas", |plan: Plan, settings: &Settings| {
    if settings.delta_aggregation { plan.transform_up(over_deltas).data() } else { Ok(plan) }
});

fn over_deltas(node: Plan) -> Result<Transformed<Plan>> {
    let scan = node.downcast_ref::<ScanAggregateExec>().and_then(|partial| {
        let scan = node.children()[0].downcast_ref::<ScanExec>()?;
        let suits = scan.spec().definition.is_aggregating()
            && scan.spec().limit.is_none()
            && needs_no_merge(partial.aggregate(), scan.spec());
        suits.then(|| scan.with(|spec| spec.allows_deltas = true))
    });
    let Some(scan) = scan else { return Ok(Transformed::no(node)) };
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    node.replace_children(vec![Arc::new(scan)], options).map(Transformed::yes)
}

fn needs_no_merge(aggregate: &AggregateExec, spec: &ScanSpec) -> bool {
    let definition = &spec.definition;
    // Columns after the table's own are a plan's parameters.
    let is_fixed = |position: usize| {
        definition.columns.get(position).is_none_or(|column| definition.is_key(column.id))
    };
    let is_of_key = |expr: &PhysicalExprRef| {
        let is_key = |it: &Column| spec.projection.get(it.index()).is_some_and(|&at| is_fixed(at));
        !is_volatile(expr) && collect_columns(expr).iter().all(is_key)
    };
    let suits = |call: &Arc<AggregateFunctionExpr>| {
        let (merge, arguments) = (merge_of(call), call.expressions());
        if arguments.iter().all(is_of_key) {
            return call.is_distinct() || matches!(merge, Some(Merge::Min | Merge::Max));
        }
        let [argument] = &arguments[..] else { return false };
        column_in(argument, spec).is_some_and(|column| {
            // DataFusion's extremes of floats do not follow their total order.
            let is_sound = match merge {
                Some(Merge::Sum) => !call.is_distinct(),
                _ => !column.field.data_type().is_floating(),
            };
            merge == Some(column.merge) && is_sound
        })
    };
    spec.predicate.iter().flat_map(collect_columns).all(|column| is_fixed(column.index()))
        && aggregate.group_expr().expr().iter().all(|(key, _)| is_of_key(key))
        && aggregate.filter_expr().iter().flatten().all(is_of_key)
        && aggregate.aggr_expr().iter().all(suits)
}

/// The merge function that does what a call does.
fn merge_of(call: &AggregateFunctionExpr) -> Option<Merge> {
    let function = call.fun().inner();
    (function.downcast_ref::<Min>().map(|_| Merge::Min))
        .or(function.downcast_ref::<Max>().map(|_| Merge::Max))
        .or(ExactSum::is(call.fun()).then_some(Merge::Sum))
}

/// The column that an argument is, perhaps as a wider exact number.
fn column_in<'a>(argument: &PhysicalExprRef, spec: &'a ScanSpec) -> Option<&'a ColumnDefinition> {
    let cast = argument.downcast_ref::<CastExpr>();
    let index = cast.map_or(argument, CastExpr::expr).downcast_ref::<Column>()?.index();
    let column = &spec.definition.columns[*spec.projection.get(index)?];
    let keeps_values = cast.map(CastExpr::cast_type).is_none_or(|to| {
        (to.is_integer() || to.is_decimal()) && widens(column.field.data_type(), to)
    });
    keeps_values.then_some(column)
}
