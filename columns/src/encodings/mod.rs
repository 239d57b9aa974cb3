//! The ways to hold values: as distances, as entries of a dictionary, as compressed text, as lists.

pub(crate) mod dictionary;
pub(crate) mod frame;
pub(crate) mod fsst;
pub(crate) mod list;
