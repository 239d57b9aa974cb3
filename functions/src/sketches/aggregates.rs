//! The aggregates that make and merge sketches.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{
    AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs,
};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;

use super::accumulators::{Groups, Input, Single, as_bytes};
use super::topk::{self, TopK};
use super::{SKETCH_TYPE, Sketch, SketchKind, items, sketch_argument, with_sketch};
use crate::arguments::{Coerced, or_as_given, refuse_misfits, without_dictionary};

const TOP_DEFAULT: u16 = 10;
const TOP_MAX: u16 = 1000;

/// `approx_top_k` keeps this many counters for each value that it is to give.
const COUNTERS_PER_VALUE: u32 = 32;

pub(crate) fn aggregates() -> &'static [Arc<AggregateUDF>] {
    static ALL: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
        let pairs = SketchKind::ALL.map(|kind| [Role::Build, Role::Merge].map(|it| (it, kind)));
        let all = pairs.into_iter().flatten().chain([(Role::Top, SketchKind::TopK)]);
        all.map(|(role, kind)| role.function(kind)).collect()
    });
    &ALL
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Build,
    Merge,
    /// Builds one, and gives its commonest values.
    Top,
}

impl Role {
    pub(super) fn function(self, kind: SketchKind) -> Arc<AggregateUDF> {
        let name = match self {
            Self::Build => format!("{}_sketch", kind.name()),
            Self::Merge => format!("{}_merge", kind.name()),
            Self::Top => "approx_top_k".to_owned(),
        };
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(Function { role: self, kind, name, signature }.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Function {
    role: Role,
    kind: SketchKind,
    name: String,
    signature: Signature,
}

impl Function {
    fn coerced(&self, types: &[DataType]) -> Coerced {
        match (self.role, types) {
            (Role::Merge, [sketch]) => Ok(vec![sketch_argument(self.kind, sketch)?]),
            (Role::Merge, _) => Err("takes one argument, the sketches".into()),
            (_, [value]) => Ok(vec![self.value_argument(value)?]),
            (_, [value, setting]) if setting.is_integer() || setting.is_null() => {
                Ok(vec![self.value_argument(value)?, DataType::Int64])
            }
            _ => Err("takes a value, and perhaps an integer".into()),
        }
    }

    fn value_argument(&self, given: &DataType) -> Result<DataType, String> {
        let given = if given.is_null() { &DataType::Int64 } else { without_dictionary(given) };
        let remedy = match self.kind {
            SketchKind::Kll if !given.is_numeric() => "DOUBLE",
            SketchKind::TopK if !TopK::takes(given) => "text",
            SketchKind::Hll | SketchKind::Theta if !items::is_hashed(given) => "text",
            _ => return Ok(given.clone()),
        };
        Err(format!("cannot take values of {given}; cast them to {remedy}"))
    }

    /// The value of the second argument. `given` is `Some(None)` if that is not a literal.
    fn setting(&self, given: Option<Option<&ScalarValue>>) -> Result<u16> {
        let (what, default, limits): (_, _, RangeInclusive<u16>) = match self.role {
            Role::Top => ("number of values", TOP_DEFAULT, 1..=TOP_MAX),
            _ => {
                let (least, most) = self.kind.sizes().into_inner();
                ("size", self.kind.default_bits().into(), least.into()..=most.into())
            }
        };
        let number = match given {
            None => Some(default),
            Some(Some(ScalarValue::Int64(Some(number)))) => u16::try_from(*number).ok(),
            Some(_) => None,
        };
        match number.filter(|number| limits.contains(number)) {
            Some(number) => Ok(number),
            None => plan_err!(
                "the {what} of `{}` must be a constant from {} to {}; leave it out for {default}",
                self.name,
                limits.start(),
                limits.end()
            ),
        }
    }

    fn setting_of(&self, args: &AccumulatorArgs) -> Result<u16> {
        if args.is_distinct && matches!(self.kind, SketchKind::Kll | SketchKind::TopK) {
            return plan_err!(
                "`{}` cannot take DISTINCT here; select the distinct values in a subquery",
                self.name
            );
        }
        let literals = args.exprs.get(1).map(|it| it.downcast_ref::<Literal>().map(Literal::value));
        self.setting(literals)
    }

    fn groups<S: Sketch>(&self, args: &AccumulatorArgs) -> Result<Groups<S>> {
        let bits = self.setting_of(args)? as u8;
        let input = if self.role == Role::Merge { Input::Sketches } else { Input::Values { bits } };
        Ok(Groups::new(input, Arc::new(as_bytes::<S>)))
    }

    fn tops(&self, args: &AccumulatorArgs) -> Result<Groups<TopK>> {
        let (most, value) = (self.setting_of(args)?, args.expr_fields[0].data_type().clone());
        let counters = (u32::from(most) * COUNTERS_PER_VALUE).next_power_of_two();
        let bits = (counters.ilog2() as u8).max(self.kind.default_bits());
        let finish = move |sketches: &[Option<&TopK>]| {
            let top = |sketch: &Option<&TopK>| sketch.map_or(Vec::new(), |it| it.top(most.into()));
            topk::lists(&Vec::from_iter(sketches.iter().map(top)), &value)
        };
        Ok(Groups::new(Input::Values { bits }, Arc::new(finish)))
    }

    fn single(&self, args: &AccumulatorArgs, slides: bool) -> Result<Box<dyn Accumulator>> {
        if self.role == Role::Top {
            return Ok(Box::new(Single::new(self.tops(args)?, slides)));
        }
        with_sketch!(self.kind, S => Ok(Box::new(Single::new(self.groups::<S>(args)?, slides))))
    }
}

impl AggregateUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        or_as_given(self.coerced(types), types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        refuse_misfits(&self.name, self.coerced(types))?;
        Ok(if self.role == Role::Top { topk::list_type(&types[0]) } else { SKETCH_TYPE })
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match data_type {
            DataType::List(entry) => {
                Ok(ScalarValue::List(ScalarValue::new_list_nullable(&[], entry.data_type())))
            }
            sketch => ScalarValue::try_from(sketch),
        }
    }

    /// It changes nothing, but refuses a bad setting before a view is made with it.
    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        let function = self.clone();
        Some(Box::new(move |call, _| {
            let known = |it: &&Expr| it.as_literal().is_some() || it.any_column_refs();
            function.setting(call.params.args.get(1).filter(known).map(Expr::as_literal))?;
            Ok(Expr::AggregateFunction(call))
        }))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[sketch]", args.name), SKETCH_TYPE, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args, false)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args, true)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        if self.role == Role::Top {
            return Ok(Box::new(self.tops(&args)?));
        }
        with_sketch!(self.kind, S => Ok(Box::new(self.groups::<S>(&args)?)))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
