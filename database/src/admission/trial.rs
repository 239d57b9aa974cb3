//! Runs a query at once, in the hope that it is small.
//!
//! Its rows are held back until the last, so one that turns out long can be dropped, with any tasks
//! that it has spawned, and started again at low priority.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;

use super::shapes::Size;
use super::{Admission, Pool};
use crate::rows::Body;
use crate::{Error, Result, Rows};

/// A shape that has been small gets this many times as long. It has more likely lost its core for a
/// moment than grown, and the queue would make it slower still.
const PATIENCE: u32 = 5;

/// With the waits for a thread, for files and for its own tasks, a query gets this many times as long.
const WAITS: u32 = 3;

/// A run that took this many times what a small shape is allowed had a step that would not pause.
const OVERRUN: u32 = 10;

/// A result of more values than this is streamed, and not held.
const VALUES_MAX: usize = 1 << 20;

impl Admission {
    /// The whole result of a small query, or `None`. `start` plans it and gives its rows.
    pub async fn try_as_small(
        &self,
        shape: u64,
        start: impl Future<Output = Result<Rows>> + Send + 'static,
    ) -> Result<Option<Rows>> {
        let small = self.options.small_query;
        let (patient, started) = (small.saturating_mul(PATIENCE), Instant::now());
        let rows = match self.shapes.estimate(shape, || self.low.is_busy()) {
            _ if small.is_zero() => return Ok(None),
            Size::Large => return Ok(None),
            Size::Small => complete(start.await?, patient).await?,
            // Neither planning nor one step of a plan can be interrupted, and for a new shape nobody
            // knows how long they take. So it is kept off the threads that serve connections.
            Size::Unknown => {
                let Ok(_turn) = self.trials.try_acquire() else { return Ok(None) };
                Pool::High.spawn(async move { complete(start.await?, small).await })?.await??
            }
        };
        match started.elapsed() {
            took if rows.is_some() && took <= patient => self.shapes.note_small(shape),
            took if took > patient.saturating_mul(OVERRUN) => self.shapes.note_overrun(shape),
            _ => self.shapes.note_long(shape),
        }
        if rows.is_none() {
            self.note_moved();
        }
        Ok(rows)
    }
}

async fn complete(mut rows: Rows, allowed: Duration) -> Result<Option<Rows>> {
    let Some(mut stream) = rows.take_stream() else { return Ok(Some(rows)) };
    let (mut batches, mut values, mut worked) = (Vec::new(), 0, Duration::ZERO);
    // The timer is set only if the query waits.
    let mut timer = pin!(async { tokio::time::sleep(allowed.saturating_mul(WAITS)).await });
    let is_complete = poll_fn(|context| {
        let resumed = Instant::now();
        while let Poll::Ready(next) = stream.poll_next_unpin(context)? {
            let Some(batch) = next else { return Poll::Ready(Ok::<_, Error>(true)) };
            values += batch.num_rows() * batch.num_columns().max(1);
            batches.push(batch);
            if values > VALUES_MAX || batches.len() > 1 && worked + resumed.elapsed() > allowed {
                return Poll::Ready(Ok(false));
            }
        }
        worked += resumed.elapsed();
        if worked > allowed {
            Poll::Ready(Ok(false))
        } else {
            timer.as_mut().poll(context).map(|()| Ok(false))
        }
    });
    if !is_complete.await? {
        return Ok(None);
    }
    rows.body = Body::of(batches);
    Ok(Some(rows))
}
