//! Sums and means of floats over a window that slides.
//!
//! DataFusion subtracts the values that leave the window. But `1e20 + 1 - 1e20` is 0, and a NaN or
//! an infinity never leaves. Here the window is a queue made of two stacks, and nothing is ever
//! subtracted:
//!
//! ```text
//! window   a      b    c | d  e
//! older    a+b+c  b+c  c |          a value leaves: pop
//! newer                  | d  e     a value enters: push, and add to `newer_sum`
//! ```

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ReversedUDAF, Signature, Volatility,
};

#[derive(Debug, Default)]
pub(crate) struct FloatWindow {
    is_mean: bool,
    older: Vec<f64>,
    newer: Vec<f64>,
    newer_sum: f64,
}

impl FloatWindow {
    pub fn sum() -> Self {
        Self::default()
    }
}

impl Accumulator for FloatWindow {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    /// The values that leave a window are always its oldest.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older.is_empty() {
                let mut sum = 0.0;
                self.older.extend(self.newer.drain(..).rev().map(|value| {
                    sum += value;
                    sum
                }));
                self.newer_sum = 0.0;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let count = self.older.len() + self.newer.len();
        let sum = self.older.last().unwrap_or(&0.0) + self.newer_sum;
        let result = if self.is_mean { sum / count as f64 } else { sum };
        let result = if result.is_nan() { f64::NAN } else { result };
        Ok(ScalarValue::Float64((count > 0).then_some(result)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        plan_err!("sliding_avg works only in a window; use avg")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.older.capacity() + self.newer.capacity()) * size_of::<f64>()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SlidingAvg(Signature);

/// What `avg` of floats becomes over a window that slides.
pub fn sliding_avg() -> Arc<AggregateUDF> {
    static FUNCTION: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
        let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
        Arc::new(SlidingAvg(signature).into())
    });
    FUNCTION.clone()
}

impl AggregateUDFImpl for SlidingAvg {
    fn name(&self) -> &str {
        "sliding_avg"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return plan_err!("sliding_avg does not take DISTINCT");
        }
        Ok(Box::new(FloatWindow { is_mean: true, ..FloatWindow::default() }))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}
