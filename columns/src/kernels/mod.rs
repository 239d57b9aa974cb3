//! The loops that touch every row.

pub(crate) mod filter;
pub(crate) mod float_sums;
pub(crate) mod gather;
pub(crate) mod summary;
