//! Where a scan gets its rows.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use fulmar_catalog::{DataFile, Definition, FileId, SortKey, TableId, Version};

use crate::files::FileReader;
use crate::{ColumnCache, MemorySegment, Passes, Portion};

/// Some of a table's rows, which never change.
#[derive(Clone, Debug)]
pub enum Segment {
    File(Arc<DataFile>),
    Memory(Arc<MemorySegment>),
}

impl Segment {
    pub fn live_rows(&self) -> u64 {
        match self {
            Self::File(file) => file.live_rows(),
            Self::Memory(segment) => segment.live_rows() as u64,
        }
    }

    /// Empty unless its rows are known to be in an order.
    pub(crate) fn sort_by(&self) -> &[SortKey] {
        match self {
            Self::File(file) => &file.layout.sort_by,
            Self::Memory(segment) => segment.sort_by(),
        }
    }

    /// Deleted ones too.
    pub fn rows(&self) -> u64 {
        match self {
            Self::File(file) => file.rows,
            Self::Memory(segment) => segment.rows() as u64,
        }
    }
}

/// Every table at one version.
pub trait TableSnapshots: Debug + Send + Sync {
    fn version(&self) -> Version;

    /// `None` for files that are read without a table.
    fn definition(&self, _table: TableId) -> Option<&Definition> {
        None
    }

    /// One of the table's files, if it can be found at once.
    fn file(&self, _table: TableId, _file: FileId) -> Option<Arc<DataFile>> {
        None
    }

    /// Segments that together hold each row once: files in order of id, then the memtable from
    /// old to new. `None` if the table does not exist at this version.
    ///
    /// An aggregating table's are in log order instead, and so are the rows of one key within each.
    fn segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>>;

    /// As [`Self::segments`], but some deltas of an aggregating table may have been combined
    /// already. Its rows have no addresses.
    fn combined_segments(&self, table: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        self.segments(table)
    }

    /// Some of [`Self::segments`]. Only the whole is sure to be in their order.
    fn portion(
        &self,
        table: TableId,
        portion: Portion,
    ) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        self.segments(table).filter(|_| portion == Portion::Whole)
    }

    /// The table's registered files that have live rows, and that this view's parts stand for.
    fn covered_registered_files(&self, _table: TableId, _view: TableId) -> Vec<Arc<DataFile>> {
        Vec::new()
    }
}

/// Hands out snapshots of one database.
#[async_trait]
pub trait SnapshotSource: Debug + Send + Sync {
    /// The newest version that this process has seen.
    fn current(&self) -> Arc<dyn TableSnapshots>;

    /// Exactly this version, which another process may have seen first.
    async fn at(&self, version: Version) -> Result<Arc<dyn TableSnapshots>>;
}

/// All that scans of one database share.
#[derive(Debug)]
pub struct Storage {
    pub snapshots: Arc<dyn SnapshotSource>,
    pub files: Arc<FileReader>,
    pub cache: ColumnCache,
    pub passes: Passes,
}
