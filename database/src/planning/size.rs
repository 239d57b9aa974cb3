//! Holds a plan, with its views written out, to the limits.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use fulmar_functions::check_type_depth;
use fulmar_provider::parameter_index;

use crate::guard::WIDE_CONSTANT_BYTES;
use crate::limits::{COPIED_BYTES, COPIED_TERMS, MERGED_DEPTH, PLAN_DEPTH, PLAN_STEPS};

/// Steps run on Tokio's threads, whose stacks we cannot choose, and these take the most of them.
const GROUPING_LEVELS: usize = 14;
const JOIN_LEVELS: usize = 3;

/// A column's expression, once the optimizer has written out the projections beneath it. It does
/// that to push a filter down, so twenty steps of `n + n AS n` make a million terms.
#[derive(Clone, Copy, Default)]
struct Written {
    terms: usize,
    depth: usize,
    /// Of its wide constants.
    bytes: usize,
}

/// Of the whole plan, so far.
struct Tally<'a> {
    parameters: &'a [ScalarValue],
    steps: usize,
    bytes: usize,
}

pub(super) fn check(plan: &LogicalPlan, parameters: &[ScalarValue]) -> Result<()> {
    measure(plan, 0, &mut Tally { parameters, steps: 0, bytes: 0 })?;
    check_types(plan)
}

/// For a plan whose constants have been computed, and may have grown wide.
pub(super) fn check_folded(plan: &LogicalPlan) -> Result<()> {
    let found = plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| match part.as_literal().map_or(0, copied_bytes) {
                0 => Ok(TreeNodeRecursion::Continue),
                _ => Ok(TreeNodeRecursion::Stop),
            })
        })
    })?;
    if found == TreeNodeRecursion::Stop { check(plan, &[]) } else { Ok(()) }
}

/// The copies of a list or a struct share its items.
fn copied_bytes(value: &ScalarValue) -> usize {
    let bytes = value.size();
    if bytes > WIDE_CONSTANT_BYTES && !value.data_type().is_nested() { bytes } else { 0 }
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
fn measure(plan: &LogicalPlan, depth: usize, tally: &mut Tally) -> Result<Vec<Written>> {
    tally.steps += 1;
    PLAN_STEPS.check(tally.steps)?;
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
        measure(subquery, depth, tally).map(|_| TreeNodeRecursion::Continue)
    })?;

    let mut columns: Vec<Written> = Vec::new();
    for input in plan.inputs() {
        let mut more = measure(input, depth, tally)?;
        if matches!(plan, LogicalPlan::Union(_)) {
            columns.resize(columns.len().max(more.len()), Written::default());
            for (column, other) in columns.iter_mut().zip(more) {
                column.terms = column.terms.max(other.terms);
                column.depth = column.depth.max(other.depth);
                column.bytes = column.bytes.max(other.bytes);
            }
        } else {
            more.resize(input.schema().fields().len(), Written::default());
            columns.append(&mut more);
        }
    }

    let mut written_out = |expressions: &[Expr], input: &LogicalPlan| -> Result<Vec<Written>> {
        expressions.iter().map(|expr| write_out(expr, input.schema(), &columns, tally)).collect()
    };
    match plan {
        LogicalPlan::Projection(step) => written_out(&step.expr, &step.input),
        LogicalPlan::Aggregate(step) => written_out(&step.group_expr, &step.input),
        LogicalPlan::Filter(step) => {
            check_condition(&step.predicate, step.input.schema(), &columns, tally).map(|()| columns)
        }
        LogicalPlan::Join(Join { left, right, filter: Some(on), .. }) => {
            let both = left.schema().join(right.schema())?;
            check_condition(on, &both, &columns, tally).map(|()| columns)
        }
        _ => Ok(columns),
    }
}

fn check_condition(
    condition: &Expr,
    schema: &DFSchema,
    columns: &[Written],
    tally: &mut Tally,
) -> Result<()> {
    if columns.iter().any(|column| column.terms > 0) {
        let own_terms = write_out(condition, schema, &[], tally)?.terms;
        COPIED_TERMS.check(write_out(condition, schema, columns, tally)?.terms - own_terms)?;
    } else if tally.parameters.iter().any(|value| copied_bytes(value) > 0) {
        write_out(condition, schema, &[], tally)?;
    }
    Ok(())
}

fn write_out(
    expr: &Expr,
    schema: &DFSchema,
    columns: &[Written],
    tally: &mut Tally,
) -> Result<Written> {
    let mut written = Written::default();
    let parameter = parameter_index(expr).and_then(|index| tally.parameters.get(index));
    match expr {
        Expr::Alias(alias) => return write_out(&alias.expr, schema, columns, tally),
        Expr::Column(column) => {
            let source = schema.maybe_index_of_column(column).and_then(|at| columns.get(at));
            return tally.add(source.copied().unwrap_or(written));
        }
        Expr::Literal(..) | Expr::Placeholder(_) => {
            let bytes = expr.as_literal().or(parameter).map_or(0, copied_bytes);
            return tally.add(Written { terms: 1, depth: 1, bytes });
        }
        _ => expr.apply_children(|operand| {
            let operand = write_out(operand, schema, columns, tally)?;
            written.terms = written.terms.saturating_add(operand.terms);
            written.depth = written.depth.max(operand.depth);
            written.bytes += operand.bytes;
            Ok(TreeNodeRecursion::Continue)
        })?,
    };
    MERGED_DEPTH.check(written.depth)?;
    Ok(Written { terms: written.terms.saturating_add(1), depth: written.depth + 1, ..written })
}

impl Tally<'_> {
    fn add(&mut self, written: Written) -> Result<Written> {
        self.bytes += written.bytes;
        COPIED_BYTES.check(self.bytes)?;
        Ok(written)
    }
}
