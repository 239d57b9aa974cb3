//! A `sum` that never wraps round.
//!
//! Totals are kept in a type twice as wide as the result, and narrowed only at the end. So
//! `MAX + 1 - 1` is `MAX` however the rows are ordered or partitioned, and `MAX + 1` always fails.

mod accumulators;
mod groups;
mod summand;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, Decimal128Array, Decimal256Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, i256};
use datafusion::common::Result;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, GroupsAccumulator, ReversedUDAF,
    SetMonotonicity, Signature,
};

use crate::sliding::FloatWindow;
use accumulators::{DistinctSum, RunningSum};
use groups::GroupSums;
pub(crate) use summand::overflow;
use summand::{state_type, with_summand};

/// `sum`, with DataFusion's argument and result types. Floats are left to DataFusion's own
/// accumulators, so their partial state is one `Float64` column.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct ExactSum {
    stock: Sum,
}

pub fn exact_sum() -> Arc<AggregateUDF> {
    static SUM: LazyLock<Arc<AggregateUDF>> =
        LazyLock::new(|| Arc::new(ExactSum::default().into()));
    SUM.clone()
}

/// The partial state of an [`ExactSum`] without `DISTINCT` that returns `return_type`: an integer,
/// a duration, or a decimal, whose sums are unscaled. A group that had no value is null.
pub fn exact_sum_state(
    return_type: &DataType,
    sums: Vec<i128>,
    nulls: Option<NullBuffer>,
) -> Vec<ArrayRef> {
    vec![match state_type(return_type) {
        wide @ DataType::Decimal256(..) => {
            let sums = sums.into_iter().map(i256::from_i128).collect();
            Arc::new(Decimal256Array::new(sums, nulls).with_data_type(wide))
        }
        wide => Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(wide)),
    }]
}

impl ExactSum {
    /// Whether `function` is this one.
    pub fn is(function: &AggregateUDF) -> bool {
        function.inner().downcast_ref::<Self>().is_some()
    }

    /// An accumulator that can also retract; `None` for floats.
    fn exact_accumulator(args: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
        let result = args.return_type().clone();
        with_summand!(
            args.return_type(),
            T => Some(match args.is_distinct {
                true => Box::new(DistinctSum::<T>::new(result)),
                false => Box::new(RunningSum::<T>::new(result)),
            }),
            _ => None
        )
    }
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let is_distinct = args.is_distinct;
        let mut fields = self.stock.state_fields(args)?;
        if !is_distinct {
            let total = Arc::make_mut(&mut fields[0]);
            total.set_data_type(state_type(total.data_type()));
        }
        Ok(fields)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Self::exact_accumulator(&args).map_or_else(|| self.stock.accumulator(args), Ok)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match Self::exact_accumulator(&args) {
            Some(accumulator) => Ok(accumulator),
            None if args.is_distinct => self.stock.create_sliding_accumulator(args),
            None => Ok(Box::new(FloatWindow::sum())),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        with_summand!(
            args.return_type(),
            T => Ok(Box::new(GroupSums::<T>::new(args.return_type().clone()))),
            _ => self.stock.create_groups_accumulator(args)
        )
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.stock.set_monotonicity(data_type)
    }
}
