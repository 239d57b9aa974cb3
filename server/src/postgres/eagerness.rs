//! Keeps a thread awake for a client that sends one query after another.
//!
//! Waking a sleeping thread takes longer than a small query does. While other connections are at
//! work the threads are awake anyway, so only a client that has the server to itself is waited for.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

/// The connection that was last answered.
static LAST_ANSWERED: AtomicI32 = AtomicI32::new(-1);

pub(super) struct Eagerness {
    connection: i32,
    /// The longest that the thread is kept awake.
    window: Duration,
    answered: Option<Instant>,
    was_prompt: bool,
}

impl Eagerness {
    pub fn new(connection: i32, window: Duration) -> Self {
        Self { connection, window, answered: None, was_prompt: false }
    }

    pub fn note_answer(&mut self) {
        let is_alone = LAST_ANSWERED.swap(self.connection, Relaxed) == self.connection;
        self.answered = is_alone.then(Instant::now);
    }

    pub async fn await_request<T>(&mut self, request: impl Future<Output = T>) -> T {
        let Some(answered) = self.answered.take() else { return request.await };
        let mut request = pin!(request);
        let outcome = loop {
            if !self.was_prompt || answered.elapsed() >= self.window {
                break request.await;
            }
            // Tokio runs its other tasks, and looks at the sockets without sleeping. The thread
            // itself must not yield: one of low priority would get its core.
            tokio::task::yield_now().await;
            if let Poll::Ready(outcome) = poll_fn(|it| Poll::Ready(request.as_mut().poll(it))).await
            {
                break outcome;
            }
        };
        self.was_prompt = answered.elapsed() < self.window;
        outcome
    }
}
