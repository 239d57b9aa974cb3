//! Sources: Kafka topics that stream into tables.
//!
//! ```text
//! brokers ─gather─► messages ─convert─┬─► rows ─────────┐
//!                       │             └─► dead letters ─┼─► one record in the log
//!                       └───────────────► offsets ──────┘
//! ```
//!
//! The process that leads the database runs them, each on threads of its own.

pub(crate) mod columns;
mod dead_letters;
#[cfg_attr(not(feature = "kafka"), path = "absent.rs")]
mod kafka;
pub(crate) mod listing;
pub(crate) mod statements;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fulmar_catalog::{Incident, SourceId};
use fulmar_realtime::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::database::Shared;

/// How `--allow-path` names a broker.
pub(crate) const BROKER_SCHEME: &str = "kafka://";

/// How soon a source is started if nothing gives word of it, as when a write has taken the lead.
const INTERVAL: Duration = Duration::from_secs(1);

/// Starts sources. Dropping it stops them.
#[derive(Debug)]
pub(crate) struct Sources {
    crew: Arc<Crew>,
    _stop: DropGuard,
}

#[derive(Debug, Default)]
struct Crew {
    /// A source is here for as long as any of its threads holds its status.
    running: Mutex<BTreeMap<SourceId, Weak<Mutex<Status>>>>,
    attention: Notify,
    threads: TaskTracker,
    stop: CancellationToken,
}

/// What only the process that runs a source knows.
#[derive(Clone, Debug, Default)]
struct Status {
    /// Why messages are not being read or written.
    reading_failure: Option<Incident>,
    /// Why the brokers do not say where the partitions end.
    watching_failure: Option<Incident>,
    /// The first offset and the end of each partition, as of a second ago.
    bounds: Option<BTreeMap<i32, (i64, i64)>>,
}

impl Sources {
    /// `database` may be still in the making.
    pub fn start(database: Weak<Shared>, store: &Arc<Store>) -> Self {
        let (crew, clock) = (Arc::new(Crew::default()), store.options().clock.clone());
        let (shared, store) = (crew.clone(), Arc::downgrade(store));
        let supervise = async move {
            loop {
                clock.timeout(INTERVAL, shared.attention.notified()).await;
                if let Some(store) = store.upgrade().filter(|store| store.is_leader()) {
                    shared.start_missing(&database, &store);
                }
            }
        };
        // The guard stops the threads too if the runtime is shut down.
        let (stop, with_runtime) = (crew.stop.clone(), crew.stop.clone().drop_guard());
        crew.threads.spawn(async move {
            stop.run_until_cancelled(supervise).await;
            drop(with_runtime);
        });
        Self { _stop: crew.stop.clone().drop_guard(), crew }
    }

    /// Says that there may be a source to start.
    pub fn attend(&self) {
        self.crew.attention.notify_one();
    }

    /// Looks for sources to start whenever the cluster's leader may have changed.
    pub fn follow(&self, mut changes: watch::Receiver<()>) {
        let crew = self.crew.clone();
        self.crew.threads.spawn(self.crew.stop.clone().run_until_cancelled_owned(async move {
            while changes.changed().await.is_ok() {
                crew.attention.notify_one();
            }
        }));
    }

    /// Stops the sources and waits for them. What they have read but not committed is read again.
    pub async fn close(&self) {
        self.crew.stop.cancel();
        self.crew.threads.close();
        self.crew.threads.wait().await;
    }

    /// `None` unless this process runs the source.
    fn status(&self, source: SourceId) -> Option<Status> {
        let status = self.crew.running.lock().get(&source)?.upgrade()?;
        Some(status.lock().clone())
    }
}

impl Crew {
    fn start_missing(&self, database: &Weak<Shared>, store: &Store) {
        let mut running = self.running.lock();
        running.retain(|_, status| status.strong_count() > 0);
        for source in store.current().catalog.sources() {
            running.entry(source.id).or_insert_with(|| {
                let status = Arc::default();
                kafka::start(database, source, &status, self);
                Arc::downgrade(&status)
            });
        }
    }
}
