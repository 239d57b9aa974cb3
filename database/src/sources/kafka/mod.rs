//! Runs one source: a thread that reads and commits, and one that watches how far behind that is.

mod convert;
mod position;
mod reader;
mod rejects;
mod settings;
mod watcher;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use chrono::Utc;
use fulmar_catalog::{Incident, Source, SourceId};
use fulmar_realtime::StoreError;
use fulmar_realtime::kafka::KafkaError;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Crew, Status};
use crate::database::Shared;
use crate::{Error, ErrorKind, Result};
pub(super) use position::locate;
pub(super) use settings::checked;

/// How often a source that has nothing to do looks at its topic.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// How often a thread that waits looks whether its source has changed.
const GLANCE_INTERVAL: Duration = Duration::from_millis(50);

/// What a source's threads share. It does not keep the database open.
#[derive(Clone)]
struct Post {
    database: Weak<Shared>,
    id: SourceId,
    status: Arc<Mutex<Status>>,
    stop: CancellationToken,
    runtime: Handle,
}

/// The threads end together: when the source or the database goes, or another process leads.
pub(super) fn start(
    database: &Weak<Shared>,
    source: &Source,
    status: &Arc<Mutex<Status>>,
    crew: &Crew,
) {
    let (database, status, stop) = (database.clone(), status.clone(), crew.stop.child_token());
    let post = Post { database, id: source.id, status, stop, runtime: Handle::current() };
    let jobs: [(_, fn(&Post)); 2] = [("fulmar-source", reader::run), ("fulmar-lag", watcher::run)];
    for (name, job) in jobs {
        let (together, token) = (post.stop.clone().drop_guard(), crew.threads.token());
        let post = post.clone();
        let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            job(&post);
            drop((post, together, token));
        });
        if let Err(error) = spawned {
            tracing::error!(%error, source = source.name, "cannot start a source's thread");
        }
    }
}

impl Post {
    fn database(&self) -> Result<Arc<Shared>> {
        let database = self.database.upgrade().filter(|_| !self.stop.is_cancelled());
        Ok(database.ok_or(StoreError::Closed)?)
    }

    /// The source as it is now, unless it is time to stop.
    fn source(&self) -> Option<Arc<Source>> {
        self.database().ok()?.tables.store.current().catalog.source(self.id).cloned()
    }

    /// Waits for work, unless told to stop.
    fn wait_for<T, E: Into<Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        let outcome = self.runtime.block_on(self.stop.run_until_cancelled(work));
        outcome.ok_or(StoreError::Closed)?.map_err(Into::into)
    }

    /// Sleeps for as long as the source passes the test, but for no longer than `time`.
    fn sleep_while(&self, time: Duration, test: impl Fn(&Source) -> bool) {
        let started = Instant::now();
        while started.elapsed() < time && self.source().is_some_and(|source| test(&source)) {
            std::thread::sleep(GLANCE_INTERVAL);
        }
    }
}

/// Shows a failure, and logs it unless one was showing already.
fn note(shown: &mut Option<Incident>, source: &Source, error: &Error) {
    if shown.is_none() {
        tracing::warn!(%error, source = source.name, "a source is failing, and will try again");
    }
    let at = shown.as_ref().map_or_else(|| Utc::now().timestamp_micros(), |first| first.at);
    *shown = Some(Incident { at, message: error.to_string() });
}

fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|it| Err(Error::panicked(it.as_ref())))
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        Self::new(ErrorKind::Unavailable, error.to_string())
    }
}
