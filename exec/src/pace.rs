//! Has long work hand its thread back often.
//!
//! A task can be cancelled, or let others run, only when it returns `Pending`. DataFusion's sources
//! do that every 128 batches, which may be many seconds apart, and its joins never do.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};

/// A pause costs a few microseconds, and a small query is over before the first.
const SLICE: Duration = Duration::from_micros(500);

thread_local! {
    /// When this thread last offered its core, if it is one that does.
    static LAST_OFFER: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Has long work on this thread offer its core to other threads as often as it pauses. Linux may
/// leave even a thread of the lowest priority running until its next tick, milliseconds away.
pub fn offer_core_often() {
    LAST_OFFER.set(Some(Instant::now()));
}

pub(crate) fn offer_core() {
    if LAST_OFFER.get().is_some_and(|last| last.elapsed() >= SLICE) {
        std::thread::yield_now();
        offer_core_often();
    }
}

/// The same items, with a pause whenever the task has gone on too long without one.
pub fn paced<S: Stream + Unpin>(mut items: S) -> impl Stream<Item = S::Item> + Unpin {
    let mut busy_since = None::<Instant>;
    stream::poll_fn(move |context| {
        offer_core();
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
