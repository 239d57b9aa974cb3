//! Restates a query's aggregates as aggregates of a view's states.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{AggregateUDF, Case, Expr, ExprSchemable, cast};
use datafusion::prelude::ident;
use fulmar_functions::Yield;

use super::measure::{
    Fold, Measure, State, WIDE_INTEGER, ignores_repeats, is_idempotent, results, summand, unified,
};
use super::shape::resumed;
use super::terms::{converted, is_constant, is_null, null_of, only_if};
use super::translate::{Place, Role, Slot, Translator, lacking};

/// Holds any count, and leaves room in 128 bits for the integer that it multiplies.
const COUNT_AS_DECIMAL: DataType = DataType::Decimal128(19, 0);

/// The calls of the new aggregate.
#[derive(Default)]
pub(super) struct Calls(Vec<Expr>);

impl Calls {
    /// The column that has the call's result.
    fn add(&mut self, call: Expr) -> Expr {
        let at = self.0.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.0.push(call);
            self.0.len() - 1
        });
        ident(format!("__total_{at}"))
    }

    pub fn named(self) -> Vec<Expr> {
        self.0
            .into_iter()
            .enumerate()
            .map(|(at, call)| call.alias(format!("__total_{at}")))
            .collect()
    }
}

impl Translator<'_> {
    /// The call's value, from the results of some `calls`. It may be of a wider type, and is null
    /// for a count of nothing.
    pub fn aggregate(&mut self, expr: &Expr, calls: &mut Calls, place: Place) -> Result<Expr> {
        let Expr::AggregateFunction(call) = expr else { return Err(lacking()) };
        let from_states = match Measure::of(call, self.scope)? {
            Some(measure) if self.shape.is_grouped() => self.measure(measure, call, calls, place),
            _ => Err(lacking()),
        };
        let needs_state = !ignores_repeats(call) || self.picks_a_zero(&call.func, expr);
        if from_states.is_ok() || self.shape.is_grouped() && needs_state {
            return from_states;
        }
        let place = if call.params.filter.is_some() { Place::SomeRows } else { place };
        let same = expr.clone().map_children(|it| self.value(&it, place).map(Transformed::yes));
        Ok(calls.add(same?.data))
    }

    fn measure(
        &mut self,
        measure: Measure,
        call: &AggregateFunction,
        calls: &mut Calls,
        place: Place,
    ) -> Result<Expr> {
        let scope = self.scope;
        let mut total = |fold: &Fold| {
            let (share, data_type) = self.share(fold, place)?;
            Result::<_>::Ok((calls.add(fold.function.call(vec![share])), data_type))
        };
        match measure {
            Measure::Count(fold) | Measure::Folded(fold) => Ok(total(&fold)?.0),
            Measure::Average { sum, count } => {
                let ((sum, sum_type), (count, count_type)) = (total(&sum)?, total(&count)?);
                // A quotient of decimals has four more places and is cut short, as `avg` is.
                let (dividend, divisor) = match call.params.args[0].get_type(scope)? {
                    DataType::Float64 => (DataType::Float64, DataType::Float64),
                    _ if matches!(sum_type, DataType::Decimal256(..)) => {
                        (sum_type.clone(), DataType::Decimal256(19, 0))
                    }
                    _ if sum_type == DataType::Int64 => (WIDE_INTEGER, COUNT_AS_DECIMAL),
                    _ => (sum_type.clone(), COUNT_AS_DECIMAL),
                };
                Ok(converted(sum, &sum_type, &dividend) / converted(count, &count_type, &divisor))
            }
            Measure::Suspended(function, arguments) => {
                let whole = self.resume(&function, &arguments, place).or_else(|lack| {
                    let filter = call.params.filter.as_ref().ok_or(lack)?;
                    let mut unfiltered =
                        self.resume(&function, &call.params.args, Place::SomeRows)?;
                    if let Expr::AggregateFunction(resumed) = &mut unfiltered {
                        resumed.params.filter = Some(self.value(filter, place)?.into());
                    }
                    Result::<_>::Ok(unfiltered)
                });
                Ok(calls.add(whole?))
            }
        }
    }

    /// What one of the union's rows brings to a fold, for all the rows that it stands for.
    fn share(&mut self, fold: &Fold, place: Place) -> Result<(Expr, DataType)> {
        let data_type = fold.unit.get_type(self.scope)?;
        let wanted = State::Folded(fold.clone());
        if let Some(at) = self.state(&wanted) {
            let (of_rows, of_parts) = (fold.unit.clone(), self.stored_column(at, &data_type));
            let slot = Slot { of_rows, of_parts, role: Role::Folded(fold.function.clone()) };
            return Ok((self.slot(slot, place)?, data_type));
        }
        if let Expr::Case(case) = &fold.unit
            && let Ok(share) = self.share_by_case(fold, case, place)
        {
            return Ok(share);
        }
        if self.picks_a_zero(&fold.function, &fold.unit) {
            return Err(lacking());
        }
        let value = match self.value(&fold.unit, place) {
            Ok(value) => value,
            Err(lack) => {
                let is_alike = |state: &State| matches!(state, State::Folded(stored) if self.could_become(&fold.unit, &stored.unit));
                self.shape.states.iter().any(is_alike).then_some(()).ok_or(lack)?;
                return Ok((self.trust(&fold.unit)?, data_type));
            }
        };
        let is_zero =
            ScalarValue::new_zero(&data_type).is_ok_and(|zero| value.as_literal() == Some(&zero));
        if is_idempotent(&fold.function) || is_null(&value) || is_zero {
            return Ok((value, data_type));
        } else if !fold.is_sum() || !self.shape.counts_rows {
            return Err(lacking());
        }
        let count = self.share(&Fold::count_of_rows(), place)?.0;
        match data_type {
            DataType::Float64 => Ok((value * cast(count, DataType::Float64), data_type)),
            DataType::Int64 => {
                Ok((cast(value, WIDE_INTEGER) * cast(count, COUNT_AS_DECIMAL), WIDE_INTEGER))
            }
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, _) => {
                Ok((value * cast(count, COUNT_AS_DECIMAL), data_type))
            }
            _ => Err(lacking()),
        }
    }

    /// All the rows of a group take the same branch if the conditions are of dimensions.
    fn share_by_case(
        &mut self,
        fold: &Fold,
        case: &Case,
        place: Place,
    ) -> Result<(Expr, DataType)> {
        let mut case = case.clone();
        if let (None, [(when, then)], None) =
            (&case.expr, &mut case.when_then_expr[..], &case.else_expr)
        {
            // The view may have a state for the rest of the condition.
            let is_known = |term: &Expr| self.value(term, Place::Parts).is_ok();
            let (known, rest): (Vec<_>, Vec<_>) =
                split_conjunction(when).into_iter().cloned().partition(is_known);
            **when = conjunction(known).ok_or_else(lacking)?;
            if let Some(rest) = conjunction(rest) {
                **then = only_if(rest, std::mem::take(then.as_mut()));
            }
        }
        let tests =
            case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(when, _)| when));
        for (at, test) in tests.enumerate() {
            **test = self.value(test, if at == 0 { place } else { Place::SomeRows })?;
        }
        let shares = results(&case).map(|result| {
            let unit = if fold.is_sum() { summand(result, self.scope)?.0 } else { result.clone() };
            self.share(&Fold { function: fold.function.clone(), unit }, Place::SomeRows)
        });
        unified(&case, shares.collect::<Result<_>>()?)
    }

    fn resume(
        &mut self,
        function: &AggregateUDF,
        arguments: &[Expr],
        place: Place,
    ) -> Result<Expr> {
        let wanted = State::Suspended(function.clone().into(), arguments.to_vec());
        let at = self.state(&wanted).ok_or_else(lacking)?;
        let stored = self.stored.field(at).clone();
        let (of_rows, of_parts) = (null_of(stored.data_type())?, ident(stored.name()));
        let state = self.slot(Slot { of_rows, of_parts, role: Role::Unmergeable }, place)?;
        let arguments = arguments.iter().map(|argument| {
            if is_constant(argument) {
                return Ok(argument.clone());
            }
            let of_parts = null_of(&argument.get_type(self.scope)?)?;
            self.slot(Slot { of_rows: argument.clone(), of_parts, role: Role::Unmergeable }, place)
        });
        resumed(function, Yield::Value, state, arguments.collect::<Result<_>>()?)
    }

    /// Where the state stands among the stored columns.
    fn state(&self, wanted: &State) -> Option<usize> {
        let at = self.shape.states.iter().position(|state| state == wanted)?;
        (at > 0 || self.shape.counts_rows).then_some(self.shape.dimensions.len() + at)
    }
}
