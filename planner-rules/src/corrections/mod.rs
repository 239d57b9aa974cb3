//! Rewrites that keep DataFusion from giving wrong answers. Each file handles one kind.
//!
//! They rewrite only the expressions that are at risk, so the rest optimize as usual.

mod aggregated_nans;
mod arithmetic;
mod casts;
mod crowds;
mod dependencies;
mod floats;
mod guards;
mod lists;
mod membership;
mod multisets;
mod operands;
mod push_down;
mod subqueries;
mod top_n;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

pub(crate) use dependencies::ForgetUniqueKeys;
pub(crate) use floats::BothZeros;
pub(crate) use multisets::CountCopies;
pub(crate) use operands::UntypedOperands;
pub(crate) use push_down::CarefulPushDown;
pub(crate) use top_n::WholeTopN;

/// Corrects one expression, whose operands have been corrected already.
type Correction = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

/// One that wraps an expression hides it from those that follow.
const CORRECTIONS: [Correction; 13] = [
    fulmar_functions::gather_elements,
    fulmar_functions::bound,
    arithmetic::check,
    fulmar_functions::respell_cast,
    casts::keep,
    floats::equate_zeros,
    floats::equate_zeros_in_arrays,
    lists::keep,
    floats::keep_window_exact,
    floats::order_extremes,
    floats::unify_nans,
    guards::keep,
    subqueries::keep_apart,
];

/// Applies every correction in one pass over the plan.
#[derive(Debug)]
pub(crate) struct Corrections;

impl AnalyzerRule for Corrections {
    fn name(&self) -> &str {
        "corrections"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        // A correction can make an expression nullable, and so change every schema above it.
        let mut is_changed = false;
        let corrected = plan.transform_up_with_subqueries(|node| {
            let node = aggregated_nans::unify(node)?.transform_data(membership::correct)?;
            let node = node.transform_data(correct_node)?;
            is_changed |= node.transformed;
            if is_changed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
        });
        Ok(corrected?.data)
    }
}

fn correct_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match (&node, node.inputs().as_slice()) {
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => {
            let table = scan.table_name.clone();
            DFSchema::try_from_qualified_schema(table, &scan.source.schema())?.into()
        }
        (_, [input]) => input.schema().clone(),
        (_, inputs) => merge_schema(inputs).into(),
    };
    let node =
        rewrite_expressions(node, |expr| expr.transform_up(|expr| correct_root(expr, &schema)))?;
    match crowds::is_crowded(&node.data)? {
        true => {
            node.transform_data(|node| rewrite_expressions(node, |it| crowds::count(it, &schema)))
        }
        false => Ok(node),
    }
}

/// Corrects an expression that is outside any plan. Its types must have been coerced.
pub fn correct(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| correct_root(expr, schema))?.data)
}

fn correct_root(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    CORRECTIONS.iter().try_fold(Transformed::no(expr), |expr, correct| {
        expr.transform_data(|expr| correct(expr, schema))
    })
}

/// Rewrites each of a node's expressions. Its columns keep their names.
pub fn rewrite_expressions(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let is_values = matches!(node, LogicalPlan::Values(_));
    let mut rewrite_named = |expr: Expr| {
        if is_values || matches!(expr, Expr::Column(_)) {
            return rewrite(expr);
        }
        let name = names.save(&expr);
        let expr = rewrite(expr)?;
        Ok(if expr.transformed { expr.update_data(|expr| name.restore(expr)) } else { expr })
    };
    node.map_expressions(|expr| match expr {
        // Each of a grouping set's expressions is a column of its own.
        Expr::GroupingSet(_) => expr.map_children(&mut rewrite_named),
        _ => rewrite_named(expr),
    })
}

fn as_written(expr: Expr) -> Expr {
    Expr::ScalarFunction(ScalarFunction::new_udf(fulmar_functions::as_written(), vec![expr]))
}

/// Whether the simplifier will fold the expression into a literal.
fn is_constant(expr: &Expr) -> bool {
    let varies = |expr: &Expr| {
        Ok(match expr {
            Expr::Literal(..) | Expr::Cast(_) | Expr::TryCast(_) => false,
            Expr::BinaryExpr(_) | Expr::Negative(_) => false,
            Expr::ScalarFunction(_) => expr.is_volatile_node(),
            _ => true,
        })
    };
    !expr.exists(varies).unwrap_or(true)
}
