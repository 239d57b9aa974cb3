//! What a materialized view's query may not do.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Volatility};
use datafusion::prelude::ident;
use fulmar_catalog::{Definition, Merge};

use super::measure::{Fold, State, is_idempotent, summand};
use super::terms::is_subquery;

const AFTERWARDS: &str =
    "leave that to the queries that read the view, or to an ordinary view over it";

/// Refuses what cannot be worked out for each file of one table, once and for all.
pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    plan.apply(|node| {
        let what = match node {
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Aggregate(_) => None,
            LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_) => {
                None
            }
            LogicalPlan::Distinct(Distinct::All(_)) => None,
            LogicalPlan::Join(_) => {
                return plan_err!(
                    "a materialized view cannot have a join; group one table by the columns that \
                     it is joined on, and queries with the join will use that view"
                );
            }
            LogicalPlan::Distinct(_) => Some("DISTINCT ON"),
            LogicalPlan::Window(_) => Some("a window function"),
            LogicalPlan::Limit(_) => Some("LIMIT or OFFSET"),
            LogicalPlan::Unnest(_) => Some("unnest"),
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => Some("UNION"),
            _ => return plan_err!("a materialized view must read one table; name it after FROM"),
        };
        if let Some(what) = what {
            return plan_err!("a materialized view cannot have {what}; {AFTERWARDS}");
        }
        let scope = merge_schema(&node.inputs());
        node.apply_expressions(|expr| expr.apply(|part| check_term(part, &scope)))
    })?;
    Ok(())
}

fn check_term(term: &Expr, scope: &DFSchema) -> Result<TreeNodeRecursion> {
    match term {
        _ if is_subquery(term) => {
            plan_err!("a materialized view cannot have a subquery; {AFTERWARDS}")
        }
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => {
            plan_err!("a materialized view cannot have a parameter; write its value")
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            let name = call.name();
            plan_err!("a materialized view cannot call `{name}`, whose value changes; {AFTERWARDS}")
        }
        Expr::ScalarFunction(call)
            if call.name() == "to_unixtime" && call.args[0].get_type(scope)?.is_string() =>
        {
            plan_err!(
                "a materialized view cannot call `to_unixtime` on text, which each session reads \
                 in its own time zone; cast the text to TIMESTAMPTZ first"
            )
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}

/// An aggregating table's files hold changes to its rows. A view must come out the same from those.
pub(super) fn check_over_deltas<'a>(
    base: &Definition,
    scope: &DFSchema,
    of_keys: impl Iterator<Item = &'a Expr>,
    states: &[State],
) -> Result<()> {
    let is_key = |name: &str| base.column_named(name).is_some_and(|column| base.is_key(column.id));
    if let Some(column) = of_keys.flat_map(Expr::column_refs).find(|it| !is_key(&it.name)) {
        return plan_err!(
            "a materialized view of a table with a key can filter and group only by key columns, \
             and `{}` is none; {AFTERWARDS}",
            column.name
        );
    }
    let mut sound = Vec::new();
    for column in base.columns.iter().filter(|column| !base.is_key(column.id)) {
        let value = ident(column.field.name());
        match column.merge {
            Merge::Sum => {
                let as_summed = match column.field.data_type().is_floating() {
                    true => value.cast_to(&DataType::Float64, scope)?,
                    false => value,
                };
                sound.push(("sum", summand(&as_summed, scope)?.0));
            }
            Merge::Min => sound.push(("min", value)),
            Merge::Max => sound.push(("max", value)),
            Merge::First | Merge::Last => {}
        }
    }
    let is_sound = |fold: &Fold| {
        let is_of_keys = fold.unit.column_refs().iter().all(|column| is_key(&column.name));
        is_of_keys && is_idempotent(&fold.function)
            || sound.iter().any(|(name, unit)| *name == fold.function.name() && *unit == fold.unit)
    };
    match states.iter().all(|state| matches!(state, State::Folded(fold) if is_sound(fold))) {
        true => Ok(()),
        false => plan_err!(
            "a materialized view of a table with a key can only take the sum, min or max of a \
             column that the table merges in the same way; for a count or an average, give the \
             table a column that sums ones"
        ),
    }
}
