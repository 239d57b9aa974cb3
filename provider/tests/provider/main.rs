//! Reading, writing and registering files, through a stock DataFusion session.

mod conversion;
mod fence;
mod harness;
mod logical_types;
mod merging;
mod pruning;
mod registering;
mod samples;
mod writing;
