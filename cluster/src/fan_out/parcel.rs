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
pub(super) struct Parcel {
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

    /// The worker's names and nullability give way to `schema`'s.
    pub fn batches(self, schema: SchemaRef) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Self { pieces, memory, mut spill, .. } = self;
        let spilled = match &mut spill {
            Some((file, writer)) => writer.finish().and_then(|()| file.read_stream())?,
            None => stream::empty().boxed(),
        };
        let mut decoder = StreamDecoder::new();
        let decode = move |piece: Result<Bytes>| {
            let _until_all_are_read = (&memory, &spill);
            let (mut piece, mut batches) = (Buffer::from(piece?), Vec::new());
            while !piece.is_empty() {
                if let Some(batch) = decoder.decode(&mut piece)? {
                    let (_, columns, rows) = batch.into_parts();
                    batches.push(batch_of(schema.clone(), columns, rows)?);
                }
            }
            Result::<_>::Ok(stream::iter(batches).map(Ok))
        };
        Ok(stream::iter(pieces).map(Ok).chain(spilled).map(decode).try_flatten().boxed())
    }
}
