//! Small questions about expressions, and ways to build them.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue, TableReference};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use fulmar_exec::files::widens;
use fulmar_functions::as_result;

/// Functions that give a value for any row that a view could have absorbed.
const TOTAL_FUNCTIONS: [&str; 7] =
    ["as_written", "date_bin", "date_part", "date_trunc", "lower", "one_nan", "upper"];

pub(super) fn has(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

pub(super) fn is_subquery(expr: &Expr) -> bool {
    use Expr::*;
    matches!(expr, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_))
}

/// Whether it is made of literals and parameters.
pub(super) fn is_constant(expr: &Expr) -> bool {
    !has(expr, |part| {
        matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::LambdaVariable(_))
            || is_subquery(part)
            || part.is_volatile_node()
    })
}

pub(super) fn is_null(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(ScalarValue::is_null)
}

pub(super) fn null_of(data_type: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(data_type)?))
}

pub(super) fn converted(expr: Expr, from: &DataType, to: &DataType) -> Expr {
    if from == to { expr } else { cast(expr, to.clone()) }
}

/// Null where the condition does not hold.
pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), value.into())], None))
}

/// Written so that the simplifier never evaluates a branch for the other's rows.
pub(super) fn either(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let branches = vec![(condition.into(), then.into())];
    Expr::Case(Case::new(Some(lit(true).into()), branches, Some(otherwise.into())))
}

/// What is beneath the casts that `is_harmless`, given the types from and to which they go.
pub(super) fn beneath<'a>(
    expr: &'a Expr,
    scope: &DFSchema,
    is_harmless: fn(&DataType, &DataType) -> bool,
) -> &'a Expr {
    let cast = match expr {
        Expr::ScalarFunction(call) if call.name() == "as_written" => &call.args[0],
        other => other,
    };
    match cast {
        Expr::Cast(cast)
            if cast
                .expr
                .get_type(scope)
                .is_ok_and(|of| is_harmless(&of, cast.field.data_type())) =>
        {
            beneath(&cast.expr, scope, is_harmless)
        }
        _ => expr,
    }
}

/// Errs towards true.
pub(super) fn may_fail(expr: &Expr, scope: &DFSchema) -> bool {
    let type_of = |expr: &Expr| expr.get_type(scope).unwrap_or(DataType::Null);
    has(expr, |part| match part {
        Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::Case(_) => false,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::InList(_) | Expr::TryCast(_) => false,
        Expr::Cast(cast) => {
            let (from, to) = (type_of(&cast.expr), cast.field.data_type());
            match to {
                DataType::Date32 => !from.is_temporal(),
                _ => !(to.is_numeric() && widens(&from, to)),
            }
        }
        Expr::BinaryExpr(binary) => match binary.op {
            // Those that could overflow have become functions.
            Operator::Plus | Operator::Minus | Operator::Multiply => !type_of(part).is_numeric(),
            Operator::And | Operator::Or | Operator::Eq | Operator::NotEq => false,
            operator => {
                !matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
            }
        },
        Expr::ScalarFunction(call) => !TOTAL_FUNCTIONS.contains(&call.name()),
        _ => true,
    })
}

/// The expression as a column with just this name, type and nullability.
pub(super) fn as_field(
    expr: Expr,
    scope: &DFSchema,
    qualifier: Option<&TableReference>,
    field: &Field,
) -> Result<Expr> {
    let (made, data_type) = (expr.to_field(scope)?.1, field.data_type());
    let expr = match field.is_nullable() {
        is_nullable if made.data_type() == data_type && made.is_nullable() == is_nullable => expr,
        true => as_result().call(vec![expr, null_of(data_type)?]),
        false => as_result().call(vec![expr, lit(ScalarValue::new_default(data_type)?)]),
    };
    Ok(expr.alias_qualified(qualifier.cloned(), field.name()))
}

pub(super) fn with_columns(
    expr: Expr,
    mut replace: impl FnMut(&Column) -> Result<Expr>,
) -> Result<Expr> {
    let replaced = expr.transform_up(|part| match part {
        Expr::Column(column) => replace(&column).map(Transformed::yes),
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    });
    Ok(replaced?.data)
}

/// With its constants worked out.
pub(super) fn folded(expr: Expr, scope: DFSchemaRef) -> Result<Expr> {
    ExprSimplifier::new(SimplifyContext::builder().with_schema(scope).build()).simplify(expr)
}
