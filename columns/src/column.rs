//! One column of a segment.

use arrow::array::{Array, ArrayRef};

/// A way to hold a column in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Whichever suits the values best.
    Adaptive,
    /// The Arrow array as it came.
    Plain,
}

/// One column of a segment.
#[derive(Debug)]
pub struct Column(ArrayRef);

impl Column {
    pub fn encode(array: &ArrayRef, _encoding: Encoding) -> Self {
        Self(array.clone())
    }

    pub fn decode(&self) -> ArrayRef {
        self.0.clone()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.get_array_memory_size()
    }
}
