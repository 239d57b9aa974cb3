//! Opens one chunk for all the riders that need it.
//!
//! Each has its own snapshot, and so its own deleted rows and its own idea of the table's columns.
//! Columns in memory are shared in any case. Parquet is read once for all that agree.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use futures::TryStreamExt;

use super::Rider;
use super::seat::{Leg, Parcel};
use super::sweep::sweep;
use crate::Segment;
use crate::filter::Filter;
use crate::scan::{Cursor, Finding, Opened, Run, TaskId};

/// The most bytes of a chunk's streamed columns that are kept for riders to work on themselves.
/// Beyond that each reads the chunk alone.
const KEPT_BYTES_MAX: usize = 256 << 20;

/// Nor more than one part in this many of the memory limit, since a slow reader keeps a few chunks.
const KEPT_PARTS: usize = 32;

/// Those of one chunk, each with its rider.
pub(super) type Legs = Vec<(Arc<Rider>, Leg)>;

/// A rider that has to read the chunk from Parquet.
struct Streamer<'a> {
    /// Among the stop's.
    number: usize,
    rider: &'a Rider,
    at: TaskId,
    filter: Arc<Filter>,
    findings: Vec<Finding>,
}

pub(super) struct Visit {
    /// One for each leg.
    pub(super) parcels: Vec<Parcel>,
    pub(super) was_remote: bool,
}

pub(super) async fn visit(legs: Legs) -> Visit {
    let (riders, legs): (Vec<_>, Vec<_>) = legs.into_iter().unzip();
    let mut parcels: Vec<_> = legs.iter().map(|leg| Parcel::Returned(leg.at)).collect();
    let (mut numbers, mut cursors) = (Vec::new(), Vec::new());
    let mut reads: Vec<Vec<Streamer>> = Vec::new();
    let mut was_remote = false;
    for (number, (rider, Leg { at, cursor })) in riders.iter().zip(legs).enumerate() {
        let (rider, run) = (&**rider, &rider.run);
        let cursor = match cursor {
            Some(cursor) => *cursor,
            None => match run.open(at, false).await {
                Ok(Opened::InMemory(piece)) => Cursor::new(run.clone(), piece),
                Ok(Opened::Nothing) => {
                    parcels[number] = Parcel::Found(Ok(Vec::new()), None);
                    continue;
                }
                Ok(Opened::InParquet(file, filter, None)) => {
                    was_remote |= run.storage.files.is_remote(&file);
                    let filter = Arc::new(filter);
                    let streamer = Streamer { number, rider, at, filter, findings: Vec::new() };
                    match reads.iter_mut().find(|read| read[0].reads_as(&streamer)) {
                        Some(read) => read.push(streamer),
                        None => reads.push(vec![streamer]),
                    }
                    continue;
                }
                // An index has narrowed it, or it will fail again with the rider's own error.
                Ok(Opened::InParquet(..)) | Err(_) => continue,
            },
        };
        numbers.push(number);
        cursors.push((rider, cursor));
    }
    for (number, found) in numbers.into_iter().zip(sweep(cursors).await) {
        parcels[number] = Parcel::Found(found.map(Vec::from_iter), None);
    }
    for read in reads {
        // Damage may be in a column or a page that only some need, so each then reads for itself.
        drop(Box::pin(stream(read, &mut parcels)).await);
    }
    Visit { parcels, was_remote }
}

impl Streamer<'_> {
    fn reads_as(&self, other: &Self) -> bool {
        let view = |streamer: &Self| {
            let (run, task) = (&streamer.rider.run, streamer.rider.run.task(streamer.at));
            let Segment::File(file) = &task.segment else { return None };
            let address = run.address_position.map(|_| task.address);
            Some((file.deleted.as_ref().map(Arc::as_ptr), address))
        };
        let definitions = [self, other].map(|streamer| &streamer.rider.run.spec.definition);
        view(self) == view(other)
            && (Arc::ptr_eq(definitions[0], definitions[1]) || definitions[0] == definitions[1])
    }

    fn keeps_columns(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding, Finding::Rows(_)))
    }
}

/// Reads the chunk once, and sweeps each batch for all. Nothing is delivered before the end, so
/// that after a failure the riders can still read the chunk whole.
async fn stream(mut streamers: Vec<Streamer<'_>>, parcels: &mut [Parcel]) -> Result<()> {
    let (first, at) = (streamers[0].rider, streamers[0].at);
    let all: Vec<_> = streamers.iter().map(|it| (&*it.rider.run, &*it.filter)).collect();
    let mut pieces = Run::stream_for_all(&all, first.run.task(at)).await?;
    let pool = first.reader.context.memory_pool();
    let kept_max = match pool.memory_limit() {
        MemoryLimit::Finite(bytes) => KEPT_BYTES_MAX.min(bytes / KEPT_PARTS),
        _ => KEPT_BYTES_MAX,
    };
    let memory = MemoryConsumer::new("SharedScan").register(pool);
    while !streamers.is_empty()
        && let Some(piece) = pieces.try_next().await?
    {
        let cursors = streamers.iter().map(|Streamer { rider, filter, .. }| {
            rider.run.metrics.rows_streamed.add(piece.rows.len());
            let own = piece.with_only(&rider.run.positions(filter), filter.clone());
            (*rider, Cursor::new(rider.run.clone(), own))
        });
        let mut found = sweep(cursors.collect()).await.into_iter();
        let is_kept = found.as_slice().iter().any(|it| matches!(it, Ok(Some(Finding::Rows(_)))));
        streamers.retain_mut(|streamer| match found.next().unwrap_or(Ok(None)) {
            Ok(finding) => {
                streamer.findings.extend(finding);
                true
            }
            Err(error) => {
                parcels[streamer.number] = Parcel::Found(Err(error), None);
                false
            }
        });
        if is_kept && (memory.try_grow(piece.memory_bytes()).is_err() || memory.size() > kept_max) {
            streamers.retain(|streamer| !streamer.keeps_columns());
            memory.free();
        }
    }
    let memory = Arc::new(memory);
    for streamer in streamers {
        let memory = streamer.keeps_columns().then(|| memory.clone());
        parcels[streamer.number] = Parcel::Found(Ok(streamer.findings), memory);
    }
    Ok(())
}
