//! The count, mean and spread of a number in the control and in the treatment, for each group.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use crate::declared::{Fold, Start};

const FIGURES_PER_ARM: usize = 3;

#[derive(Clone, Copy, Default)]
pub(super) struct Arm {
    pub count: f64,
    mean: f64,
    /// The sum of squared distances from the mean, which unlike that of squares loses no digits.
    spread: f64,
}

impl Arm {
    /// NaN without rows.
    pub fn mean(&self) -> f64 {
        if self.count > 0.0 { self.mean } else { f64::NAN }
    }

    /// NaN with fewer than two.
    pub fn variance(&self) -> f64 {
        if self.count > 1.0 { self.spread / (self.count - 1.0) } else { f64::NAN }
    }

    fn add(&mut self, other: Self) {
        let (count, step) = (self.count + other.count, other.mean - self.mean);
        let shift = step * (other.count / count.max(1.0));
        let spread = self.spread + other.spread + step * shift * self.count;
        *self = Self { count, mean: self.mean + shift, spread };
    }
}

/// From each group's control and treatment, and the confidence, to the results.
pub(super) type Conclude = fn(&[[Arm; 2]], f64) -> ArrayRef;

pub(super) fn state(_: &[DataType]) -> Vec<DataType> {
    vec![DataType::Float64; 2 * FIGURES_PER_ARM]
}

pub(super) fn start(conclude: Conclude, confidence: f64) -> Start {
    Box::new(move || Box::new(Arms { groups: Vec::new(), conclude, confidence }))
}

struct Arms {
    groups: Vec<[Arm; 2]>,
    conclude: Conclude,
    confidence: f64,
}

impl Fold for Arms {
    fn update(
        &mut self,
        arguments: &[ArrayRef],
        kept: Option<NullBuffer>,
        groups: &[usize],
        total: usize,
    ) -> Result<()> {
        self.groups.resize(total, Default::default());
        let values = cast(&arguments[0], &DataType::Float64)?;
        let (values, is_treated) =
            (values.as_primitive::<Float64Type>(), arguments[1].as_boolean());
        let valid = NullBuffer::union(values.nulls(), is_treated.nulls());
        let add = |row: usize| {
            let one = Arm { count: 1.0, mean: values.value(row), spread: 0.0 };
            self.groups[groups[row]][usize::from(is_treated.value(row))].add(one);
        };
        match NullBuffer::union(valid.as_ref(), kept.as_ref()) {
            Some(valid) => valid.valid_indices().for_each(add),
            None => (0..groups.len()).for_each(add),
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Default::default());
        for (arm, figures) in states.chunks(FIGURES_PER_ARM).enumerate() {
            let [counts, means, spreads] =
                [0, 1, 2].map(|at| figures[at].as_primitive::<Float64Type>());
            for (row, &group) in groups.iter().enumerate().filter(|(row, _)| counts.is_valid(*row))
            {
                let [count, mean, spread] = [counts, means, spreads].map(|it| it.value(row));
                self.groups[group][arm].add(Arm { count, mean, spread });
            }
        }
        Ok(())
    }

    fn take_states(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = which.take_needed(&mut self.groups);
        let column = |index: usize| -> ArrayRef {
            let arms = groups.iter().map(|arms| arms[index / FIGURES_PER_ARM]);
            let figures =
                arms.map(|arm| [arm.count, arm.mean, arm.spread][index % FIGURES_PER_ARM]);
            Arc::new(Float64Array::from_iter_values(figures))
        };
        Ok((0..2 * FIGURES_PER_ARM).map(column).collect())
    }

    fn take_results(&mut self, which: EmitTo) -> Result<ArrayRef> {
        Ok((self.conclude)(&which.take_needed(&mut self.groups), self.confidence))
    }

    fn bytes(&self) -> usize {
        self.groups.capacity() * size_of::<[Arm; 2]>()
    }
}
