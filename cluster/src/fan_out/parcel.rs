//! The rows of one call, held until it is known whether they count.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SpillFile, SpillWriter, TaskContext};
use fulmar_exec::batch_of;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// An Arrow IPC stream. Its start is in memory, and what did not fit there is in a file.
pub(crate) struct Parcel {
    task: Arc<TaskContext>,
    pieces: Vec<Bytes>,
    memory: MemoryReservation,
    memory_bytes_max: usize,
    spill: Option<(Arc<dyn SpillFile>, Box<dyn SpillWriter>)>,
    pub spilled_bytes: usize,
}

impl std::fmt::Debug for Parcel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Parcel({} bytes)", self.bytes())
    }
}

impl Parcel {
    pub fn new(task: Arc<TaskContext>, memory_bytes_max: usize) -> Self {
        let memory = MemoryConsumer::new("FanOut").register(task.memory_pool());
        Self { task, pieces: Vec::new(), memory, memory_bytes_max, spill: None, spilled_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.memory.size() + self.spilled_bytes
    }

    pub fn push(&mut self, piece: Bytes) -> Result<()> {
        if self.spill.is_none() {
            let fits = self.memory.size() + piece.len() <= self.memory_bytes_max;
            if fits && self.memory.try_grow(piece.len()).is_ok() {
                self.pieces.push(piece);
                return Ok(());
            }
            let file = self.task.runtime_env().disk_manager.create_tmp_file("holding a shard")?;
            self.spill = Some((file.clone(), file.open_writer()?));
        }
        self.spilled_bytes += piece.len();
        Ok(self.spill.iter_mut().try_for_each(|(_, writer)| writer.write_all(&piece))?)
    }

    /// It can be read any number of times, once nothing more is pushed.
    pub fn pieces(&mut self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let in_memory = stream::iter(self.pieces.clone()).map(Ok);
        let Some((file, writer)) = &mut self.spill else { return Ok(in_memory.boxed()) };
        writer.finish()?;
        let (spilled, file) = (file.read_stream()?, file.clone());
        let spilled = spilled.inspect(move |_| {
            let _until_all_are_read = &file;
        });
        Ok(in_memory.chain(spilled).boxed())
    }

    pub fn batches(mut self, schema: SchemaRef) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (pieces, memory) = (self.pieces()?, self.memory);
        let pieces = pieces.inspect(move |_| {
            let _until_all_are_read = &memory;
        });
        Ok(decoded(pieces.boxed(), schema))
    }
}

/// The rows in a parcel's pieces. The worker's names and nullability give way to `schema`'s.
pub(crate) fn decoded(
    pieces: BoxStream<'static, Result<Bytes>>,
    schema: SchemaRef,
) -> BoxStream<'static, Result<RecordBatch>> {
    let mut decoder = StreamDecoder::new();
    let decode = move |piece: Result<Bytes>| {
        let (mut piece, mut batches) = (Buffer::from(piece?), Vec::new());
        while !piece.is_empty() {
            if let Some(batch) = decoder.decode(&mut piece)? {
                let (_, columns, rows) = batch.into_parts();
                batches.push(batch_of(schema.clone(), columns, rows)?);
            }
        }
        Result::<_>::Ok(stream::iter(batches).map(Ok))
    };
    pieces.map(decode).try_flatten().boxed()
}
