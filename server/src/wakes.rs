//! Spares the scheduler the wake-ups that a task gives itself.
//!
//! hyper hands a request's body to its handler through a channel within one task. Tokio takes the
//! resulting wake-up for a yield, and rouses another thread to share the work: two system calls
//! that cost a small query more than its reading and writing.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// A future that wakes itself more often than this means to let others run.
const POLLS_MAX: usize = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.compare_exchange(POLLING, WOKEN, SeqCst, SeqCst) == Err(IDLE) {
            self.task.wake();
        }
    }
}

/// Polls `future` again at once if it is woken while it is being polled.
pub(crate) async fn without_self_wakes<T>(future: impl Future<Output = T>) -> T {
    let (mut future, relay) = (pin!(future), Arc::new(Relay::default()));
    let waker = Waker::from(relay.clone());
    poll_fn(|task| {
        relay.task.register(task.waker());
        for _ in 0..POLLS_MAX {
            relay.state.store(POLLING, SeqCst);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if relay.state.swap(IDLE, SeqCst) != WOKEN || poll.is_ready() {
                return poll;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
