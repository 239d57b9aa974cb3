//! Holds a plan, with its views written out, to the limits.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use fulmar_functions::check_type_depth;

use crate::limits::{COPIED_TERMS, MERGED_DEPTH, PLAN_DEPTH, PLAN_STEPS};

/// Steps run on Tokio's threads, whose stacks we cannot choose, and these take the most of them.
const GROUPING_LEVELS: usize = 14;
const JOIN_LEVELS: usize = 3;

/// A column's expression, once the optimizer has written out the projections beneath it. It does
/// that to push a filter down, so twenty steps of `n + n AS n` make a million terms.
#[derive(Clone, Copy, Default)]
struct Written {
    terms: usize,
    depth: usize,
}

pub(super) fn check(plan: &LogicalPlan) -> Result<()> {
    measure(plan, 0, &mut 0)?;
    check_types(plan)
}

/// Each step may nest the columns of the one before a little deeper.
pub fn check_types(plan: &LogicalPlan) -> Result<()> {
    let checked = plan.apply_with_subqueries(|step| {
        let types = step.schema().fields().iter().map(|field| field.data_type());
        if !matches!(step, LogicalPlan::TableScan(_)) {
            types.filter(|data_type| data_type.is_nested()).try_for_each(check_type_depth)?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    checked.map(drop)
}

/// The plan's columns. Those past the end are plain.
fn measure(plan: &LogicalPlan, depth: usize, steps: &mut usize) -> Result<Vec<Written>> {
    *steps += 1;
    PLAN_STEPS.check(*steps)?;
    let mut depth = depth
        + match plan {
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => GROUPING_LEVELS,
            LogicalPlan::Join(_) | LogicalPlan::Window(_) => JOIN_LEVELS,
            _ => 1,
        };
    PLAN_DEPTH.check(depth)?;
    plan.apply_subqueries(|subquery| {
        // Each may become a join.
        depth += JOIN_LEVELS;
        measure(subquery, depth, steps).map(|_| TreeNodeRecursion::Continue)
    })?;

    let mut columns: Vec<Written> = Vec::new();
    for input in plan.inputs() {
        let mut more = measure(input, depth, steps)?;
        if matches!(plan, LogicalPlan::Union(_)) {
            columns.resize(columns.len().max(more.len()), Written::default());
            for (column, other) in columns.iter_mut().zip(more) {
                (column.terms, column.depth) =
                    (column.terms.max(other.terms), column.depth.max(other.depth));
            }
        } else {
            more.resize(input.schema().fields().len(), Written::default());
            columns.append(&mut more);
        }
    }

    let written_out = |expressions: &[Expr], input: &LogicalPlan| {
        expressions.iter().map(|expr| write_out(expr, input.schema(), &columns)).collect()
    };
    match plan {
        LogicalPlan::Projection(step) => written_out(&step.expr, &step.input),
        LogicalPlan::Aggregate(step) => written_out(&step.group_expr, &step.input),
        LogicalPlan::Filter(step) => check_condition(&step.predicate, step.input.schema(), columns),
        LogicalPlan::Join(join) if join.filter.is_some() => {
            let both = join.left.schema().join(join.right.schema())?;
            join.filter.iter().try_fold(columns, |columns, on| check_condition(on, &both, columns))
        }
        _ => Ok(columns),
    }
}

fn check_condition(
    condition: &Expr,
    schema: &DFSchema,
    columns: Vec<Written>,
) -> Result<Vec<Written>> {
    if columns.iter().any(|column| column.terms > 0) {
        let own_terms = write_out(condition, schema, &[])?.terms;
        COPIED_TERMS.check(write_out(condition, schema, &columns)?.terms - own_terms)?;
    }
    Ok(columns)
}

fn write_out(expr: &Expr, schema: &DFSchema, columns: &[Written]) -> Result<Written> {
    let mut written = Written::default();
    match expr {
        Expr::Alias(alias) => return write_out(&alias.expr, schema, columns),
        Expr::Column(column) => {
            let source = schema.maybe_index_of_column(column).and_then(|at| columns.get(at));
            return Ok(source.copied().unwrap_or(written));
        }
        _ => expr.apply_children(|operand| {
            let operand = write_out(operand, schema, columns)?;
            written.terms = written.terms.saturating_add(operand.terms);
            written.depth = written.depth.max(operand.depth);
            Ok(TreeNodeRecursion::Continue)
        })?,
    };
    MERGED_DEPTH.check(written.depth)?;
    Ok(Written { terms: written.terms.saturating_add(1), depth: written.depth + 1 })
}
