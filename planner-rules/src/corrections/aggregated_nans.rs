//! An aggregate of floats can make a NaN whose sign bit is set, as the sum of both infinities is.
//! An aggregate cannot be wrapped in a function, so the uses of its column are.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};
use fulmar_functions::one_nan;

/// These give one of their arguments' values as it is.
const CHOOSERS: [&str; 9] = [
    "min",
    "max",
    "float_min",
    "float_max",
    "first_value",
    "last_value",
    "nth_value",
    "lag",
    "lead",
];

pub(super) fn unify(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let columns = match &node {
        LogicalPlan::Projection(projection) => computed_floats(&projection.input),
        LogicalPlan::Filter(filter) => computed_floats(&filter.input),
        LogicalPlan::Window(window) => computed_floats(&window.input),
        LogicalPlan::Sort(sort) => computed_floats(&sort.input),
        LogicalPlan::Distinct(Distinct::On(distinct)) => computed_floats(&distinct.input),
        _ => Vec::new(),
    };
    if columns.is_empty() {
        return Ok(Transformed::no(node));
    }
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_up(|part| {
            Ok(match &part {
                Expr::Column(column) if columns.contains(column) => {
                    Transformed::yes(one_nan().call(vec![part]))
                }
                _ => Transformed::no(part),
            })
        })?;
        Ok(if expr.transformed { expr.update_data(|expr| name.restore(expr)) } else { expr })
    })
}

/// The plan's columns that come straight from such an aggregate or window.
fn computed_floats(plan: &LogicalPlan) -> Vec<Column> {
    let (mut columns, calls, input) = match plan {
        LogicalPlan::Filter(filter) => return computed_floats(&filter.input),
        LogicalPlan::Window(it) => (computed_floats(&it.input), &it.window_expr, &it.input),
        LogicalPlan::Aggregate(it) => (Vec::new(), &it.aggr_expr, &it.input),
        _ => return Vec::new(),
    };
    let first = plan.schema().fields().len() - calls.len();
    for (column, call) in plan.schema().iter().skip(first).zip(calls) {
        if column.1.data_type().is_floating() && computes_with_floats(call, input.schema()) {
            columns.push(column.into());
        }
    }
    columns
}

fn computes_with_floats(call: &Expr, schema: &DFSchema) -> bool {
    let (name, args) = match call {
        Expr::Alias(alias) => return computes_with_floats(&alias.expr, schema),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return false,
    };
    let is_float = |arg: &Expr| {
        let uncast = if let Expr::Cast(cast) = arg { &cast.expr } else { arg };
        !uncast.get_type(schema).is_ok_and(|it| it.is_integer() || it.is_decimal())
    };
    !CHOOSERS.contains(&name) && args.iter().any(is_float)
}
