//! The log and its back ends, memtables and snapshots.

mod error;
mod options;
mod snapshot;
mod store;
mod transaction;

pub use error::{Result, StoreError};
pub use options::StoreOptions;
pub use snapshot::Snapshot;
pub use store::Store;
pub use transaction::Transaction;
