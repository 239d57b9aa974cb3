//! Reads Parquet files in the types and column order of their table.
//!
//! ```text
//! address ─► object ─► footer ─► zones ─► selection ─► decode ─► convert ─► batches
//! ```

mod address;
mod assembly;
mod convert;
mod decode;
mod footer;
mod object;
mod reader;
mod selection;
mod sort;
mod types;
mod zones;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, ColumnId, Zone};

pub use address::{Address, ObjectStores};
pub use convert::{Misfit, convert, folder_value};
pub use footer::Footer;
pub use object::Stamp;
pub use reader::FileReader;
pub use sort::{sort_batch, sort_keys, sort_order};
pub use types::{map_leaves, position_of, stored_type, widens};

/// Decides from zone maps whether some rows can be skipped.
pub trait ZoneTest: Send + Sync {
    /// The columns whose zones it looks at.
    fn columns(&self) -> &[ColumnId];

    /// Whether a row could match, given one zone for each of [`Self::columns`].
    fn may_match(&self, zones: &[&Zone]) -> bool;
}

/// Decides from some columns of each row whether the others are worth decoding.
pub trait RowTest: Send + Sync {
    fn columns(&self) -> &[ColumnDefinition];

    /// Which rows to keep, given a batch of just [`Self::columns`]. A null drops its row.
    fn keep(&self, batch: &RecordBatch) -> Result<BooleanArray>;
}

/// Which part of a file to read.
#[derive(Clone)]
pub struct ReadRequest {
    /// The batches' columns, in order. With none, the batches hold only a row count. A string
    /// column may be asked for as any string type, or as a dictionary of one.
    pub columns: Vec<ColumnDefinition>,
    /// Row numbers within the file.
    pub rows: Range<u64>,
    /// Skips the row groups and pages that this rules out. It looks at the statistics of those
    /// of its columns that are among `columns` or the filter's.
    pub pruning: Option<Arc<dyn ZoneTest>>,
    /// Only the rows that this keeps are returned. Its columns need not be among `columns`.
    pub filter: Option<Arc<dyn RowTest>>,
    pub batch_rows: usize,
}
