//! Gives an aggregate a row for each empty bucket of each series.
//!
//! ```text
//! Projection  the fields of each row
//!   Unnest
//!     Projection  series, fill_buckets(rows, width, '>=', from, '<', to)
//!       Aggregate  by series: array_agg(struct(bucket, results…)) AS rows
//!         Aggregate  by series and time_bucket(width, time)
//! ```

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, UnnestOptions};
use datafusion::functions::core::expr_fn::{coalesce, get_field, r#struct};
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::functions_aggregate::expr_fn::{array_agg, max, min};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Between, BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    cast, col, lit,
};
use fulmar_functions::gap_filling::{fill_buckets, time_bucket};

const ROWS: &str = "gap_rows";

/// The key at `at` is `time_bucket_gapfill(arguments)`.
pub(super) fn fill(aggregate: &Aggregate, at: usize, arguments: &[Expr]) -> Result<LogicalPlan> {
    let mut keys = aggregate.group_expr.clone();
    keys[at] = time_bucket().call(arguments.to_vec());
    let key_count = keys.len();
    let plain = Aggregate::try_new(aggregate.input.clone(), keys, aggregate.aggr_expr.clone())?;
    let name = |index: usize| format!("gap_{index}");
    let renamed = plain.schema.columns().into_iter().enumerate();
    let renamed = renamed.map(|(index, column)| Expr::Column(column).alias(name(index)));
    let mut plan = LogicalPlanBuilder::from(LogicalPlan::Aggregate(plain)).project(renamed)?;

    let series = Vec::from_iter((0..key_count).filter(|it| *it != at).map(|it| col(name(it))));
    let packed = Vec::from_iter([at].into_iter().chain(key_count..aggregate.schema.fields().len()));
    let row = r#struct(packed.iter().map(|index| col(name(*index))).collect());
    let mut calls = vec![array_agg(row).alias(ROWS)];
    let mut bounds = bounds(&aggregate.input, &arguments[1])?;
    // Where the filter sets no end, the rows of all the series do.
    for (end, comparison) in [("gap_first", Operator::GtEq), ("gap_last", Operator::LtEq)] {
        let is_lower = |op: Operator| matches!(op, Operator::Gt | Operator::GtEq);
        if bounds.iter().all(|(op, _)| is_lower(*op) != is_lower(comparison)) {
            let (function, call) = match is_lower(comparison) {
                true => (min_udaf(), min(col(format!("{end}s")))),
                false => (max_udaf(), max(col(format!("{end}s")))),
            };
            let overall = Expr::from(WindowFunction::new(function, vec![col(name(at))]));
            plan = plan.window([overall.alias(format!("{end}s"))])?;
            calls.push(call.alias(end));
            bounds.push((comparison, col(end)));
        }
    }
    let bounds = bounds.into_iter().flat_map(|(op, bound)| [lit(op.to_string()), bound]);
    let filled =
        fill_buckets().call([col(ROWS), arguments[0].clone()].into_iter().chain(bounds).collect());

    let outputs = aggregate.schema.iter().enumerate().map(|(index, (table, field))| {
        let mut output = match packed.iter().position(|it| *it == index) {
            Some(place) => get_field(col("gap_filled"), format!("c{place}")),
            None => col(name(index)),
        };
        // A count of no rows is 0.
        let call = index.checked_sub(key_count).map(|it| aggregate.aggr_expr[it].clone().unalias());
        if let Some(Expr::AggregateFunction(call)) = call
            && let Ok(of_none) = call.func.default_value(field.data_type())
            && !of_none.is_null()
        {
            output = coalesce(vec![output, lit(of_none)]);
        }
        output.alias_qualified(table.cloned(), field.name())
    });
    plan.aggregate(series.clone(), calls)?
        .project(series.into_iter().chain([filled.alias("gap_filled")]))?
        .unnest_column_with_options("gap_filled", UnnestOptions::new().with_preserve_nulls(false))?
        .project(outputs)?
        .build()
}

/// What the query's `WHERE` requires of `time`, as comparisons with constants.
fn bounds(input: &LogicalPlan, time: &Expr) -> Result<Vec<(Operator, Expr)>> {
    let LogicalPlan::Filter(filter) = input else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for term in split_conjunction(&filter.predicate) {
        match term {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if **left == *time => {
                found.push((*op, right));
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if **right == *time => {
                found.extend(op.swap().map(|op| (op, left)));
            }
            Expr::Between(Between { expr, negated: false, low, high }) if **expr == *time => {
                found.extend([(Operator::GtEq, low), (Operator::LtEq, high)]);
            }
            _ => {}
        }
    }
    let varies = |part: &Expr| {
        Ok(match part {
            Expr::Column(_) | Expr::OuterReferenceColumn(..) => true,
            Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
            _ => part.is_volatile_node(),
        })
    };
    use Operator::{Gt, GtEq, Lt, LtEq};
    found.retain(|(op, bound)| {
        matches!(op, Gt | GtEq | Lt | LtEq) && !bound.exists(varies).unwrap_or(true)
    });
    // Fine enough that a bound within a second, or within a date, keeps its place.
    let exact = match time.get_type(input.schema())? {
        nanoseconds @ DataType::Timestamp(TimeUnit::Nanosecond, _) => nanoseconds,
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone),
        _ => DataType::Timestamp(TimeUnit::Microsecond, None),
    };
    let has_zone = |of: &DataType| matches!(of, DataType::Timestamp(_, Some(_)));
    let as_time = |at: Expr| match at.get_type(input.schema()) {
        // The filter reads a plain time on the bound's clock, where a cast would give UTC.
        Ok(of) if has_zone(&of) && !has_zone(&exact) => {
            cast(to_local_time(vec![at]), exact.clone())
        }
        _ => cast(at, exact.clone()),
    };
    Ok(found.into_iter().map(|(op, at)| (op, as_time(at.as_ref().clone()))).collect())
}
