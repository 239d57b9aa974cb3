//! Theta sketches, which keep the smallest hashes of a set, and so can be intersected.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datasketches::common::ResizeFactor;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnion,
    ThetaUnionBuilder,
};

use super::{Sketch, SketchKind, failure, items, problem};

/// This version of the format has a byte for the size. Other libraries leave it zero in a compact
/// sketch, and pass over it.
const VERSION: u8 = 3;
const VERSION_BYTE: usize = 1;
const SIZE_BYTE: usize = 3;

/// It is the union of its parts, since the library has a type for each way that hashes can come.
pub(super) struct Theta {
    bits: u8,
    given: Option<CompactThetaSketch>,
    added: Option<ThetaSketch>,
    merged: Option<ThetaUnion>,
}

impl Theta {
    fn of(bits: u8, given: Option<CompactThetaSketch>) -> Self {
        Self { bits, given, added: None, merged: None }
    }

    fn new_union(bits: u8) -> ThetaUnion {
        let builder = ThetaUnionBuilder::default().lg_k(bits).resize_factor(ResizeFactor::X2);
        builder.build().expect("the size is within the limits")
    }

    /// A union keeps exactly the smallest hashes, in whichever order they came.
    fn compact(&self) -> Cow<'_, CompactThetaSketch> {
        if let (Some(given), None, None) = (&self.given, &self.added, &self.merged) {
            return Cow::Borrowed(given);
        }
        let mut union = self.merged.clone().unwrap_or_else(|| Self::new_union(self.bits));
        let given = self.given.iter().map(CompactThetaSketch::as_view);
        for part in given.chain(self.added.iter().map(ThetaSketch::as_view)) {
            union.update(part).expect("all have the default seed");
        }
        Cow::Owned(union.to_sketch(true))
    }

    pub(super) fn estimate(&self) -> f64 {
        self.compact().estimate()
    }

    pub(super) fn intersect(&self, other: &Self) -> Result<Option<Self>> {
        let mut both = ThetaIntersection::new();
        both.update(&*self.compact()).map_err(failure)?;
        both.update(&*other.compact()).map_err(failure)?;
        Ok(both.to_sketch(true).map(|both| Self::of(self.bits.min(other.bits), Some(both))))
    }

    pub(super) fn except(&self, other: &Self) -> Result<Self> {
        let rest = ThetaANotB::new().compute(&*self.compact(), &*other.compact(), true);
        Ok(Self::of(self.bits, Some(rest.map_err(failure)?)))
    }
}

impl Sketch for Theta {
    const KIND: SketchKind = SketchKind::Theta;

    type Item = [u8];

    fn for_each(values: &ArrayRef, visit: impl FnMut(usize, &[u8])) -> Result<()> {
        items::for_each_hashed(values, visit)
    }

    fn new(bits: u8, first: &[u8]) -> Self {
        let mut sketch = Self::of(bits, None);
        sketch.add(first);
        sketch
    }

    fn add(&mut self, item: &[u8]) {
        let added = self.added.get_or_insert_with(|| {
            let builder = ThetaSketchBuilder::default().resize_factor(ResizeFactor::X2);
            builder.lg_k(self.bits).build().expect("the size is within the limits")
        });
        added.update(raw_bytes::from_slice(item));
    }

    fn absorb(&mut self, other: &Self) -> Result<()> {
        let merged = self.merged.get_or_insert_with(|| Self::new_union(self.bits));
        merged.update(&*other.compact()).map_err(failure)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let given = CompactThetaSketch::deserialize(bytes).map_err(problem)?;
        let bits = match bytes[SIZE_BYTE] {
            bits @ 1.. if bytes[VERSION_BYTE] == VERSION => bits,
            _ => {
                let needed = given.num_retained().max(1).ilog2() as u8;
                needed.max(Self::KIND.default_bits())
            }
        };
        Ok(Self::of(bits, Some(given)))
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.compact().serialize();
        bytes[SIZE_BYTE] = self.bits;
        bytes
    }

    fn bits(&self) -> u8 {
        self.bits
    }

    fn heap_bytes(&self) -> usize {
        self.given.as_ref().map_or(0, CompactThetaSketch::estimated_size)
            + self.added.as_ref().map_or(0, ThetaSketch::estimated_size)
            + self.merged.as_ref().map_or(0, ThetaUnion::estimated_size)
    }
}
