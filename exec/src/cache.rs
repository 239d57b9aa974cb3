//! The column cache: Parquet is decoded once, and its columns are kept in the form that scans want.
//!
//! A column gets in the second time that a query needs it, so a one-off read leaves the working set
//! alone. So does a scan too large for the cache, which only takes room that is free.

use std::any::Any;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use foldhash::quality::FixedState;
use fulmar_catalog::{ColumnDefinition, ColumnId, FileId, TableId};
use fulmar_columns::{BLOCK_ROWS, Column, Encoding};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

/// How many columns are remembered as having been read once.
const READ_ONCE_MAX: usize = 1 << 18;

const TYPICAL_BYTES_PER_ROW: u64 = 4;

/// What an entry costs beside its column.
const ENTRY_BYTES: u64 = 160;

/// One column of one part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ColumnKey {
    pub(crate) file: FileId,
    pub(crate) first_row: u64,
    pub(crate) column: ColumnId,
    /// Tells apart what one id is read as: before and after it is widened, or when a transaction
    /// has added it and rolled back.
    pub(crate) form: u64,
}

impl ColumnKey {
    pub(crate) fn new(file: FileId, first_row: u64, column: &ColumnDefinition) -> Self {
        let initial =
            column.initial.as_ref().map(|value| ScalarValue::try_from_array(value, 0).ok());
        let form = FixedState::default().hash_one((column.field.data_type(), initial));
        Self { file, first_row, column: column.id, form }
    }
}

/// What is held of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Column,
    IndexPart {
        offset: u64,
        length: u64,
    },
    IndexRoot,
    /// The part's deleted rows, which belong to no column.
    Deleted,
    /// How often its index has had to be read from the disk.
    IndexMisses,
    /// Only while it is being saved, or if it cannot be.
    WholeIndex,
}

/// Something that the cache can hold.
pub(crate) trait Weigh: Any + Send + Sync {
    /// In bytes.
    fn weight(&self) -> usize;
}

impl Weigh for Column {
    fn weight(&self) -> usize {
        self.memory_bytes()
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    /// Fixed while it is held, although cracking makes a column grow.
    bytes: u64,
}

impl Entry {
    fn new<T: Weigh>(value: Arc<T>) -> Self {
        Self { bytes: ENTRY_BYTES + value.weight() as u64, value }
    }
}

/// Names one execution of one scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId(u64);

impl RunId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Holds encoded columns of files and parts of their indexes, up to a number of bytes.
pub struct ColumnCache {
    entries: Cache<(ColumnKey, Item), Entry, ByBytes>,
    /// By which scan each was last read, since one scan may read a part in several slices.
    read_once: Cache<ColumnKey, RunId>,
    /// The bytes per row of the part of each column that was last encoded.
    widths: Cache<(TableId, ColumnId), u64>,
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

/// Some rows of a column as they are held in memory, for `system.encodings`.
#[derive(Clone, Debug)]
pub struct ColumnPart {
    pub column: ColumnId,
    pub encoding: String,
    pub rows: usize,
    pub bytes: usize,
}

impl ColumnPart {
    pub(crate) fn of(column: ColumnId, held: &Column) -> Self {
        Self { column, encoding: held.describe(), rows: held.rows(), bytes: held.memory_bytes() }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<(ColumnKey, Item), Entry> for ByBytes {
    fn weight(&self, _: &(ColumnKey, Item), entry: &Entry) -> u64 {
        entry.bytes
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
            entries: Cache::with_options(options, ByBytes, hasher, lifecycle),
            read_once: Cache::new(READ_ONCE_MAX),
            widths: Cache::new(READ_ONCE_MAX),
            encoding,
            hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
        }
    }

    pub fn statistics(&self) -> CacheStatistics {
        CacheStatistics {
            capacity_bytes: self.entries.capacity(),
            used_bytes: self.entries.weight(),
            entries: self.entries.len() as u64,
            hits: self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }

    /// The columns that it holds. Looking does not count as using them.
    pub fn parts(&self) -> impl Iterator<Item = (FileId, ColumnPart)> {
        self.entries.iter().filter_map(|((key, _), entry)| {
            Some((key.file, ColumnPart::of(key.column, entry.value.downcast_ref()?)))
        })
    }

    /// Encodes part of a column, and notes how large that came out.
    pub(crate) fn encode(&self, table: TableId, id: ColumnId, values: &ArrayRef) -> Column {
        let column = Column::encode(values, self.encoding);
        if column.rows() >= BLOCK_ROWS {
            self.widths.insert((table, id), column.memory_bytes().div_ceil(column.rows()) as u64);
        }
        column
    }

    /// About how much more of this column will take.
    pub(crate) fn bytes_per_row(&self, table: TableId, id: ColumnId) -> u64 {
        self.widths.get(&(table, id)).unwrap_or(TYPICAL_BYTES_PER_ROW)
    }

    pub(crate) fn get<T: Weigh>(&self, key: ColumnKey, item: Item) -> Option<Arc<T>> {
        let value = self.entries.get(&(key, item)).and_then(|entry| entry.value.downcast().ok());
        if value.is_some() { &self.hits } else { &self.misses }.fetch_add(1, Relaxed);
        value
    }

    pub(crate) fn holds(&self, key: ColumnKey, item: Item) -> bool {
        self.entries.contains_key(&(key, item))
    }

    pub(crate) fn insert<T: Weigh>(&self, key: ColumnKey, item: Item, value: Arc<T>) -> Arc<T> {
        self.entries.insert((key, item), Entry::new(value.clone()));
        value
    }

    pub(crate) fn remove(&self, key: ColumnKey, item: Item) {
        self.entries.remove(&(key, item));
    }

    /// Frees what is held of files that no new query will read.
    pub fn forget(&self, is_retired: impl Fn(FileId) -> bool) {
        self.entries.retain(|(key, _), _| !is_retired(key.file));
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
        scan_bytes <= self.entries.capacity() / 2 || self.has_free(bytes)
    }

    pub(crate) fn has_free(&self, bytes: u64) -> bool {
        self.entries.weight() + bytes <= self.entries.capacity()
    }

    pub(crate) fn capacity_bytes(&self) -> u64 {
        self.entries.capacity()
    }

    /// The item, which is made unless it is held or another query is already making it.
    pub(crate) async fn load<T: Weigh>(
        &self,
        key: ColumnKey,
        item: Item,
        make: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        let make = async { make.await.map(|value| Entry::new(Arc::new(value))) };
        let entry = self.entries.get_or_insert_async(&(key, item), make).await?;
        entry.value.downcast().map_err(|_| internal_datafusion_err!("{item:?} has another type"))
    }
}

impl fmt::Debug for ColumnCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statistics().fmt(f)
    }
}
