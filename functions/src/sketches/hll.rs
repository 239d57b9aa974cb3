//! HyperLogLog, for distinct counts.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::{Sketch, SketchKind, items, problem};

/// A byte for each register merges fastest, and Parquet compresses away the difference.
const REGISTERS: HllType = HllType::Hll8;

pub(super) struct Hll(HllUnion);

impl Hll {
    /// Unlike the library's usual estimate, this does not depend on the order of the values.
    pub(super) fn estimate(&self) -> f64 {
        self.0.composite_estimate()
    }
}

impl Sketch for Hll {
    const KIND: SketchKind = SketchKind::Hll;

    type Item = [u8];

    fn for_each(values: &ArrayRef, visit: impl FnMut(usize, &[u8])) -> Result<()> {
        items::for_each_hashed(values, visit)
    }

    fn new(bits: u8, first: &[u8]) -> Self {
        let mut sketch = Self(HllUnion::new(bits).expect("the size is within the limits"));
        sketch.add(first);
        sketch
    }

    fn add(&mut self, item: &[u8]) {
        self.0.update_value(raw_bytes::from_slice(item));
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        self.0.update(&other.0.to_sketch(REGISTERS));
        Ok(())
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let sketch = HllSketch::deserialize(bytes).map_err(problem)?;
        let has_registers = check_header(bytes)?;
        let mut union = HllUnion::new(sketch.lg_config_k()).map_err(problem)?;
        union.update(&sketch);
        if has_registers {
            // The header has sums of the registers, which the library believes until a merge.
            union.update(&sketch);
            if union.is_empty() {
                union.reset();
            }
        }
        Ok(Self(union))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.serialize(REGISTERS)
    }

    fn bits(&self) -> u8 {
        self.0.lg_config_k()
    }

    fn heap_bytes(&self) -> usize {
        self.0.estimated_size()
    }
}

/// Checks what the library takes on trust, and says whether the sketch has outgrown its list or set.
fn check_header(bytes: &[u8]) -> Result<bool, String> {
    const LIST: u8 = 0;
    const DENSE: u8 = 2;
    const LIST_LENGTH_MAX: usize = 7;
    /// Packed registers are up to 14 above a base, and none may pass 63.
    const BASE_MAX: u8 = 49;

    let [_, _, _, _, _, _, state, mode, body @ ..] = bytes else {
        return Err("it is cut short".into());
    };
    let listed = || body.chunks(4).filter(|coupon| *coupon != [0; 4]).count();
    match mode & 3 {
        LIST if listed() != usize::from(*state) || listed() > LIST_LENGTH_MAX => {
            Err("its list has the wrong length".into())
        }
        DENSE if *state > BASE_MAX => Err("its registers are too large".into()),
        mode => Ok(mode == DENSE),
    }
}
