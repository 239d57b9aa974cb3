//! Takes an aggregate apart into states, each of which folds what every row brings to it.
//!
//! | Call | Fold | A row's unit |
//! |---|---|---|
//! | `count(*)` | `sum` | `1` |
//! | `count(v)` | `sum` | `CASE WHEN v IS NOT NULL THEN 1 END` |
//! | `max(v) FILTER (WHERE b)` | `max` | `CASE WHEN b THEN v END` |
//! | `avg(v)` | The states of `sum(v)` and `count(v)` | |
//!
//! The same fold merges states, so stored states and units can go through one aggregate. Calls that
//! are written differently share a state if their units come out the same.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Case, Expr, ExprSchemable, lit};
use fulmar_exec::files::widens;
use fulmar_functions::{ExactSum, Resumed, Yield, exact_sum};

use super::terms::{beneath, converted, is_constant, is_null, null_of, only_if};

/// Each gives the same however often a value is repeated.
const IDEMPOTENT: [&str; 8] =
    ["min", "max", "float_min", "float_max", "bool_and", "bool_or", "bit_and", "bit_or"];

pub(super) const WIDE_INTEGER: DataType = Decimal128(DECIMAL128_MAX_PRECISION, 0);

/// A column of a view that is not a dimension.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    Folded(Fold),
    /// The state of the function's own accumulator, for these arguments.
    Suspended(Arc<AggregateUDF>, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fold {
    pub function: Arc<AggregateUDF>,
    pub unit: Expr,
}

impl Fold {
    pub fn sum(unit: Expr) -> Self {
        Self { function: exact_sum(), unit }
    }

    pub fn count_of_rows() -> Self {
        Self::sum(lit(1i64))
    }

    pub fn is_sum(&self) -> bool {
        ExactSum::is(&self.function)
    }
}

pub(super) enum Measure {
    Count(Fold),
    Folded(Fold),
    Average { sum: Fold, count: Fold },
    Suspended(Arc<AggregateUDF>, Vec<Expr>),
}

/// Whether the call depends only on which values occur.
pub(super) fn ignores_repeats(call: &AggregateFunction) -> bool {
    let name = call.func.name();
    let counts_distinct = matches!(name, "approx_distinct" | "hll_sketch" | "theta_sketch");
    call.params.distinct || IDEMPOTENT.contains(&name) || counts_distinct
}

pub(super) fn is_idempotent(function: &AggregateUDF) -> bool {
    IDEMPOTENT.contains(&function.name())
}

impl Measure {
    /// `None` for a call that has no state of a useful size, or whose result depends on order.
    pub fn of(call: &AggregateFunction, scope: &DFSchema) -> Result<Option<Self>> {
        let (function, params) = (call.func.clone(), &call.params);
        let kept = |unit: Expr| match &params.filter {
            Some(filter) => only_if(*filter.clone(), unit),
            None => unit,
        };
        let sum = |argument| Result::<_>::Ok(Fold::sum(kept(summand(argument, scope)?.0)));
        let count = |argument| Result::<_>::Ok(Fold::sum(kept(presence(argument, scope)?)));
        Ok(Some(match (function.name(), params.args.as_slice()) {
            (_, [value]) if is_idempotent(&function) => {
                Self::Folded(Fold { unit: kept(value.clone()), function })
            }
            _ if params.distinct => return Ok(None),
            ("bit_xor", [value]) => Self::Folded(Fold { unit: kept(value.clone()), function }),
            ("count", []) => Self::Count(Fold::sum(kept(lit(1i64)))),
            ("count", [value]) => Self::Count(count(value)?),
            ("sum", [value]) if ExactSum::is(&function) => Self::Folded(sum(value)?),
            ("avg", [value]) if value.get_type(scope)?.is_numeric() => {
                Self::Average { sum: sum(value)?, count: count(value)? }
            }
            (_, [first, rest @ ..])
                if Resumed::of(&function, Yield::State).is_some()
                    && params.order_by.iter().all(|order| order.asc)
                    && !is_constant(first) =>
            {
                let arguments = std::iter::once(kept(first.clone())).chain(rest.iter().cloned());
                Self::Suspended(function, arguments.collect())
            }
            _ => return Ok(None),
        }))
    }

    pub fn states(self) -> Vec<State> {
        match self {
            Self::Count(fold) | Self::Folded(fold) => vec![State::Folded(fold)],
            Self::Average { sum, count } => vec![State::Folded(sum), State::Folded(count)],
            Self::Suspended(function, arguments) => vec![State::Suspended(function, arguments)],
        }
    }
}

/// An integer without the casts that `sum` and `avg` put round it, so that the two share a state.
pub(super) fn unwidened<'a>(expr: &'a Expr, scope: &DFSchema) -> &'a Expr {
    beneath(expr, scope, |from, to| {
        from.is_integer()
            && (to.is_integer() && widens(from, to) || [Float64, WIDE_INTEGER].contains(to))
    })
}

/// The value in a type that holds any sum of it exactly, and that type. Casts go inside a `CASE`,
/// where a scan can see past them.
pub(super) fn summand(expr: &Expr, scope: &DFSchema) -> Result<(Expr, DataType)> {
    let expr = unwidened(expr, scope);
    let own = expr.get_type(scope)?;
    let wide = match (expr, &own) {
        (Expr::Case(case), _) => {
            let branches = results(case).map(|result| summand(result, scope));
            return unified(case, branches.collect::<Result<_>>()?);
        }
        (Expr::Literal(value, _), _) if own.is_integer() && value.cast_to(&Int32).is_ok() => {
            return Ok((lit(value.cast_to(&Int64)?), Int64));
        }
        (_, Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32) => Int64,
        (_, Int64 | UInt64) => WIDE_INTEGER,
        (_, Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale)) => {
            Decimal128(DECIMAL128_MAX_PRECISION, *scale)
        }
        (_, Decimal256(_, scale)) => Decimal256(DECIMAL256_MAX_PRECISION, *scale),
        _ => own.clone(),
    };
    Ok((converted(expr.clone(), &own, &wide), wide))
}

/// One where the value is not null, and null elsewhere.
fn presence(expr: &Expr, scope: &DFSchema) -> Result<Expr> {
    match unwidened(expr, scope) {
        Expr::Literal(value, _) => Ok(lit(ScalarValue::Int64((!value.is_null()).then_some(1)))),
        Expr::Case(case) => {
            let branches = results(case).map(|result| Ok((presence(result, scope)?, Int64)));
            Ok(unified(case, branches.collect::<Result<_>>()?)?.0)
        }
        other => Ok(only_if(other.clone().is_not_null(), lit(1i64))),
    }
}

/// Each `THEN`, and any `ELSE`.
pub(super) fn results(case: &Case) -> impl Iterator<Item = &Expr> {
    case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(Box::as_ref)
}

/// The `CASE` with other [`results`], which all take the widest of their types.
pub(super) fn unified(case: &Case, results: Vec<(Expr, DataType)>) -> Result<(Expr, DataType)> {
    let types = results.iter().map(|(_, of)| of);
    let widest = types.max_by_key(|of| (of.is_floating(), **of != Int64)).cloned().unwrap_or(Null);
    let widened = results.into_iter().map(|(result, of)| match result {
        _ if is_null(&result) => null_of(&widest),
        Expr::Literal(value, _) => Ok(lit(value.cast_to(&widest)?)),
        other => Ok(converted(other, &of, &widest)),
    });
    let mut widened = widened.collect::<Result<Vec<_>>>()?.into_iter().map(Box::new);
    let whens = case.when_then_expr.iter().map(|(when, _)| when.clone());
    let branches = whens.zip(widened.by_ref()).collect();
    let otherwise = widened.next().filter(|otherwise| !is_null(otherwise));
    Ok((Expr::Case(Case::new(case.expr.clone(), branches, otherwise)), widest))
}
