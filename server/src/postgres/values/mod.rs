//! Arrow's values in Postgres's text and binary forms, both ways.
//!
//! `arrow-pg` is not used: it dispatches on the type for every value, and its decimals stop at 28
//! digits.

mod columns;
mod nested;
mod numeric;
mod scalars;
mod time;
mod types;

pub(super) use columns::Column;
pub(super) use scalars::Decoder;
pub(super) use types::{arrow_type, modifier, postgres_type, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Text = 0,
    Binary = 1,
}
