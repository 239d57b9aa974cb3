//! Room on the stack for planning deep statements.
//!
//! DataFusion guards only some of its recursion: copying, hashing and dropping a tree are not
//! guarded. A thread of Tokio's has 2 MiB, which an unoptimized build fills at a depth of a hundred.

use std::future::poll_fn;
use std::pin::pin;

/// A query up to this deep is planned on the caller's stack, since a new one costs system calls.
pub(crate) const SHALLOW_DEPTH: usize = 24;

/// Ample for statements at the limits. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

pub(crate) fn with_room<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}

pub(crate) async fn poll_with_room<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| with_room(|| future.as_mut().poll(context))).await
}
