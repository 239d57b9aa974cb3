//! Which of the groups that met a first condition also met others.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, UInt64Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, UInt64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::EmitTo;

use super::funnel::{as_conditions, bits_of};
use crate::declared::{About, Aggregate, Fold};

pub(super) static RETENTION: Aggregate = Aggregate {
    about: About {
        usage: "retention(first, condition, …)",
        meaning: "A list with a 1 for each of up to 64 conditions that some row met, if some row \
                  met the first, and otherwise a 0.",
        coerce: as_conditions,
    },
    result: |_| DataType::new_list(DataType::Int64, true),
    state: |_| vec![DataType::UInt64],
    prepare: |call| {
        let conditions = call.types.len();
        Ok(Box::new(move || Box::new(Retention { conditions, met: Vec::new() })))
    },
};

struct Retention {
    conditions: usize,
    /// For each group, a bit for each condition.
    met: Vec<u64>,
}

impl Retention {
    fn add(&mut self, bits: &[u64], kept: Option<&NullBuffer>, groups: &[usize], total: usize) {
        self.met.resize(total, 0);
        match kept {
            Some(kept) => kept.valid_indices().for_each(|row| self.met[groups[row]] |= bits[row]),
            None => groups.iter().zip(bits).for_each(|(&group, bits)| self.met[group] |= bits),
        }
    }
}

impl Fold for Retention {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        kept: Option<NullBuffer>,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        self.add(&bits_of(arguments), kept.as_ref(), groups, total);
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.add(states[0].as_primitive::<UInt64Type>().values(), states[0].nulls(), groups, total);
        Ok(())
    }

    fn take_states(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(UInt64Array::from(which.take_needed(&mut self.met)))])
    }

    fn take_results(&mut self, which: EmitTo) -> Result<ArrayRef> {
        let met = which.take_needed(&mut self.met);
        let count = i32::try_from(met.len() * self.conditions).map_err(|_| {
            exec_datafusion_err!("`retention` has over two billion results; use fewer conditions")
        })?;
        let mut flags = vec![0; count as usize];
        for (flags, met) in flags.chunks_exact_mut(self.conditions).zip(&met) {
            for (place, flag) in flags.iter_mut().enumerate() {
                *flag = (met & met >> place & 1) as i64;
            }
        }
        let offsets = OffsetBuffer::from_repeated_length(self.conditions, met.len());
        let item = Arc::new(Field::new_list_field(DataType::Int64, true));
        Ok(Arc::new(ListArray::new(item, offsets, Arc::new(Int64Array::from(flags)), None)))
    }

    fn bytes(&self) -> usize {
        self.met.capacity() * size_of::<u64>()
    }
}
