//! Keeps the server listening while a query holds one of its threads.
//!
//! A small query runs on its connection's thread, and one call of a function cannot be interrupted.
//! Of Tokio's idle threads one waits on the sockets and timers, and the rest sleep until there is a
//! task for them. When that one takes up a query that overruns, nothing is left to wake them. So a
//! task is spawned now and then: whichever thread runs it goes on to wait on the sockets.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use fulmar_database::{Error, ErrorKind, Result};
use tokio::runtime::Handle;

/// The longest that other connections wait. Timing each query instead would slow them all.
const INTERVAL: Duration = Duration::from_millis(20);

/// Its thread ends when this is dropped.
pub(crate) struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    pub fn start() -> Result<Self> {
        let (runtime, (alive, dropped)) = (Handle::current(), mpsc::channel());
        let watch = move || {
            while dropped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                runtime.spawn(async {});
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
