//! Brings a task's columns into memory: from a memtable, from the cache, or straight from Parquet.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use datafusion::common::Result;
use fulmar_catalog::{ColumnDefinition, DataFile};
use fulmar_columns::Column;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Run;
use super::cursor::WINDOW_ROWS;
use super::tasks::Task;
use crate::Segment;
use crate::cache::ColumnKey;
use crate::files::{ReadRequest, ZoneTest};
use crate::piece::Piece;

/// How many files are opened ahead, to hide the latency of a bucket.
const OPEN_AHEAD: usize = 4;

/// An array's offsets reach only 2 GB, and encoding holds a whole column of a part at once.
const CACHED_PART_BYTES_MAX: u64 = 1 << 30;

/// A typical size of an encoded value, for judging whether columns will fit.
const ENCODED_VALUE_BYTES: u64 = 4;

type Pieces = BoxStream<'static, Result<Piece>>;

impl Run {
    /// One partition's share of the table.
    pub(crate) fn pieces(self: &Arc<Self>, partition: usize) -> Pieces {
        let run = self.clone();
        let opened = stream::iter(0..self.tasks[partition].len()).map(move |index| {
            let run = run.clone();
            async move {
                // Cached pieces never wait, and a query must still be cancellable.
                tokio::task::coop::consume_budget().await;
                run.open(&run.tasks[partition][index]).await
            }
        });
        opened.buffered(OPEN_AHEAD).try_flatten().boxed()
    }

    fn columns(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.positions.iter().map(|&position| &self.spec.definition.columns[position])
    }

    async fn open(self: &Arc<Self>, task: &Task) -> Result<Pieces> {
        let columns = match &task.segment {
            Segment::Memory(segment) => self.columns().map(|one| segment.column(one)).collect(),
            Segment::File(file) => {
                self.storage.files.check_unchanged(file).await?;
                match self.cached(file, &task.part).await? {
                    Some(columns) => columns,
                    None => return Box::pin(self.stream(file, task)).await,
                }
            }
        };
        self.metrics.rows_in_memory.add(task.slice.len());
        Ok(stream::iter([Ok(Piece::new(&self.positions, columns, task.slice.clone()))]).boxed())
    }

    /// The part's columns, if they are in the cache or deserve to be.
    async fn cached(
        &self,
        file: &Arc<DataFile>,
        part: &Range<u64>,
    ) -> Result<Option<Vec<Arc<Column>>>> {
        if !self.settings.column_cache && !self.positions.is_empty() {
            return Ok(None);
        }
        let cache = &self.storage.cache;
        let held: Vec<_> = self.columns().map(|one| cache.get(&key(file, part, one))).collect();
        let missing = || self.columns().zip(&held).filter(|(_, held)| held.is_none());
        if missing().next().is_some() {
            let rows = part.end - part.start;
            let row_bytes = file.decoded_bytes / file.rows;
            let cacheable = |(column, _): (&ColumnDefinition, _)| {
                let fixed = column.field.data_type().is_primitive();
                (fixed || rows * row_bytes < CACHED_PART_BYTES_MAX)
                    && cache.was_read_by_another(&key(file, part, column), self.id)
            };
            let bytes = rows * missing().count() as u64 * ENCODED_VALUE_BYTES;
            let scan_bytes = self.file_rows * held.len() as u64 * ENCODED_VALUE_BYTES;
            if !missing().all(cacheable) || !cache.has_room(bytes, scan_bytes) {
                return Ok(None);
            }
        }
        let mut columns = Vec::with_capacity(held.len());
        for (index, held) in held.into_iter().enumerate() {
            let column = &self.spec.definition.columns[self.positions[index]];
            columns.push(match held {
                Some(held) => held,
                None => {
                    let read = Box::pin(self.read_whole(file, part, column));
                    cache.load(&key(file, part, column), read).await?
                }
            });
        }
        Ok(Some(columns))
    }

    async fn read_whole(
        &self,
        file: &Arc<DataFile>,
        part: &Range<u64>,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let request = ReadRequest {
            columns: vec![column.clone()],
            rows: part.clone(),
            only: None,
            pruning: None,
            filter: None,
            batch_rows: (part.end - part.start) as usize,
        };
        let batches: Vec<_> = self.storage.files.read(file, request).await?.try_collect().await?;
        let arrays: Vec<&dyn Array> =
            batches.iter().map(|batch| batch.column(0).as_ref()).collect();
        Ok(arrow::compute::concat(&arrays)?)
    }

    async fn stream(self: &Arc<Self>, file: &Arc<DataFile>, task: &Task) -> Result<Pieces> {
        let start = task.part.start;
        let request = ReadRequest {
            columns: self.columns().cloned().collect(),
            rows: start + task.slice.start as u64..start + task.slice.end as u64,
            only: None,
            pruning: self.pruning.clone().map(|pruning| pruning as Arc<dyn ZoneTest>),
            filter: None,
            batch_rows: self.spec.limit.map_or(WINDOW_ROWS, |limit| limit.clamp(1024, WINDOW_ROWS)),
        };
        // A part counts as read only if pruning leaves some of it.
        let mut unnoted: Vec<_> = self.columns().map(|one| key(file, &task.part, one)).collect();
        let run = self.clone();
        let batches = self.storage.files.read(file, request).await?;
        let pieces = batches.map_ok(move |batch| {
            unnoted.drain(..).for_each(|key| run.storage.cache.note_read(key, run.id));
            run.metrics.rows_streamed.add(batch.num_rows());
            Piece::plain(&run.positions, &batch)
        });
        Ok(pieces.boxed())
    }
}

fn key(file: &DataFile, part: &Range<u64>, column: &ColumnDefinition) -> ColumnKey {
    ColumnKey { file: file.id, first_row: part.start, column: column.id }
}
