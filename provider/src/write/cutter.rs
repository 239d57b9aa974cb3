//! Cuts sorted inputs into chunks that do not overlap.
//!
//! Each input holds some rows in memory, and more are always read from the one that is furthest
//! behind. No unread row can come before that input's last key, so everything up to it is cut off
//! as a chunk:
//!
//! ```text
//! a:  1 4 6 │ 9 …
//! b:  2 3 7 │ …          b is furthest behind, at 7: the chunk is 1 4 6, 2 3 7, 5
//! c:  5     │ 8 12 …
//! ```
//!
//! An aggregating table's rows with that last key wait for the next chunk, as more may follow.
//!
//! Chunks never overlap, so the writer's own sort, which merges runs, finishes the job in parallel.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use fulmar_catalog::Definition;
use fulmar_functions::batch_bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::chunks::Chunks;
use super::{Batches, WriteOptions};

/// A row's sort key, as bytes that compare the way rows do.
pub(super) type Key = Box<[u8]>;

/// No batch of the inputs may be empty.
pub(super) fn cut(inputs: Vec<Batches>, keys: Arc<Keys>, options: &WriteOptions) -> Chunks {
    let input = |batches| Input { batches: Some(batches), held: VecDeque::new(), last_key: None };
    let (rows_max, bytes_max) = (options.file_rows_max, options.buffer_bytes_max);
    let cutter =
        Cutter { inputs: inputs.into_iter().map(input).collect(), keys, rows_max, bytes_max };
    let chunks = stream::try_unfold(cutter, |mut cutter| async {
        let chunk = cutter.next_chunk().await?;
        Ok((!chunk.is_empty()).then_some((chunk, cutter)))
    });
    chunks.boxed()
}

/// Gives the keys of rows that start with a definition's columns.
pub(super) struct Keys {
    columns: Vec<usize>,
    converter: RowConverter,
    /// Whether rows with equal keys must be in one chunk.
    stay_together: bool,
}

impl Keys {
    pub fn new(definition: &Definition) -> Result<Self> {
        let keys = definition.layout.sort_by.iter().filter_map(|key| {
            let column = definition.position(key.column)?;
            let options = SortOptions { descending: key.descending, nulls_first: true };
            let data_type = definition.columns[column].field.data_type().clone();
            Some((column, SortField::new_with_options(data_type, options)))
        });
        let (columns, fields) = keys.unzip();
        Ok(Self {
            columns,
            converter: RowConverter::new(fields)?,
            stay_together: definition.is_aggregating(),
        })
    }

    pub fn at(&self, batch: &RecordBatch, row: usize) -> Result<Key> {
        let values = self.columns.iter().map(|&column| batch.column(column).slice(row, 1));
        Ok(self.converter.convert_columns(&values.collect_vec())?.row(0).data().into())
    }

    /// How many of the batch's rows are not after `limit`.
    pub fn rows_through(&self, batch: &RecordBatch, limit: &Key) -> Result<usize> {
        self.rows_while(batch, |key| key <= limit)
    }

    /// How many of the batch's rows belong to a chunk that ends at `limit`.
    fn rows_cut_off(&self, batch: &RecordBatch, limit: &Key) -> Result<usize> {
        self.rows_while(batch, |key| key < limit || !self.stay_together && key == limit)
    }

    fn rows_while(&self, batch: &RecordBatch, holds: impl Fn(&Key) -> bool) -> Result<usize> {
        let (mut low, mut high) = (0, batch.num_rows());
        let mut probe = high - 1;
        while low < high {
            (low, high) =
                if holds(&self.at(batch, probe)?) { (probe + 1, high) } else { (low, probe) };
            probe = low.midpoint(high);
        }
        Ok(low)
    }
}

struct Input {
    /// `None` once all is read.
    batches: Option<Batches>,
    held: VecDeque<RecordBatch>,
    /// The key of the last row that was read.
    last_key: Option<Key>,
}

struct Cutter {
    inputs: Vec<Input>,
    keys: Arc<Keys>,
    rows_max: usize,
    bytes_max: usize,
}

impl Cutter {
    /// Empty once there are no more rows.
    async fn next_chunk(&mut self) -> Result<Vec<RecordBatch>> {
        let (mut rows, mut bytes) = (0, 0);
        for batch in self.inputs.iter().flat_map(|input| &input.held) {
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(batch));
        }
        let limit = loop {
            let unfinished = self.inputs.iter_mut().filter(|input| input.batches.is_some());
            let Some(behind) = unfinished.min_by(|a, b| a.last_key.cmp(&b.last_key)) else {
                break None;
            };
            // Stopping a batch short keeps the chunk within one file.
            let is_full = |last: &RecordBatch| {
                rows + last.num_rows() > self.rows_max || bytes >= self.bytes_max
            };
            if behind.held.back().is_some_and(is_full)
                && let Some(limit) = &behind.last_key
                && self.keys.rows_cut_off(&behind.held[0], limit)? > 0
            {
                break Some(limit.clone());
            }
            if let Some(mut batches) = behind.batches.take()
                && let Some(batch) = batches.try_next().await?
            {
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(&batch));
                behind.last_key = Some(self.keys.at(&batch, batch.num_rows() - 1)?);
                behind.held.push_back(batch);
                behind.batches = Some(batches);
            }
            // Reading a local file never waits, and other tasks need their turn.
            tokio::task::yield_now().await;
        };
        let mut chunk = Vec::new();
        for input in &mut self.inputs {
            while let Some(batch) = input.held.pop_front() {
                let rows = batch.num_rows();
                let taken = limit
                    .as_ref()
                    .map_or(Ok(rows), |limit| self.keys.rows_cut_off(&batch, limit))?;
                chunk.extend((taken > 0).then(|| batch.slice(0, taken)));
                if taken < rows {
                    input.held.push_front(batch.slice(taken, rows - taken));
                    break;
                }
            }
        }
        Ok(chunk)
    }
}
