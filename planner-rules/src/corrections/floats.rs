//! In SQL `-0.0` equals `0.0`, and NaN equals itself and sorts above every number. Wherever
//! DataFusion compares floats by their bits, neither holds.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::base_type;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions_nested::expr_fn::array_distinct;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use fulmar_functions::{float_extremes, one_nan, sliding_avg};

use super::{is_constant, rewrite_expressions};

/// Functions that can make a NaN out of numbers.
const PARTIAL_FUNCTIONS: [&str; 14] = [
    "acos", "acosh", "asin", "atanh", "cos", "cot", "ln", "log", "log10", "log2", "power", "sin",
    "sqrt", "tan",
];

/// Drops the sign of zero from the operands that DataFusion compares by their bits.
pub(super) fn equate_zeros(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let operands: Vec<&mut Expr> = match &mut expr {
        // Comparisons are right, but the simplifier compares their literals with each other.
        Expr::BinaryExpr(binary)
            if binary.op.swap().is_some() && !binary.op.is_logic_operator() =>
        {
            let operands = [binary.left.as_mut(), binary.right.as_mut()].into_iter();
            operands.filter(|operand| is_constant(operand)).collect()
        }
        Expr::InList(list) if list.list.iter().all(is_constant) => list.list.iter_mut().collect(),
        Expr::InList(list) => list.list.iter_mut().chain([list.expr.as_mut()]).collect(),
        Expr::Case(case) => match &mut case.expr {
            Some(base) => {
                let whens = case.when_then_expr.iter_mut().map(|(when, _)| when.as_mut());
                whens.chain([base.as_mut()]).collect()
            }
            None => Vec::new(),
        },
        Expr::ScalarFunction(call) if matches!(call.name(), "nullif" | "array_has") => {
            call.args.iter_mut().collect()
        }
        Expr::AggregateFunction(call)
            if call.func.name() == "approx_distinct"
                || (call.params.distinct && call.params.order_by.is_empty()) =>
        {
            call.params.args.iter_mut().collect()
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let order = params.order_by.iter_mut().map(|sort| &mut sort.expr);
            let distinct = params.args.iter_mut().filter(|_| params.distinct);
            params.partition_by.iter_mut().chain(order).chain(distinct).collect()
        }
        _ => Vec::new(),
    };
    let mut is_changed = false;
    for operand in operands.into_iter().filter(|operand| may_be_negative_zero(operand)) {
        let data_type = operand.get_type(schema)?;
        if data_type.is_floating() {
            // `-0.0 + 0.0` is `0.0`, and every other value stays as it is.
            *operand = std::mem::take(operand) + lit(ScalarValue::new_zero(&data_type)?);
            is_changed = true;
        }
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// Does the same for the arrays that are searched: `array_distinct` drops the sign of zero.
pub(super) fn equate_zeros_in_arrays(
    mut expr: Expr,
    schema: &DFSchema,
) -> Result<Transformed<Expr>> {
    let mut is_changed = false;
    if let Expr::ScalarFunction(call) = &mut expr
        && matches!(call.name(), "array_has" | "array_has_any" | "array_has_all")
    {
        for array in &mut call.args {
            let data_type = array.get_type(schema)?;
            if data_type.is_list() && base_type(&data_type).is_floating() {
                *array = array_distinct(std::mem::take(array));
                is_changed = true;
            }
        }
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

fn may_be_negative_zero(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(ScalarValue::Float64(value), _) => {
            value.is_some_and(|value| value == 0.0 && value.is_sign_negative())
        }
        Expr::Literal(ScalarValue::Int64(_), _) => false,
        Expr::Cast(cast) => may_be_negative_zero(&cast.expr),
        _ => true,
    }
}

/// Replaces whatever NaN a computation makes with the usual one.
pub(super) fn unify_nans(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_computed = match &expr {
        Expr::BinaryExpr(binary) => binary.op.is_numerical_operators(),
        Expr::Negative(_) => true,
        Expr::ScalarFunction(call) => PARTIAL_FUNCTIONS.contains(&call.name()),
        Expr::Cast(cast) => parses_float(&cast.expr, cast.field.data_type(), schema)?,
        Expr::TryCast(cast) => parses_float(&cast.expr, cast.field.data_type(), schema)?,
        Expr::Literal(ScalarValue::Float64(Some(value)), _) if value.is_nan() => {
            return Ok(Transformed::yes(lit(f64::NAN)));
        }
        _ => false,
    };
    if !is_computed || !expr.get_type(schema)?.is_floating() {
        return Ok(Transformed::no(expr));
    }
    // Once, at the end of a computation, is enough.
    let expr = expr.map_children(|operand| {
        Ok(match operand {
            Expr::ScalarFunction(mut call) if call.func == one_nan() => {
                Transformed::yes(call.args.swap_remove(0))
            }
            other => Transformed::no(other),
        })
    })?;
    Ok(Transformed::yes(Expr::ScalarFunction(ScalarFunction::new_udf(one_nan(), vec![expr.data]))))
}

fn parses_float(operand: &Expr, to: &DataType, schema: &DFSchema) -> Result<bool> {
    Ok(to.is_floating() && operand.get_type(schema)?.is_string())
}

/// Gives a sliding `avg` of floats the accumulator that never subtracts.
pub(super) fn keep_window_exact(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
    let is_at_risk = call.fun.name() == "avg"
        && !call.params.distinct
        && !call.params.window_frame.start_bound.is_unbounded()
        && call.params.args[0].get_type(schema)? == DataType::Float64;
    if is_at_risk {
        call.fun = WindowFunctionDefinition::AggregateUDF(sliding_avg());
    }
    Ok(Transformed::new_transformed(expr, is_at_risk))
}

/// Gives `min` and `max` of floats the accumulators that are right for infinities and NaN.
pub(super) fn order_extremes(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::AggregateFunction(call) = &mut expr
        && let Some(at) = ["min", "max"].iter().position(|name| *name == call.func.name())
        && call.params.args[0].get_type(schema)?.is_floating()
    {
        call.func = float_extremes()[at].clone();
        call.params.distinct = false;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// Adds `-0.0` to a list that holds `0.0`, because a long list is a set of bit patterns.
#[derive(Debug)]
pub(crate) struct BothZeros;

impl OptimizerRule for BothZeros {
    fn name(&self) -> &str {
        "both_zeros"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let found = node.apply_expressions(|expr| {
            let is_found = expr.exists(|expr| Ok(missing_zero(expr).is_some()))?;
            Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if found != TreeNodeRecursion::Stop {
            return Ok(Transformed::no(node));
        }
        let add_zero = |mut expr| match (missing_zero(&expr), &mut expr) {
            (Some(zero), Expr::InList(list)) => {
                list.list.push(lit(zero));
                Ok(Transformed::yes(expr))
            }
            _ => Ok(Transformed::no(expr)),
        };
        rewrite_expressions(node, |expr| expr.transform_up(add_zero))
    }
}

/// The other zero, for a list that holds just one of them.
fn missing_zero(expr: &Expr) -> Option<ScalarValue> {
    let Expr::InList(list) = expr else { return None };
    let values = || list.list.iter().filter_map(Expr::as_literal);
    let data_type = Some(values().next()?.data_type()).filter(DataType::is_floating)?;
    let positive = ScalarValue::new_zero(&data_type).ok()?;
    let negative = positive.arithmetic_negate().ok()?;
    match [&positive, &negative].map(|zero| values().any(|value| value == zero)) {
        [true, false] => Some(negative),
        [false, true] => Some(positive),
        _ => None,
    }
}
