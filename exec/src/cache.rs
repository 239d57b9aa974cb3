//! The column cache: Parquet is decoded once, and its columns are kept in the form that scans want.
//!
//! A column gets in the second time that a query needs it, so a one-off read leaves the working set
//! alone. So does a scan too large for the cache, which only takes room that is free.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::ArrayRef;
use datafusion::common::Result;
use fulmar_catalog::{ColumnId, FileId};
use fulmar_columns::{Column, Encoding};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

/// How many columns are remembered as having been read once.
const READ_ONCE_MAX: usize = 1 << 18;

/// What an entry costs beside its column.
const ENTRY_BYTES: u64 = 160;

/// One column of one part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ColumnKey {
    pub(crate) file: FileId,
    pub(crate) first_row: u64,
    pub(crate) column: ColumnId,
}

/// Names one execution of one scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunId(u64);

impl RunId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Holds encoded columns of files, up to a number of bytes.
pub struct ColumnCache {
    columns: Cache<ColumnKey, Arc<Column>, ByBytes>,
    /// By which scan each was last read, since one scan may read a part in several slices.
    read_once: Cache<ColumnKey, RunId>,
    encoding: Encoding,
    hits: AtomicU64,
    misses: AtomicU64,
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

#[derive(Clone)]
struct ByBytes;

impl Weighter<ColumnKey, Arc<Column>> for ByBytes {
    fn weight(&self, _: &ColumnKey, column: &Arc<Column>) -> u64 {
        ENTRY_BYTES + column.memory_bytes() as u64
    }
}

impl ColumnCache {
    pub fn new(capacity_bytes: u64, encoding: Encoding) -> Self {
        // One shard, because an entry must fit in its shard and scans look up few of them.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1 << 12)
            .weight_capacity(capacity_bytes)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self {
            columns: Cache::with_options(options, ByBytes, hasher, lifecycle),
            read_once: Cache::new(READ_ONCE_MAX),
            encoding,
            hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
        }
    }

    pub fn statistics(&self) -> CacheStatistics {
        CacheStatistics {
            capacity_bytes: self.columns.capacity(),
            used_bytes: self.columns.weight(),
            entries: self.columns.len() as u64,
            hits: self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }

    pub(crate) fn get(&self, key: &ColumnKey) -> Option<Arc<Column>> {
        let column = self.columns.get(key);
        if column.is_some() { &self.hits } else { &self.misses }.fetch_add(1, Relaxed);
        column
    }

    /// Notes that a query has read the column from its file.
    pub(crate) fn note_read(&self, key: ColumnKey, run: RunId) {
        self.read_once.insert(key, run);
    }

    pub(crate) fn was_read_by_another(&self, key: &ColumnKey, run: RunId) -> bool {
        self.read_once.get(key).is_some_and(|reader| reader != run)
    }

    /// Whether to take in about `bytes` for a scan that would like `scan_bytes` in all.
    pub(crate) fn has_room(&self, bytes: u64, scan_bytes: u64) -> bool {
        let capacity = self.columns.capacity();
        scan_bytes <= capacity / 2 || self.columns.weight() + bytes <= capacity
    }

    /// The column, which is read and encoded unless another query is already doing so.
    pub(crate) async fn load(
        &self,
        key: &ColumnKey,
        read: impl Future<Output = Result<ArrayRef>>,
    ) -> Result<Arc<Column>> {
        let encode = async { Ok(Arc::new(Column::encode(&read.await?, self.encoding))) };
        self.columns.get_or_insert_async(key, encode).await
    }
}

impl fmt::Debug for ColumnCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statistics().fmt(f)
    }
}
