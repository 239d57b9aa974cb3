//! Stored data through flushes, compactions, crashes and later releases.

mod collection;
mod compaction;
mod golden;
mod kill;
pub mod process;
pub mod rig;
