//! Has long work hand its thread back often.
//!
//! A task can be cancelled, or let others run, only when it returns `Pending`. DataFusion's sources
//! do that every 128 batches, which may be many seconds apart, and its joins never do.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};

/// A pause costs a few microseconds, and a small query is over before the first.
const SLICE: Duration = Duration::from_micros(500);

/// The same items, with a pause whenever the task has gone on too long without one.
pub fn paced<S: Stream + Unpin>(mut items: S) -> impl Stream<Item = S::Item> + Unpin {
    let mut busy_since = None::<Instant>;
    stream::poll_fn(move |context| {
        let now = Instant::now();
        let is_due = now - *busy_since.get_or_insert(now) >= SLICE;
        // Tokio wakes a task that yields after it has looked at its sockets and timers.
        let pauses = is_due && pin!(tokio::task::yield_now()).poll(context).is_pending();
        let poll = if pauses { Poll::Pending } else { items.poll_next_unpin(context) };
        if poll.is_pending() {
            busy_since = None;
        }
        poll
    })
}

/// The same for a loop.
pub(crate) struct Pace {
    busy_since: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { busy_since: Instant::now() }
    }
}

impl Pace {
    pub(crate) async fn pause_if_due(&mut self) {
        if self.busy_since.elapsed() >= SLICE {
            tokio::task::yield_now().await;
            self.busy_since = Instant::now();
        }
    }
}
