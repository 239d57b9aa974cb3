//! A store's limits and timings.

use std::sync::Arc;
use std::time::Duration;

use fulmar_exec::Encoding;
use object_store::ObjectStore;

use crate::clock::{Clock, SystemClock};
use crate::disk::{Disk, SystemDisk};

#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Writers wait for a flush while the memtables hold more than this.
    pub memtable_bytes_max: usize,
    /// How long they wait before they are refused.
    pub flush_wait: Duration,
    /// How sealed runs are encoded.
    pub encoding: Encoding,
    /// How long after a leader falls silent another may replace it, in a bucket.
    pub lease: Duration,
    pub clock: Arc<dyn Clock>,
    /// How a folder's files are reached.
    pub disk: Arc<dyn Disk>,
    /// For a database in a bucket: a store that is rooted at it, in place of the one that its URL
    /// and the environment describe.
    pub bucket: Option<Arc<dyn ObjectStore>>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            memtable_bytes_max: 512 << 20,
            flush_wait: Duration::from_secs(60),
            encoding: Encoding::Adaptive,
            lease: Duration::from_secs(15),
            clock: Arc::new(SystemClock),
            disk: Arc::new(SystemDisk),
            bucket: None,
        }
    }
}
