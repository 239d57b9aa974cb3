//! Reads Parquet files in the types and column order of their table.
//!
//! ```text
//! address ─► object ─► footer ─► zones ─► selection ─► decode ─► convert ─► batches
//! ```

mod address;
mod assembly;
mod checksums;
mod convert;
mod decode;
mod disk;
mod failure;
mod footer;
mod inspect;
mod metadata;
mod object;
mod output;
mod own;
mod places;
mod reader;
mod selection;
mod sort;
mod types;
mod widening;
mod zones;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, ColumnId, DataFile, Zone};
use roaring::RoaringBitmap;

use crate::deleted::has_all_within;

pub use address::{Address, ObjectStores};
pub use checksums::seal;
pub use convert::{Misfit, convert, folder_value};
pub use disk::DiskCache;
pub use failure::{Fault, LostFile, UnreachableFile};
pub use footer::Footer;
pub use object::Stamp;
pub use reader::FileReader;
pub(crate) use reader::Precision;
pub use sort::{sort_batch, sort_keys, sort_order};
pub use types::{Unpaired, map_leaves, pair_fields, position_of, stored_type, widens};
pub use widening::is_widening;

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

    /// Which rows to keep, given a batch of just [`Self::columns`]. A null drops its row. So does
    /// not being `live`, and the test must not fail on such a row.
    fn keep(&self, batch: &RecordBatch, live: &BooleanBuffer) -> Result<BooleanArray>;
}

/// Which part of a file to read.
#[derive(Clone)]
pub struct ReadRequest {
    /// The batches' columns, in order. With none, the batches hold only a row count. A string
    /// column may be asked for as any string type, or as a dictionary of one.
    /// [`crate::address_column`] may be among them, but not among the filter's.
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
    /// Leaves out these rows too.
    pub deleted: Option<Arc<RoaringBitmap>>,
    /// The address of the file's first row.
    pub first_address: u64,
    pub batch_rows: usize,
}

impl ReadRequest {
    /// These columns of every row that is not deleted.
    pub fn all(file: &DataFile, columns: Vec<ColumnDefinition>, batch_rows: usize) -> Self {
        let (only, pruning, filter, first_address) = Default::default();
        let (rows, deleted) = (0..file.rows, file.deleted.clone());
        Self { columns, rows, only, pruning, filter, deleted, first_address, batch_rows }
    }

    /// Narrows [`Self::only`] by the blocks that are wholly deleted. Skipping fewer rows than that
    /// costs the decoder more than giving them does.
    fn skip_deleted_blocks(&mut self) {
        const BLOCK: u64 = fulmar_columns::BLOCK_ROWS as u64;
        let Some(deleted) = &self.deleted else { return };
        let blocks = self.spans(self.rows.clone()).flat_map(|span| {
            (span.start / BLOCK..span.end.div_ceil(BLOCK))
                .map(move |block| span.start.max(block * BLOCK)..span.end.min((block + 1) * BLOCK))
        });
        let only = blocks.filter(|rows| !has_all_within(deleted, rows)).collect();
        self.only = Some(only);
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
