//! Sums of many groups at once.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::NullState;

use super::summand::{Summand, Total, narrow_all, overflow, state_type};

pub(super) struct GroupSums<T: Summand> {
    result: DataType,
    totals: Vec<Total<T>>,
    seen: NullState,
}

impl<T: Summand> GroupSums<T> {
    pub fn new(result: DataType) -> Self {
        Self { result, totals: Vec::new(), seen: NullState::new() }
    }

    fn add<V: ArrowPrimitiveType + Send>(
        &mut self,
        values: &PrimitiveArray<V>,
        widen: impl Fn(V::Native) -> Total<T> + Send + Sync,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, Default::default());
        let (totals, mut overflowed) = (self.totals.as_mut_slice(), false);
        self.seen.accumulate(groups, values, filter, group_count, |group, value| {
            T::add(&mut totals[group], widen(value), &mut overflowed);
        });
        if overflowed { Err(overflow(&self.result)) } else { Ok(()) }
    }

    fn take(&mut self, emit_to: EmitTo) -> PrimitiveArray<T::Wide> {
        PrimitiveArray::new(emit_to.take_needed(&mut self.totals).into(), self.seen.build(emit_to))
    }

    fn as_state(&self, totals: PrimitiveArray<T::Wide>) -> Vec<ArrayRef> {
        vec![Arc::new(totals.with_data_type(state_type(&self.result)))]
    }
}

impl<T: Summand> GroupsAccumulator for GroupSums<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add(values[0].as_primitive::<T>(), T::widen, groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.add(states[0].as_primitive::<T::Wide>(), |total| total, groups, None, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        narrow_all::<T>(&self.take(emit_to), &self.result)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let totals = self.take(emit_to);
        Ok(self.as_state(totals))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let kept = filter.and_then(|filter| {
            NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls())
        });
        let totals = values.values().iter().map(|value| T::widen(*value)).collect();
        let nulls = NullBuffer::union(values.nulls(), kept.as_ref());
        Ok(self.as_state(PrimitiveArray::new(totals, nulls)))
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<Total<T>>() + self.seen.size()
    }
}
