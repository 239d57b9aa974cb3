//! A store's limits and timings.

use std::sync::Arc;
use std::time::Duration;

use fulmar_exec::Encoding;
use object_store::ObjectStore;

use crate::clock::{Clock, SystemClock};
use crate::disk::{Disk, SystemDisk};
use crate::log::LogUrl;

#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Writers wait for a flush while the memtables hold more than this.
    pub memtable_bytes_max: usize,
    /// How long they wait before they are refused.
    pub flush_wait: Duration,
    /// How sealed runs are encoded.
    pub encoding: Encoding,
    /// How long after a leader falls silent another may replace it, in a bucket or with
    /// the log in PostgreSQL.
    pub lease: Duration,
    /// Whether the handle is a cluster's node. Wherever the log is, it then leads by a short lease,
    /// which it loses if it freezes.
    pub is_clustered: bool,
    /// What stands for [`Self::lease`] in a cluster.
    pub cluster_lease: Duration,
    /// The PostgreSQL database that has the log. A log that is still beside the data is moved there.
    pub log_url: Option<LogUrl>,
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
            is_clustered: false,
            cluster_lease: Duration::from_secs(4),
            log_url: None,
            clock: Arc::new(SystemClock),
            disk: Arc::new(SystemDisk),
            bucket: None,
        }
    }
}
