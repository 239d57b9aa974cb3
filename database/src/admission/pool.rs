//! The threads of low priority. A process has one set, since it has one set of cores.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind, Result};

static LOW: OnceLock<std::io::Result<Runtime>> = OnceLock::new();

/// Long queries never leave a thread idle, and Tokio looks at its timers only after this many polls.
const POLLS_BETWEEN_TIMERS: u32 = 4;

/// The first call starts the threads.
pub(crate) fn low() -> Result<&'static Handle> {
    let runtime = LOW.get_or_init(|| {
        Builder::new_multi_thread()
            .worker_threads(super::cores().get())
            .thread_name("fulmar-low")
            .on_thread_start(give_way)
            .event_interval(POLLS_BETWEEN_TIMERS)
            .global_queue_interval(1)
            .enable_all()
            .build()
    });
    runtime.as_ref().map(Runtime::handle).map_err(|cause| {
        Error::new(ErrorKind::Exhausted, format!("cannot start threads of low priority: {cause}"))
    })
}

/// Runs `chore` at low priority, if this process serves clients.
pub(crate) async fn in_background<T: Send + 'static>(
    chore: impl Future<Output = datafusion::common::Result<T>> + Send + 'static,
) -> datafusion::common::Result<T> {
    match LOW.get() {
        Some(Ok(low)) => AbortOnDropHandle::new(low.spawn(chore)).await.map_err(Error::from)?,
        _ => chore.await,
    }
}

/// Lets any ordinary thread that wakes take this thread's core at once. With `nice` alone, it would
/// wait for up to a few milliseconds.
#[cfg(target_os = "linux")]
fn give_way() {
    // SAFETY: a `sched_param` is plain numbers, and zero is the one priority of this policy. The
    // call only reads it, and changes only the calling thread.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
    if status != 0 {
        let cause = std::io::Error::last_os_error();
        tracing::warn!(%cause, "long queries will compete with small ones for the cores");
    }
}

#[cfg(not(target_os = "linux"))]
fn give_way() {}
