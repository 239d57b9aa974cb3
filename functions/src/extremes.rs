//! `min` and `max` of floats, in the order in which floats sort.
//!
//! With `GROUP BY`, DataFusion's own start from the largest finite number, which they then give for
//! a group of infinities, and what they make of NaN depends on the order of the rows.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatExtreme {
    /// How a value that takes another's place compares with it.
    better: Ordering,
    signature: Signature,
}

/// `float_min` and `float_max`.
pub fn float_extremes() -> &'static [Arc<AggregateUDF>; 2] {
    static BOTH: LazyLock<[Arc<AggregateUDF>; 2]> = LazyLock::new(|| {
        [Ordering::Less, Ordering::Greater].map(|better| {
            let floats = vec![DataType::Float16, DataType::Float32, DataType::Float64];
            let signature = Signature::uniform(1, floats, Volatility::Immutable);
            Arc::new(AggregateUDF::from(FloatExtreme { better, signature }))
        })
    });
    &BOTH
}

impl AggregateUDFImpl for FloatExtreme {
    fn name(&self) -> &str {
        if self.better.is_lt() { "float_min" } else { "float_max" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if self.better.is_lt() { min_udaf() } else { max_udaf() }.accumulator(args)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let result = args.return_type().clone();
        Ok(Box::new(Extremes { better: self.better, result, best: Vec::new() }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

struct Extremes {
    better: Ordering,
    result: DataType,
    /// A double holds any float exactly.
    best: Vec<Option<f64>>,
}

/// With nulls for the rows that are not kept.
fn masked(values: &ArrayRef, kept: Option<&BooleanArray>) -> Result<ArrayRef> {
    let Some(kept) = kept else { return Ok(values.clone()) };
    let kept = kept.nulls().map_or_else(|| kept.values().clone(), |it| it.inner() & kept.values());
    Ok(nullif(values, &BooleanArray::from(!&kept))?)
}

impl GroupsAccumulator for Extremes {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        kept: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.best.resize(total, None);
        let values = cast(&masked(&values[0], kept)?, &DataType::Float64)?;
        for (value, &group) in values.as_primitive::<Float64Type>().iter().zip(groups) {
            let best = &mut self.best[group];
            if value.is_some_and(|new| best.is_none_or(|old| new.total_cmp(&old) == self.better)) {
                *best = value;
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(states, groups, None, total)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        kept: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(vec![masked(&values[0], kept)?])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(cast(&Float64Array::from(emit_to.take_needed(&mut self.best)), &self.result)?)
    }

    fn size(&self) -> usize {
        self.best.capacity() * size_of::<Option<f64>>()
    }
}
