//! The loops that touch every row.

pub(crate) mod doubles;
pub(crate) mod filter;
pub(crate) mod gather;
pub(crate) mod layers;
pub(crate) mod shared;
pub(crate) mod summary;
