//! Stored data through flushes, compactions, crashes and later releases.

mod alter;
mod collection;
mod compaction;
mod deletes;
mod golden;
mod kill;
mod leases;
pub mod process;
pub mod rig;
#[path = "../../realtime/tests/store/s3.rs"]
pub mod s3;
