//! Merges files into files that do not overlap, and leaves their deleted rows behind.
//!
//! ```text
//! files ─sample─► runs ─divide─► pieces ─cut─► chunks ─write─► files
//! ```

use std::collections::{BTreeMap, HashSet};
use std::future::ready;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err};
use fulmar_catalog::{DataFile, Definition};
use fulmar_exec::address_column;
use fulmar_exec::files::{FileReader, ReadRequest};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::chunks::{Chunks, gather};
use super::conform::PARTITIONS_MAX;
use super::cutter::{Keys, cut};
use super::partition::partitions;
use super::pieces::{Piece, Run, Sampled, Source, divide, line_up};
use super::trace::with_address_column;
use super::{Batches, FileWriter, NewFiles};

/// More runs than this are merged in several passes. Each holds a page of every column, or from a
/// bucket a row group.
pub const MERGED_RUNS_MAX: usize = 64;
const BATCH_ROWS_MAX: usize = 8192;
const SAMPLED_AT_ONCE: usize = 8;

impl FileWriter {
    /// Writes the live rows of `inputs`, of any layout, to full files that do not overlap within a
    /// partition. Memory stays bounded however many inputs there are.
    ///
    /// An aggregating table's inputs are neighbours in log order, and are given in that order. Their
    /// rows' addresses then keep it, however the rows are read.
    pub async fn merge(
        &self,
        reader: &Arc<FileReader>,
        inputs: &[Arc<DataFile>],
    ) -> Result<NewFiles> {
        let mut interim_writer = self.clone();
        interim_writer.definition = Arc::new(with_address_column(&self.definition));
        let keys = Arc::new(Keys::new(&self.definition)?);
        let merger = Merger { writer: self.clone(), interim_writer, reader: reader.clone(), keys };
        let mut interim = Vec::new();
        let merged = Arc::new(merger).merge(inputs, &mut interim).await;
        for files in interim {
            files.uploads.remove().await;
        }
        merged
    }
}

struct Merger {
    writer: FileWriter,
    /// For files that are written only to be read again. They keep their rows' addresses.
    interim_writer: FileWriter,
    reader: Arc<FileReader>,
    keys: Arc<Keys>,
}

impl Merger {
    async fn merge(
        self: Arc<Self>,
        inputs: &[Arc<DataFile>],
        interim: &mut Vec<NewFiles>,
    ) -> Result<NewFiles> {
        let mut keep = |files: NewFiles| {
            let source = |file: &DataFile| Source::whole(Arc::new(file.clone()), None);
            let sources = files.files().iter().map(source).collect_vec();
            interim.push(files);
            sources
        };
        let layout = &self.writer.definition.layout;
        let sources = (0..).zip(inputs).map(|(at, file)| Source::whole(file.clone(), Some(at)));
        let (mut sources, others): (Vec<_>, Vec<_>) =
            sources.partition(|source| source.file.layout == *layout);
        let others = within_partition_limit(self.read(others, 1), self.writer.definition.clone());
        sources.extend(keep(self.interim_writer.write(others).await?));
        let mut partitions = BTreeMap::<_, Vec<Source>>::new();
        for source in sources {
            partitions.entry(source.file.partition.clone()).or_default().push(source);
        }
        let mut parts = Vec::new();
        for mut sources in partitions.into_values() {
            parts.push(loop {
                if self.needs_no_merge(&sources) {
                    break self.joined(sources);
                }
                let runs = line_up(self.sample(sources).await?);
                if runs.len() <= MERGED_RUNS_MAX {
                    break match self.writer.definition.is_aggregating() {
                        true => self.writer.refilled(self.merged(&runs)),
                        false => self.merged(&runs),
                    };
                }
                sources = Vec::new();
                let groups = runs.len().div_ceil(MERGED_RUNS_MAX);
                for group in runs.chunks(runs.len().div_ceil(groups)) {
                    let longer = self.interim_writer.write_chunks(self.merged(group)).await?;
                    sources.extend(keep(longer));
                }
            });
        }
        self.writer.write_chunks(stream::iter(parts).flatten().boxed()).await
    }

    /// Whether the sources may simply follow each other: they have no order, or make one chunk.
    fn needs_no_merge(&self, sources: &[Source]) -> bool {
        let sum = |size: fn(&DataFile) -> u64| -> u64 {
            sources.iter().map(|source| size(&source.file)).sum()
        };
        let options = &self.writer.options;
        self.writer.definition.layout.sort_by.is_empty()
            || sum(DataFile::live_rows) <= options.file_rows_max as u64
                && sum(|file| file.decoded_bytes) <= options.buffer_bytes_max as u64
    }

    fn joined(self: &Arc<Self>, sources: Vec<Source>) -> Chunks {
        // Sizes are estimates, and a second chunk would overlap the first.
        let is_sorted = !self.writer.definition.layout.sort_by.is_empty();
        let bytes_max = if is_sorted { usize::MAX } else { self.writer.options.buffer_bytes_max };
        gather(self.read(sources, 1), self.writer.options.file_rows_max, bytes_max)
    }

    async fn sample(&self, sources: Vec<Source>) -> Result<Vec<Sampled>> {
        let read = |source| Sampled::read(&self.reader, &self.writer.definition, source);
        let reads = sources.into_iter().map(read).collect_vec();
        stream::iter(reads).buffered(SAMPLED_AT_ONCE).try_collect().await
    }

    /// One piece is read at a time.
    fn merged(self: &Arc<Self>, runs: &[Vec<Sampled>]) -> Chunks {
        let (merger, pieces) = (self.clone(), divide(runs, &self.writer.options));
        stream::iter(pieces).flat_map(move |piece| merger.merged_piece(piece)).boxed()
    }

    fn merged_piece(self: &Arc<Self>, Piece { runs, after, through }: Piece) -> Chunks {
        let readers = runs.len();
        let inputs = runs.into_iter().map(|run| {
            let (keys, after, through) = (self.keys.clone(), after.clone(), through.clone());
            let trimmed = move |batch: RecordBatch| {
                let passed = |bound| keys.rows_through(&batch, bound);
                let start = after.as_ref().map_or(Ok(0), passed)?;
                let end = through.as_ref().map_or(Ok(batch.num_rows()), passed)?;
                Ok((start < end).then(|| batch.slice(start, end - start)))
            };
            self.read(run, readers).try_filter_map(move |batch| ready(trimmed(batch))).boxed()
        });
        cut(inputs.collect(), self.keys.clone(), &self.writer.options)
    }

    /// The live rows, with their addresses, in batches that are not empty.
    fn read(self: &Arc<Self>, run: Run, readers: usize) -> Batches {
        let merger = self.clone();
        let reads = stream::iter(run).then(move |source| merger.clone().open(source, readers));
        reads.try_flatten().try_filter(|batch| ready(batch.num_rows() > 0)).boxed()
    }

    /// One batch from each of `readers` takes a small part of a chunk, so that files come out full.
    async fn open(self: Arc<Self>, source: Source, readers: usize) -> Result<Batches> {
        let (Source { file, number, rows }, options) = (source, &self.writer.options);
        let row_bytes = (file.decoded_bytes / file.rows.max(1)).max(1) as usize;
        let chunk_rows = options.file_rows_max.min(options.buffer_bytes_max / row_bytes);
        let batch_rows = (chunk_rows / (8 * readers)).clamp(1, BATCH_ROWS_MAX);
        let columns = match number {
            Some(_) => [&self.writer.definition.columns[..], &[address_column()]].concat(),
            None => self.interim_writer.definition.columns.clone(),
        };
        let first_address = u64::from(number.unwrap_or_default()) << 32;
        let request = ReadRequest::all(&file, columns, batch_rows);
        self.reader.read(&file, ReadRequest { rows, first_address, ..request }).await
    }
}

/// A new `partition_by` could give every row a file of its own.
pub(super) fn within_partition_limit(batches: Batches, definition: Arc<Definition>) -> Batches {
    let mut seen = HashSet::new();
    let checked = batches.map(move |batch| {
        let batch = batch?;
        seen.extend(partitions(&definition, &batch)?.into_iter().map(|(key, _)| key));
        if seen.len() > PARTITIONS_MAX {
            return exec_err!(
                "the rows fall into more than {PARTITIONS_MAX} partitions; set a coarser \
                 partition_by, such as bucket(16, column)"
            );
        }
        Ok(batch)
    });
    checked.boxed()
}
