//! DataFusion turns a boolean `CASE WHEN a THEN b END` into `a AND b`, which evaluates `b` for rows
//! that `a` was there to keep from it.
//!
//! It leaves `CASE true WHEN a THEN b END` alone, and that means the same.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator, lit};
use fulmar_exec::files::widens;

use super::is_constant;

pub(super) fn keep(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_boolean = |expr: &Expr| expr.get_type(schema).is_ok_and(|of| of == DataType::Boolean);
    let case = match expr {
        Expr::Case(case) if case.expr.is_none() && has_guard(&case, is_boolean) => case,
        // The simplifier turns these into `CASE`.
        Expr::ScalarFunction(call)
            if matches!(call.name(), "coalesce" | "nvl" | "nvl2")
                && call.args[1..].iter().any(|arg| is_boolean(arg) && may_fail(arg)) =>
        {
            let is_nvl2 = call.name() == "nvl2";
            let mut args = call.args;
            let otherwise = args.pop().map(Box::new);
            let branch = |test: &Expr, then: &Expr| {
                (Box::new(test.clone().is_not_null()), Box::new(then.clone()))
            };
            let branches = match is_nvl2 {
                true => vec![branch(&args[0], &args[1])],
                false => args.iter().map(|arg| branch(arg, arg)).collect(),
            };
            Case::new(None, branches, otherwise)
        }
        Expr::AggregateFunction(call) if call.params.filter.is_some() => {
            return guard_arguments(call, schema);
        }
        other => return Ok(Transformed::no(other)),
    };
    Ok(Transformed::yes(Expr::Case(Case { expr: Some(Box::new(lit(true))), ..case })))
}

/// A grouped aggregate evaluates its arguments even for the rows that its `FILTER` drops.
fn guard_arguments(mut call: AggregateFunction, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut is_changed = false;
    if let Some(filter) = call.params.filter.as_ref().filter(|filter| !filter.is_volatile()) {
        for argument in &mut call.params.args {
            if may_fail(argument) && !is_constant(argument) && !is_widened_column(argument, schema)
            {
                let guarded =
                    Case::new(None, vec![(filter.clone(), argument.clone().into())], None);
                *argument = keep(Expr::Case(guarded), schema)?.data;
                is_changed = true;
            }
        }
    }
    Ok(Transformed::new_transformed(Expr::AggregateFunction(call), is_changed))
}

/// As coercion makes the argument of `sum` or `avg`.
fn is_widened_column(expr: &Expr, schema: &DFSchema) -> bool {
    let Expr::Cast(cast) = expr else { return false };
    let types = cast.expr.get_type(schema).ok().zip(expr.get_type(schema).ok());
    matches!(*cast.expr, Expr::Column(_))
        && types.is_some_and(|(from, to)| {
            from.is_numeric() && to == DataType::Float64 || widens(&from, &to) && from.is_integer()
        })
}

/// Whether the `CASE` keeps rows from something that could fail, and could become boolean.
fn has_guard(case: &Case, is_boolean: impl Fn(&Expr) -> bool) -> bool {
    let branches = &case.when_then_expr;
    let mut results = branches.iter().map(|(_, then)| then).chain(&case.else_expr);
    // Comparing a `CASE` of literals with a literal makes it boolean, whatever its type.
    branches.iter().skip(1).any(|(when, _)| may_fail(when))
        || results.any(|result| may_fail(result) && is_boolean(result))
}

/// Errs towards true.
fn may_fail(expr: &Expr) -> bool {
    let is_risky = |expr: &Expr| {
        use Operator::*;
        Ok(match expr {
            Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::Case(_) => false,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Between(_) | Expr::InList(_) => false,
            Expr::Cast(cast) => !is_constant(&cast.expr),
            Expr::BinaryExpr(binary) => {
                !matches!(binary.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq)
            }
            _ => true,
        })
    };
    expr.exists(is_risky).unwrap_or(true)
}
