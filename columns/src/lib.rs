//! Encoded columns, and the kernels that filter and aggregate them without decoding.

mod arithmetic;
mod code_set;
mod coded;
mod codes;
mod column;
mod cracking;
mod encodings;
mod grid;
mod intervals;
pub mod inverted;
mod kernels;
mod lanes;
mod ordinal;
mod selection;
mod skipping;
mod strings;
mod value_set;
mod zone;

pub use arithmetic::{Arithmetic, Operation};
pub use code_set::CodeSet;
pub use coded::Coded;
pub use column::{Column, Encoding};
pub use encodings::frame::greatest_common_divisor;
pub use grid::{Axis, Grid};
pub use intervals::{Intervals, Verdict};
pub use kernels::float_sums::FloatSums;
pub use kernels::summary::Summaries;
pub use selection::{Rows, Selection, truths};
pub use skipping::BLOCK_ROWS;
pub use strings::compact;
pub use value_set::ValueSet;
pub use zone::{Value, Zone};
