//! The column cache.

/// Holds encoded columns of files, up to a number of bytes.
#[derive(Debug)]
pub struct ColumnCache {
    capacity_bytes: u64,
}

/// What the cache holds and how it has done, for `system.caches`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStatistics {
    pub capacity_bytes: u64,
    pub used_bytes: u64,
    pub entries: u64,
    pub hits: u64,
    pub misses: u64,
}

impl ColumnCache {
    pub fn new(capacity_bytes: u64, _encoding: crate::Encoding) -> Self {
        Self { capacity_bytes }
    }

    pub fn statistics(&self) -> CacheStatistics {
        CacheStatistics { capacity_bytes: self.capacity_bytes, ..Default::default() }
    }
}
