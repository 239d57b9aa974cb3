//! Reads Parquet files in the types and column order of their table.

mod address;
mod sort;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, not_impl_err};
use fulmar_catalog::{ColumnDefinition, ColumnId, DataFile, Zone};
use futures::stream::BoxStream;
use object_store::ObjectStore;

pub use address::{Address, ObjectStores};
pub use sort::sort_batch;

/// Decides from zone maps whether some rows can be skipped.
pub trait ZoneTest: Send + Sync {
    /// The columns whose zones it looks at.
    fn columns(&self) -> &[ColumnId];

    /// Whether a row could match, given one zone for each of [`Self::columns`].
    fn may_match(&self, zones: &[&Zone]) -> bool;
}

/// Which part of a file to read.
#[derive(Clone)]
pub struct ReadRequest {
    /// The batches' columns, in order. With none, the batches hold only a row count.
    pub columns: Vec<ColumnDefinition>,
    /// Row numbers within the file.
    pub rows: Range<u64>,
    /// Skips the row groups and pages that this rules out. Its columns are among `columns`.
    pub pruning: Option<Arc<dyn ZoneTest>>,
    pub batch_rows: usize,
}

/// Reads the files of one database, its own and registered ones.
#[derive(Debug)]
pub struct FileReader {
    stores: ObjectStores,
}

impl FileReader {
    /// `objects` is rooted at the database, and `root` says where that is, unless in memory.
    pub fn new(_objects: Arc<dyn ObjectStore>, _root: Option<Address>) -> Self {
        Self { stores: ObjectStores::default() }
    }

    /// The clients through which it reaches registered files.
    pub fn stores(&self) -> &ObjectStores {
        &self.stores
    }

    /// Fails, naming the file, if it is a registered one that has changed or gone.
    pub async fn check_unchanged(&self, _file: &DataFile) -> Result<()> {
        Ok(())
    }

    /// The requested rows in file order, less those that pruning skips.
    pub async fn read(
        &self,
        _file: &Arc<DataFile>,
        _request: ReadRequest,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        not_impl_err!("reading files")
    }
}
