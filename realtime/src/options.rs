//! A store's limits and timings.

use fulmar_exec::Encoding;

#[derive(Clone, Debug)]
pub struct StoreOptions {
    /// Writers wait for a flush while the memtables hold more than this.
    pub memtable_bytes_max: usize,
    /// How sealed runs are encoded.
    pub encoding: Encoding,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { memtable_bytes_max: 512 << 20, encoding: Encoding::Adaptive }
    }
}
