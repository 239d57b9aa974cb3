//! Encoded columns, and the kernels that filter and aggregate them without decoding.

mod column;
mod ordinal;
mod strings;
mod zone;

pub use column::{Column, Encoding};
pub use zone::{Value, Zone};
