//! Writes chunks of rows to files, several at once.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::common::Result;
use fulmar_catalog::{DataFile, Definition, FileId, Location, TableId, Version};
use fulmar_realtime::Store;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::chunks::{Chunks, gather};
use super::combine::combined;
use super::encode::encode;
use super::new_files::{DATA_FOLDER, Uploads};
use super::partition::{PartitionKey, sorted_partitions};
use super::trace::Origins;
use super::unordered::{Order, Piece};
use super::{Batches, NewFiles, WriteOptions};
use crate::joined;

/// Each chunk under way holds a buffer, so this bounds memory on a machine with many cores.
const CHUNKS_AT_ONCE_MAX: usize = 8;
/// A chunk of many partitions makes many small files, whose time is spent waiting for the store.
const FILES_AT_ONCE: usize = 8;

/// Writes data files for one table, without committing them.
#[derive(Clone, Debug)]
pub struct FileWriter {
    pub(super) store: Arc<Store>,
    pub(super) table: TableId,
    pub(super) definition: Arc<Definition>,
    pub(super) options: WriteOptions,
    generation: u32,
    /// How many may encode one file.
    threads: usize,
}

impl FileWriter {
    pub fn new(
        store: Arc<Store>,
        table: TableId,
        definition: Arc<Definition>,
        options: WriteOptions,
    ) -> Self {
        Self { store, table, definition, options, generation: 0, threads: 1 }
    }

    /// For rows that have been through this many transforms.
    #[must_use]
    pub fn with_generation(self, generation: u32) -> Self {
        Self { generation, ..self }
    }

    /// For rows that others wait for, and that may be too few to make a file for each core.
    #[must_use]
    pub fn on_all_cores(self) -> Self {
        Self { threads: cores_to_use(), ..self }
    }

    /// Writes batches in the definition's schema to sorted, partitioned files, which may overlap.
    ///
    /// An aggregating table's batches are in log order, and so are the files.
    ///
    /// If the batches have one more column, it holds the addresses for [`NewFiles::trace`].
    pub async fn write(&self, batches: Batches) -> Result<NewFiles> {
        // Partitions divide a chunk further, so then it is as large as memory allows.
        let is_partitioned = !self.definition.layout.partition_by.is_empty();
        let rows_max = if is_partitioned { u32::MAX as usize } else { self.options.file_rows_max };
        self.write_chunks(gather(batches, rows_max, self.options.buffer_bytes_max)).await
    }

    /// The files' ids ascend in the order of the chunks, and so scans keep that order.
    pub(super) async fn write_chunks(&self, mut chunks: Chunks) -> Result<NewFiles> {
        let cores = cores_to_use();
        self.store.begin_history().await?;
        let (uploads, stop) = (Uploads::new(&self.store), CancellationToken::new());
        // Tasks are told to stop rather than aborted: a put that landed after the removal would stay.
        let _stop_when_dropped = stop.clone().drop_guard();
        let mut jobs = VecDeque::<JoinHandle<Result<Vec<DataFile>>>>::new();
        let (mut files, origins, mut rows_given) = (Vec::new(), Origins::new(), 0);
        let job =
            Job { writer: self.clone(), uploads: uploads.clone(), origins, stop: stop.clone() };
        let outcome = async {
            while let Some(chunk) = chunks.try_next().await? {
                if jobs.len() >= cores
                    && let Some(oldest) = jobs.pop_front()
                {
                    files.extend(oldest.await.map_err(joined)??);
                }
                rows_given += chunk.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
                let first_id = self.store.clock().ordered_id().as_u128();
                jobs.push_back(tokio::spawn(job.clone().run(chunk, first_id)));
            }
            while let Some(oldest) = jobs.pop_front() {
                files.extend(oldest.await.map_err(joined)??);
            }
            Ok(())
        };
        if let Err(error) = outcome.await {
            stop.cancel();
            futures::future::join_all(jobs).await;
            uploads.remove().await;
            return Err(error);
        }
        Ok(NewFiles { store: self.store.clone(), uploads, files, origins: job.origins, rows_given })
    }

    /// The chunk's rows as files of even size, each sorted and of one partition, and whether they
    /// have one row for each key.
    fn pieces(&self, mut chunk: Vec<RecordBatch>) -> Result<(Vec<(PartitionKey, Piece)>, bool)> {
        let (mut rows_max, mut has_unique_keys) = (self.options.file_rows_max, false);
        if self.definition.is_aggregating() {
            let (batch, is_unique) = combined(&self.definition, chunk)?;
            // The deltas of one key must stay in one file.
            rows_max = if is_unique { rows_max } else { usize::MAX };
            (chunk, has_unique_keys) = (vec![batch], is_unique);
        }
        let mut whole = Piece::of(chunk);
        let mut shares = Vec::new();
        for (key, order) in sorted_partitions(&self.definition, &whole.keys(&self.definition)?)? {
            let rows = order.map_or_else(|| whole.rows.clone(), Order::Listed);
            let file_rows = rows.len().div_ceil(rows.len().div_ceil(rows_max));
            shares.extend(rows.chunks(file_rows).map(|rows| (key.clone(), rows)));
        }
        if shares.len() > 1 {
            whole.join()?;
        }
        let pieces = shares.into_iter().map(|(key, rows)| (key, Piece { rows, ..whole.clone() }));
        Ok((pieces.collect(), has_unique_keys))
    }
}

fn cores_to_use() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(CHUNKS_AT_ONCE_MAX)
}

#[derive(Clone)]
struct Job {
    writer: FileWriter,
    uploads: Arc<Uploads>,
    origins: Arc<Origins>,
    stop: CancellationToken,
}

impl Job {
    /// The chunk's files count up from `first_id`, a UUID whose last bits are random.
    async fn run(self, chunk: Vec<RecordBatch>, first_id: u128) -> Result<Vec<DataFile>> {
        let writer = self.writer.clone();
        let (pieces, has_unique_keys) =
            spawn_blocking(move || writer.pieces(chunk)).await.map_err(joined)??;
        let writes = (first_id..).zip(pieces).map(|(id, (key, piece))| {
            let job = self.clone();
            async move {
                let written = job.write_file(FileId(id), key, piece).await;
                written.inspect_err(|_| job.stop.cancel()).transpose()
            }
        });
        let outcomes: Vec<_> =
            stream::iter(writes.collect_vec()).buffered(FILES_AT_ONCE).collect().await;
        let files = outcomes.into_iter().flatten();
        files.map_ok(|file| DataFile { has_unique_keys, ..file }).collect()
    }

    /// `None` if the write was stopped, in which case its failure is reported elsewhere.
    async fn write_file(
        &self,
        id: FileId,
        partition: PartitionKey,
        mut piece: Piece,
    ) -> Result<Option<DataFile>> {
        if self.stop.is_cancelled() {
            return Ok(None);
        }
        let FileWriter { table, definition, options, generation, threads, .. } =
            self.writer.clone();
        let origins = self.origins.clone();
        let (rows, layout) = (piece.rows.len() as u64, definition.layout.clone());
        let revision = definition.revision;
        let encoding = spawn_blocking(move || -> Result<_> {
            if let Some(addresses) = piece.columns.split_off(definition.columns.len()).first_mut() {
                origins.add(id, piece.rows.of(&addresses.join()?)?.as_primitive())?;
            }
            encode(id, &definition, piece, options.row_group_rows_max, threads)
        });
        let encoded = encoding.await.map_err(joined)??;
        for (path, index) in encoded.indexes {
            self.uploads.put(path, index).await?;
        }
        let path = format!("{DATA_FOLDER}/{table}/{:032x}.parquet", id.0);
        let bytes = encoded.contents.len() as u64;
        Ok(Some(DataFile {
            id,
            location: Location::Owned(self.uploads.put(path, encoded.contents).await?),
            rows,
            bytes,
            decoded_bytes: encoded.decoded_bytes,
            columns: encoded.columns,
            revision,
            layout,
            partition,
            versions: Version::default()..=Version::default(),
            merged_at: None,
            place: Default::default(),
            has_unique_keys: false,
            deleted: None,
            readers: Default::default(),
            seal: Some(encoded.seal),
            generation,
        }))
    }
}
