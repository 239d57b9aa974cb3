//! KLL sketches, for quantiles.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::kll::KllSketch;

use super::{Sketch, SketchKind, check_count, items, problem};

type Number = NonNanFloat<f64>;

/// Its coin is seeded from what it holds. So the same merges give the same sketch, and yet a long
/// line of them does not err to one side.
pub(super) struct Kll(KllSketch<Number>);

impl Kll {
    pub(super) fn count(&self) -> u64 {
        self.0.total_weight()
    }

    /// For each fraction, the least value that so many of all are at or below.
    pub(super) fn quantiles(&self, fractions: &[f64]) -> Result<Option<Vec<f64>>> {
        // In floats, 0.07 of 100 is just over 7, which would be rounded up to the eighth value.
        let nudged = |it: &f64| if *it < 1.0 { it * (1.0 - 4.0 * f64::EPSILON) } else { *it };
        let fractions = Vec::from_iter(fractions.iter().map(nudged));
        let found = self.0.quantiles(&fractions, SearchCriteria::Inclusive).map_err(|_| {
            exec_datafusion_err!("a quantile's fraction is from 0 to 1; for the median, give 0.5")
        })?;
        Ok(found.map(|values| values.into_iter().map(Number::into_inner).collect()))
    }

    pub(super) fn rank(&self, value: f64) -> Option<f64> {
        self.0.rank(&Number::new(value).ok()?, SearchCriteria::Inclusive)
    }
}

impl Sketch for Kll {
    const KIND: SketchKind = SketchKind::Kll;

    type Item = Number;

    fn for_each(values: &ArrayRef, mut visit: impl FnMut(usize, &Number)) -> Result<()> {
        let floats = cast(values, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>().iter();
        let numbers = floats.map(|float| Number::new(float? + 0.0).ok());
        items::each(numbers, |row, number| visit(row, &number));
        Ok(())
    }

    fn new(bits: u8, first: &Number) -> Self {
        let sketch = KllSketch::new(1 << bits).expect("the size is within the limits");
        let mut sketch = Self(sketch.with_random_seed(first.to_bits()));
        sketch.add(first);
        sketch
    }

    fn add(&mut self, item: &Number) {
        self.0.update(*item);
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        check_count(self.count() + other.count())?;
        self.0.merge(&other.0);
        Ok(())
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let sketch = KllSketch::<Number>::deserialize(bytes).map_err(problem)?;
        let count = sketch.total_weight();
        check_count(count).map_err(|_| "its count is too large")?;
        let seed = count ^ sketch.max_item().map_or(0, |most| most.to_bits());
        Ok(Self(sketch.with_random_seed(seed)))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.serialize()
    }

    fn bits(&self) -> u8 {
        self.0.k().ilog2() as u8
    }

    fn heap_bytes(&self) -> usize {
        self.0.estimated_size()
    }
}
