//! Keeps the digits of numbers that meet decimals.
//!
//! DataFusion reads a number with a point as a float, and takes a float that meets a decimal to have
//! 15 digits on each side of its point. These rewrites come before its coercion, which would round.

mod comparisons;
mod numerals;

use std::cell::OnceCell;
use std::sync::LazyLock;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::{TypeCoercion, TypeCoercionRewriter};
use fulmar_functions::{NUMERAL, numeral_text};

use crate::rewrite_expressions;

#[derive(Debug)]
pub(crate) struct BeforeCoercion;

impl AnalyzerRule for BeforeCoercion {
    fn name(&self) -> &str {
        "before_coercion"
    }

    fn analyze(&self, mut plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let Contents { decimals, numerals, positions } = Contents::of(&plan)?;
        if decimals && numerals {
            plan = numerals::keep(plan)?.data;
        }
        if !(decimals || numerals || positions) {
            return Ok(plan);
        }
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let scope = Scope::of(&node);
            rewrite_expressions(node, |expr| rewrite(expr, &scope))
        });
        Ok(rewritten?.data)
    }
}

/// The same for an expression that is outside any plan.
pub fn before_coercion(expr: Expr) -> Result<Expr> {
    let mut scope = Scope::default();
    Ok(rewrite(numerals::keep_in(expr, &mut scope)?.data, &scope)?.data)
}

/// Whether a long number in the plan makes decimals of the floats around it. The types then depend
/// on those floats' digits.
pub fn makes_decimals_of_floats(plan: &LogicalPlan) -> Result<bool> {
    let Contents { decimals, numerals, .. } = Contents::of(plan)?;
    Ok(decimals && numerals && numerals::keep(plan.clone())?.transformed)
}

fn rewrite(expr: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        comparisons::keep(part, scope)?.transform_data(|part| type_sought_null(part, scope))
    })
}

/// `x <> ALL(list)` looks for a null in the list, and an untyped one fits no list of bytes.
fn type_sought_null(mut expr: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && call.name() == "array_position"
        && let [list, sought @ Expr::Literal(ScalarValue::Null, _), ..] = &mut call.args[..]
        && let Some(DataType::List(item) | DataType::LargeList(item)) = scope.type_of(list)
    {
        *sought = lit(ScalarValue::try_new_null(item.data_type())?);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// What a plan has anywhere. Most have none of it, and are left at once.
#[derive(Default)]
struct Contents {
    decimals: bool,
    numerals: bool,
    positions: bool,
}

impl Contents {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut found = Self::default();
        plan.apply_with_subqueries(|node| {
            found.decimals |= node.schema().fields().iter().any(|it| it.data_type().is_decimal());
            node.apply_expressions(|expr| expr.apply(|part| Ok(found.note(part))))
        })?;
        Ok(found)
    }

    fn note(&mut self, expr: &Expr) -> TreeNodeRecursion {
        match expr {
            Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
                self.decimals |= field.data_type().is_decimal();
            }
            Expr::ScalarFunction(call) => {
                self.numerals |= call.name() == NUMERAL;
                self.positions |= call.name() == "array_position";
            }
            other => self.decimals |= given_type(other).is_some_and(|of| of.is_decimal()),
        }
        TreeNodeRecursion::Continue
    }
}

/// The type of a literal or a parameter, with or without a sign.
fn given_type(expr: &Expr) -> Option<DataType> {
    match expr {
        Expr::Literal(value, _) => Some(value.data_type()),
        Expr::Placeholder(parameter) => Some(parameter.field.as_ref()?.data_type().clone()),
        Expr::Negative(inner) => given_type(inner).filter(DataType::is_numeric),
        other => numeral_text(other).map(|_| DataType::Float64),
    }
}

/// What the expressions of one node read.
#[derive(Default)]
struct Scope {
    inputs: Vec<LogicalPlan>,
    /// With the types that coercion will give. Until then a `UNION` has its first branch's.
    schema: OnceCell<Option<DFSchema>>,
}

impl Scope {
    fn of(node: &LogicalPlan) -> Self {
        Self { inputs: node.inputs().into_iter().cloned().collect(), schema: OnceCell::new() }
    }

    /// The type that the expression will have. A fault is left for coercion to report.
    fn type_of(&self, expr: &Expr) -> Option<DataType> {
        let schema = self.schema.get_or_init(|| {
            let inputs = self.inputs.iter().map(coerced).collect::<Option<Vec<_>>>()?;
            Some(merge_schema(&Vec::from_iter(&inputs)))
        });
        let schema = schema.as_ref()?;
        let expr = expr.clone().rewrite(&mut TypeCoercionRewriter::new(schema)).ok()?.data;
        expr.get_type(schema).ok()
    }
}

fn coerced(plan: &LogicalPlan) -> Option<LogicalPlan> {
    static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::new);
    TypeCoercion::new().analyze(plan.clone(), &OPTIONS).ok()
}
