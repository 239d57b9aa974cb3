//! The log and its back ends, memtables and snapshots.

mod audit;
mod clock;
mod commit;
mod deletions;
mod disk;
mod draft;
mod durable;
mod error;
mod group;
mod history;
#[cfg(feature = "kafka")]
pub mod kafka;
mod keys;
mod log;
mod memtable;
mod moves;
mod operations;
mod options;
mod pauses;
mod portions;
mod pressure;
mod published;
mod record;
mod replay;
mod reserve;
mod root;
mod rows;
mod snapshot;
mod store;
mod transaction;
mod writes;

pub use clock::Clock;
pub use disk::Disk;
pub use draft::Draft;
pub use error::{Result, StoreError};
pub use group::Append;
pub use memtable::Memtable;
pub use moves::{Flushing, Keeping, Landing, Trace, Watch};
pub use operations::Operation;
pub use options::StoreOptions;
pub use pauses::Pausable;
pub use published::SealingPause;
pub use root::is_marked_as_database;
pub use snapshot::Snapshot;
pub use store::Store;
pub use transaction::{Transaction, Unchanged};
