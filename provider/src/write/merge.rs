//! Merges sorted files into files that do not overlap.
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
//! Chunks never overlap, so the writer's own sort, which merges runs, finishes the job in parallel.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::Result;
use fulmar_catalog::{DataFile, Definition};
use fulmar_exec::files::{FileReader, ReadRequest};
use fulmar_functions::batch_bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::chunks::{Chunks, gather};
use super::{Batches, FileWriter, NewFiles};

/// More inputs than this are merged in several passes. Each holds a page of every column, or from
/// a bucket a row group.
const INPUTS_MAX: usize = 64;
const BATCH_ROWS_MAX: usize = 8192;

/// Files whose rows are in order when they are read one after another.
type Run = Vec<Arc<DataFile>>;

impl FileWriter {
    /// Writes the rows of `inputs`, of any layout, to full files that do not overlap within a
    /// partition. Memory stays bounded however many inputs there are.
    pub async fn merge(
        &self,
        reader: &Arc<FileReader>,
        inputs: &[Arc<DataFile>],
    ) -> Result<NewFiles> {
        let merger = Merger { writer: self.clone(), reader: reader.clone() };
        let mut interim = Vec::new();
        let merged = merger.merge(inputs, &mut interim).await;
        for files in interim {
            files.uploads.remove().await;
        }
        merged
    }
}

#[derive(Clone)]
struct Merger {
    writer: FileWriter,
    reader: Arc<FileReader>,
}

impl Merger {
    /// `interim` receives the files that are written only to be read again.
    async fn merge(
        &self,
        inputs: &[Arc<DataFile>],
        interim: &mut Vec<NewFiles>,
    ) -> Result<NewFiles> {
        let mut keep = |files: NewFiles| {
            let run: Run = files.files().iter().cloned().map(Arc::new).collect();
            interim.push(files);
            run
        };
        let layout = &self.writer.definition.layout;
        let (mut files, others): (Run, Run) =
            inputs.iter().cloned().partition(|file| file.layout == *layout);
        files.extend(keep(self.writer.write(self.read(others, 1)).await?));
        let mut partitions = BTreeMap::<_, Vec<Run>>::new();
        for file in files {
            partitions.entry(file.partition.clone()).or_default().push(vec![file]);
        }
        for runs in partitions.values_mut() {
            while runs.len() > INPUTS_MAX && !self.needs_no_merge(runs) {
                let mut longer = Vec::new();
                for group in runs.chunks(runs.len().div_ceil(runs.len().div_ceil(INPUTS_MAX))) {
                    longer.push(keep(self.writer.write_chunks(self.chunks(group.to_vec())).await?));
                }
                *runs = longer;
            }
        }
        let merger = self.clone();
        let chunks =
            stream::iter(partitions.into_values()).flat_map(move |runs| merger.chunks(runs));
        self.writer.write_chunks(chunks.boxed()).await
    }

    /// Whether the runs may simply follow each other: they have no order, or make one chunk.
    fn needs_no_merge(&self, runs: &[Run]) -> bool {
        let sum =
            |size: fn(&DataFile) -> u64| runs.iter().flatten().map(|file| size(file)).sum::<u64>();
        let options = &self.writer.options;
        self.writer.definition.layout.sort_by.is_empty()
            || sum(|file| file.rows) <= options.file_rows_max as u64
                && sum(|file| file.decoded_bytes) <= options.buffer_bytes_max as u64
    }

    fn chunks(&self, runs: Vec<Run>) -> Chunks {
        let options = &self.writer.options;
        let (rows_max, bytes_max) = (options.file_rows_max, options.buffer_bytes_max);
        if self.needs_no_merge(&runs) {
            // Sizes are estimates, and a second chunk would overlap the first.
            let is_sorted = !self.writer.definition.layout.sort_by.is_empty();
            let bytes_max = if is_sorted { usize::MAX } else { bytes_max };
            return gather(self.read(runs.concat(), 1), rows_max, bytes_max);
        }
        let inputs = runs.iter().map(|run| Input {
            batches: Some(self.read(run.clone(), runs.len())),
            held: VecDeque::new(),
            last_key: None,
        });
        let inputs = inputs.collect();
        let cutter = Keys::new(&self.writer.definition).map(|keys| Cutter {
            inputs,
            keys,
            rows_max,
            bytes_max,
        });
        let chunks = stream::once(async { cutter }).map_ok(|cutter| {
            stream::try_unfold(cutter, |mut cutter| async {
                let chunk = cutter.next_chunk().await?;
                Ok((!chunk.is_empty()).then_some((chunk, cutter)))
            })
        });
        chunks.try_flatten().boxed()
    }

    /// One batch from each of `readers` takes a small part of a chunk, so that files come out full.
    fn read(&self, files: Run, readers: usize) -> Batches {
        let merger = self.clone();
        let reads = stream::iter(files).then(move |file| {
            let Self { writer, reader } = merger.clone();
            let row_bytes = (file.decoded_bytes / file.rows.max(1)).max(1) as usize;
            let chunk_rows =
                writer.options.file_rows_max.min(writer.options.buffer_bytes_max / row_bytes);
            let batch_rows = (chunk_rows / (8 * readers)).clamp(1, BATCH_ROWS_MAX);
            let request = ReadRequest::all(&file, writer.definition.columns.clone(), batch_rows);
            async move { reader.read(&file, request).await }
        });
        reads.try_flatten().boxed()
    }
}

/// Gives a row's sort key as bytes that compare the way rows do.
struct Keys {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl Keys {
    fn new(definition: &Definition) -> Result<Self> {
        let keys = definition.layout.sort_by.iter().filter_map(|key| {
            let column = definition.position(key.column)?;
            let options = SortOptions { descending: key.descending, nulls_first: true };
            let data_type = definition.columns[column].field.data_type().clone();
            Some((column, SortField::new_with_options(data_type, options)))
        });
        let (columns, fields) = keys.unzip();
        Ok(Self { columns, converter: RowConverter::new(fields)? })
    }

    fn at(&self, batch: &RecordBatch, row: usize) -> Result<OwnedRow> {
        let values = self.columns.iter().map(|&column| batch.column(column).slice(row, 1));
        Ok(self.converter.convert_columns(&values.collect_vec())?.row(0).owned())
    }

    /// How many of the batch's rows are not after `limit`.
    fn rows_through(&self, batch: &RecordBatch, limit: &OwnedRow) -> Result<usize> {
        let (mut low, mut high) = (0, batch.num_rows());
        let mut probe = high - 1;
        while low < high {
            (low, high) =
                if self.at(batch, probe)? <= *limit { (probe + 1, high) } else { (low, probe) };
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
    last_key: Option<OwnedRow>,
}

struct Cutter {
    inputs: Vec<Input>,
    keys: Keys,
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
            if behind.held.back().is_some_and(is_full) {
                break behind.last_key.clone();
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
                    .map_or(Ok(rows), |limit| self.keys.rows_through(&batch, limit))?;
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
