//! Keeps the server listening while a query holds one of its threads.
//!
//! A small query runs on its connection's thread, and one call of a function cannot be interrupted.
//! Of Tokio's idle threads one waits on the sockets and timers, and the rest sleep until there is a
//! task for them. When that one takes up a query that overruns, nothing is left to wake them. So a
//! task is spawned then: whichever thread runs it goes on to wait on the sockets. At other times that
//! would take the sockets from a thread that is awake, and so add a wake-up to each of its queries.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use fulmar_database::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

/// Other connections wait at most twice this long. Timing each query instead would slow them all.
const INTERVAL: Duration = Duration::from_millis(10);

/// Its thread ends when this is dropped.
pub(crate) struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    pub fn start() -> Result<Self> {
        let (runtime, (alive, dropped)) = (Handle::current(), mpsc::channel());
        let watch = move || {
            let mut before = Vec::new();
            while dropped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let now = progress(&runtime);
                if now.iter().zip(&before).any(|(now, before)| now.is_some() && now == before) {
                    runtime.spawn(async {});
                }
                before = now;
            }
        };
        match std::thread::Builder::new().name("fulmar-watchdog".to_owned()).spawn(watch) {
            Ok(_) => Ok(Self { _alive: alive }),
            Err(cause) => {
                Err(Error::new(ErrorKind::Exhausted, format!("cannot start a thread: {cause}")))
            }
        }
    }
}

/// For each thread that is awake, figures that change at least every few dozen tasks.
fn progress(runtime: &Handle) -> Vec<Option<(u64, Duration)>> {
    let metrics = runtime.metrics();
    let of_thread = |thread| {
        let turns = metrics.worker_park_unpark_count(thread);
        turns.is_multiple_of(2).then(|| (turns, metrics.worker_total_busy_duration(thread)))
    };
    (0..metrics.num_workers()).map(of_thread).collect()
}
