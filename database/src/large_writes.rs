//! Bounds the memory of the embedding program's writes. A server's clients have a lane for that.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use fulmar_functions::batch_bytes;
use fulmar_provider::Batches;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use crate::admission::cores;

/// At least this many may be under way, since one may be waiting for its rows.
const AT_ONCE_MIN: usize = 4;

/// Turns for writes that go to files, each of which holds buffers.
#[derive(Debug)]
pub(crate) struct LargeWrites {
    turns: Arc<Semaphore>,
    small_bytes_max: usize,
}

impl LargeWrites {
    pub fn new(small_bytes_max: usize) -> Self {
        let turns = Arc::new(Semaphore::new(AT_ONCE_MIN.max(cores().get() / 4)));
        Self { turns, small_bytes_max }
    }

    /// The same batches. The one that makes the write large, and the rest, come only during a turn,
    /// which lasts until the stream is dropped.
    pub fn in_turn(&self, batches: Batches) -> Batches {
        let (turns, turn) = (self.turns.clone(), Arc::new(OnceLock::new()));
        let mut room = Some(self.small_bytes_max);
        let admit = move |batch: RecordBatch| {
            room = room.and_then(|room| room.checked_sub(batch_bytes(&batch)));
            let needed = (room.is_none() && turn.get().is_none())
                .then(|| (turns.clone().acquire_owned(), turn.clone()));
            async move {
                if let Some((wait, turn)) = needed {
                    turn.set(wait.await).ok();
                }
                Ok(batch)
            }
        };
        batches.and_then(admit).boxed()
    }
}
