//! The threads on which work that may be long is done, away from those that serve connections. A
//! process has one set for each priority, since it has one set of cores.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

#[cfg(target_os = "linux")]
use super::courtesy::give_way;
use crate::{Error, ErrorKind, Result};

/// Long queries never leave a thread idle, and Tokio looks at its timers only after this many polls.
const POLLS_BETWEEN_TIMERS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    High,
    Low,
}

static RUNTIMES: [OnceLock<std::io::Result<Runtime>>; 2] = [OnceLock::new(), OnceLock::new()];

impl Pool {
    /// Starts the threads of both. A failure is reported by [`Self::spawn`].
    pub fn start() {
        let _ = (Self::High.runtime(), Self::Low.runtime());
    }

    pub fn spawn<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<AbortOnDropHandle<T>> {
        Ok(AbortOnDropHandle::new(self.runtime()?.spawn(work)))
    }

    /// Whether this process serves clients.
    pub fn is_started(self) -> bool {
        matches!(RUNTIMES[self as usize].get(), Some(Ok(_)))
    }

    /// Runs `chore` on these threads if they have been started, and else on the caller's.
    pub async fn run_chore<T: Send + 'static>(
        self,
        chore: impl Future<Output = datafusion::common::Result<T>> + Send + 'static,
    ) -> datafusion::common::Result<T> {
        match self.is_started() {
            true => self.spawn(chore)?.await.map_err(Error::from)?,
            false => chore.await,
        }
    }

    fn runtime(self) -> Result<&'static Runtime> {
        let runtime = RUNTIMES[self as usize].get_or_init(|| {
            let mut builder = Builder::new_multi_thread();
            match self {
                Self::High => builder.thread_name("fulmar-high"),
                Self::Low => give_way(builder.thread_name("fulmar-low")),
            };
            builder
                .worker_threads(super::cores().get())
                .event_interval(POLLS_BETWEEN_TIMERS)
                .global_queue_interval(1)
                .enable_all()
                .build()
        });
        runtime.as_ref().map_err(|cause| {
            Error::new(ErrorKind::Exhausted, format!("cannot start threads for queries: {cause}"))
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn give_way(threads: &mut Builder) -> &mut Builder {
    threads
}
