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
mod metadata;
mod object;
mod own;
mod reader;
mod selection;
mod sort;
mod types;
mod zones;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, ColumnId, DataFile, Zone};

pub use address::{Address, ObjectStores};
pub use convert::{Misfit, convert, folder_value};
pub use footer::Footer;
pub use object::Stamp;
pub use reader::FileReader;
pub use sort::{sort_batch, sort_keys, sort_order};
pub use types::{Unpaired, map_leaves, pair_fields, position_of, stored_type, widens};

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
    /// Leaves out the rows beyond these ranges, which ascend and do not overlap.
    pub only: Option<Vec<Range<u64>>>,
    /// Skips the row groups and pages that this rules out. It looks at the statistics of those
    /// of its columns that are among `columns` or the filter's.
    pub pruning: Option<Arc<dyn ZoneTest>>,
    /// Only the rows that this keeps are returned. Its columns need not be among `columns`.
    pub filter: Option<Arc<dyn RowTest>>,
    pub batch_rows: usize,
}

impl ReadRequest {
    /// Every row of these columns.
    pub fn all(file: &DataFile, columns: Vec<ColumnDefinition>, batch_rows: usize) -> Self {
        Self { columns, rows: 0..file.rows, only: None, pruning: None, filter: None, batch_rows }
    }

    /// The requested rows that lie `within` some others, in order.
    fn spans(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (start, end) = (within.start.max(self.rows.start), within.end.min(self.rows.end));
        let only = self.only.as_deref().unwrap_or(std::slice::from_ref(&self.rows));
        let meeting = only[only.partition_point(|span| span.end <= start)..].iter();
        let meeting = meeting.take_while(move |span| span.start < end);
        meeting
            .map(move |span| span.start.max(start)..span.end.min(end))
            .filter(|span| !span.is_empty())
    }
}
