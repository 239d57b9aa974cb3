//! Sums of one group or one window.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{HashMap, Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::summand::{Summand, Total, narrow_all, overflow, state_type};

#[derive(Debug)]
pub(super) struct RunningSum<T: Summand> {
    result: DataType,
    total: Total<T>,
    /// How many values are in the total. With none, the sum is null.
    count: usize,
}

impl<T: Summand> RunningSum<T> {
    pub fn new(result: DataType) -> Self {
        Self { result, total: Default::default(), count: 0 }
    }

    /// The total of the values that are not null, and their number.
    fn total_of<V: ArrowPrimitiveType>(
        &self,
        array: &PrimitiveArray<V>,
        widen: impl Fn(V::Native) -> Total<T>,
    ) -> Result<(Total<T>, usize)> {
        let (values, mut total, mut overflowed) = (array.values(), Default::default(), false);
        let mut add = |value| T::add(&mut total, widen(value), &mut overflowed);
        match array.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(|row| add(values[row])),
            None => values.iter().copied().for_each(add),
        }
        if overflowed {
            return Err(overflow(&self.result));
        }
        Ok((total, array.len() - array.null_count()))
    }

    fn add(&mut self, (total, count): (Total<T>, usize)) -> Result<()> {
        self.total = self.total.add_checked(total).map_err(|_| overflow(&self.result))?;
        self.count += count;
        Ok(())
    }

    fn subtract(&mut self, (total, count): (Total<T>, usize)) -> Result<()> {
        self.total = self.total.sub_checked(total).map_err(|_| overflow(&self.result))?;
        self.count -= count;
        Ok(())
    }

    fn total(&self) -> Option<Total<T>> {
        (self.count > 0).then_some(self.total)
    }
}

impl<T: Summand> Accumulator for RunningSum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(self.total_of(values[0].as_primitive::<T>(), T::widen)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.subtract(self.total_of(values[0].as_primitive::<T>(), T::widen)?)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(self.total_of(states[0].as_primitive::<T::Wide>(), |total| total)?)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::new_primitive::<T::Wide>(self.total(), &state_type(&self.result))?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = std::iter::once(self.total()).collect();
        ScalarValue::try_from_array(&narrow_all::<T>(&total, &self.result)?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// Its partial state is the list of its distinct values.
#[derive(Debug)]
pub(super) struct DistinctSum<T: Summand> {
    /// How often each value occurs, so that a window knows when the last one leaves.
    occurrences: HashMap<T::Native, usize>,
    sum: RunningSum<T>,
}

impl<T: Summand> DistinctSum<T> {
    pub fn new(result: DataType) -> Self {
        Self { occurrences: HashMap::new(), sum: RunningSum::new(result) }
    }
}

impl<T: Summand> Accumulator for DistinctSum<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            let occurrences = self.occurrences.entry(value).or_default();
            *occurrences += 1;
            if *occurrences == 1 {
                self.sum.add((T::widen(value), 1))?;
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<T>().iter().flatten() {
            let occurrences = self.occurrences.entry(value).or_insert(1);
            *occurrences -= 1;
            if *occurrences == 0 {
                self.occurrences.remove(&value);
                self.sum.subtract((T::widen(value), 1))?;
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|list| self.update_batch(&[list]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = PrimitiveArray::<T>::from_iter_values(self.occurrences.keys().copied());
        let values = Arc::new(values.with_data_type(self.sum.result.clone()));
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.sum.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.occurrences.capacity() * size_of::<(T::Native, usize)>()
    }
}
