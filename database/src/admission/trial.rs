//! Runs a query on its connection's thread, in the hope that it is small.
//!
//! Its rows are held back until the last, so one that turns out long can be dropped, with any tasks
//! that it has spawned, and started again on other threads.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::Admission;
use super::shapes::Size;
use crate::rows::Body;
use crate::{Result, Rows};

/// A shape that has been small gets this many times as long. It has more likely lost its core for a
/// moment than grown, and the queue would make it slower still.
const PATIENCE: u32 = 5;

/// A result of more values than this is streamed, and not held.
const VALUES_MAX: usize = 1 << 20;

impl Admission {
    /// The whole result of a small query, or `None`. `start` plans it and gives its rows.
    pub async fn try_as_small(
        &self,
        shape: u64,
        start: impl Future<Output = Result<Rows>>,
    ) -> Result<Option<Rows>> {
        let (size, small) = (self.shapes.estimate(shape), self.options.small_query);
        let started = Instant::now();
        let rows = match size {
            _ if small.is_zero() => return Ok(None),
            Size::Large => return Ok(None),
            Size::Small => complete(start.await?, small.saturating_mul(PATIENCE)).await?,
            Size::Unknown => {
                let Ok(_turn) = self.trials.try_acquire() else { return Ok(None) };
                aside(async { complete(start.await?, small).await }).await?
            }
        };
        let is_small = rows.is_some() && started.elapsed() <= small.saturating_mul(PATIENCE);
        match (is_small, size) {
            (true, Size::Small) => {}
            (true, _) => self.shapes.note_small(shape),
            (false, _) => self.shapes.note_long(shape),
        }
        if rows.is_none() {
            self.note_moved();
        }
        Ok(rows)
    }
}

/// Hands this thread's other connections to another thread while `work` is polled. Planning cannot
/// be interrupted, and for a new statement nobody knows how long it takes.
pub(crate) async fn aside<T>(work: impl Future<Output = T>) -> T {
    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work.await;
    }
    let mut work = pin!(work);
    poll_fn(|context| tokio::task::block_in_place(|| work.as_mut().poll(context))).await
}

async fn complete(mut rows: Rows, allowed: Duration) -> Result<Option<Rows>> {
    let Some(mut stream) = rows.take_stream() else { return Ok(Some(rows)) };
    let (started, mut batches, mut values) = (Instant::now(), Vec::new(), 0);
    // The timer is set only if the query waits.
    let mut timer = pin!(async { tokio::time::sleep(allowed).await });
    let is_complete = poll_fn(|context| {
        loop {
            match stream.poll_next_unpin(context)? {
                Poll::Ready(None) => return Poll::Ready(Ok::<_, crate::Error>(true)),
                Poll::Ready(Some(batch)) => {
                    values += batch.num_rows() * batch.num_columns().max(1);
                    batches.push(batch);
                    if values > VALUES_MAX || batches.len() > 1 && started.elapsed() > allowed {
                        return Poll::Ready(Ok(false));
                    }
                }
                Poll::Pending if started.elapsed() > allowed => return Poll::Ready(Ok(false)),
                Poll::Pending => return timer.as_mut().poll(context).map(|()| Ok(false)),
            }
        }
    });
    if !is_complete.await? {
        return Ok(None);
    }
    rows.body = Body::of(batches);
    Ok(Some(rows))
}
