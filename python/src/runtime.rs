//! Runs the database's futures on the thread that called from Python.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::process;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fulmar::ErrorKind;
use futures::{Stream, StreamExt};
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};
use tokio::task::block_in_place;

use crate::error::{catching_panics, raise, without_panics};

/// How long Ctrl-C may go unnoticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// The threads that all of a process's databases share.
#[derive(Clone, Debug)]
pub(crate) struct Runtime {
    pub handle: Handle,
    process: u32,
}

impl Runtime {
    /// Starts the threads if need be: threads do not survive a fork, so a child starts its own.
    pub fn shared() -> PyResult<Self> {
        static SHARED: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = shared.as_ref().filter(|runtime| !runtime.is_inherited()) {
            return Ok(runtime.clone());
        }
        let threads = Builder::new_multi_thread().thread_name("fulmar").enable_all().build()?;
        // Never shut down: tables given to other libraries may use it until the process ends.
        let handle = Box::leak(Box::new(threads)).handle().clone();
        Ok(shared.insert(Self { handle, process: process::id() }).clone())
    }

    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    /// Runs `work` without the GIL. An exception from a signal handler cancels it.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = fulmar::Result<T>> + Send,
    ) -> PyResult<T> {
        if self.is_inherited() {
            let message = "this database was opened before the process forked; connect again here";
            return Err(raise(fulmar::Error::new(ErrorKind::Closed, message)));
        }
        let wait = || {
            // Cancelled work is dropped in here, where it can still reach the runtime.
            let _entered = self.handle.enter();
            let mut work = pin!(work);
            loop {
                if let Some(outcome) = self.handle.block_on(for_a_while(work.as_mut())) {
                    return Ok(outcome);
                }
                Python::attach(|py| py.check_signals())?;
            }
        };
        // The caller may be a user's function or `insert`'s data, and so within the runtime.
        catching_panics(|| py.detach(|| block_in_place(wait)))?.map_err(raise)
    }
}

/// A stream that finds our runtime on whichever thread it is polled or dropped.
pub(crate) struct Entered<S> {
    /// `None` only while it is dropped.
    stream: Option<S>,
    runtime: Handle,
}

impl<S> Entered<S> {
    pub fn new(stream: S, runtime: Handle) -> Self {
        Self { stream: Some(stream), runtime }
    }
}

impl<S: Stream + Unpin> Stream for Entered<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let Self { stream, runtime } = self.get_mut();
        let _entered = runtime.enter();
        stream.as_mut().map_or(Poll::Ready(None), |stream| stream.poll_next_unpin(context))
    }
}

impl<S> Drop for Entered<S> {
    fn drop(&mut self) {
        let _entered = self.runtime.enter();
        // The caller may be another library, which a panic would abort.
        drop(without_panics(|| self.stream = None));
    }
}

/// As `timeout`, but it sets no timer for work that never waits, and does not rely on the timer
/// while work keeps every other thread busy.
async fn for_a_while<F: Future>(mut work: Pin<&mut F>) -> Option<F::Output> {
    let mut alarm = None;
    poll_fn(|context| {
        if let Poll::Ready(output) = work.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        let (deadline, timer) = alarm.get_or_insert_with(|| {
            let timer = tokio::task::unconstrained(tokio::time::sleep(SIGNAL_INTERVAL));
            (Instant::now() + SIGNAL_INTERVAL, Box::pin(timer))
        });
        let is_due = Instant::now() >= *deadline || timer.as_mut().poll(context).is_ready();
        if is_due { Poll::Ready(None) } else { Poll::Pending }
    })
    .await
}
