//! What leading by a lease has in common, wherever the lease is kept.
//!
//! Each leader takes the next *epoch*, which fences all before it. Clocks decide only when a silent
//! leader may be replaced, and how long a leader may answer queries without asking. No write's
//! safety rests on them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{has_moved, this_process};
use crate::{Clock, Result, StoreError, StoreOptions};

/// A handle that this process has just dropped may still be releasing its lease. So a refusal waits
/// for this many pauses, each twice as long as the last.
const RELEASE_PAUSES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(40);

/// The lease of the last epoch.
pub(super) struct Lease {
    pub epoch: u64,
    pub contender: u128,
    pub holder: String,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// For so much longer.
    Running(Duration),
    Lapsed,
    Released,
    /// Nobody will lead this log again.
    Sealed,
}

impl Lease {
    pub fn is_running(&self) -> bool {
        matches!(self.standing, Standing::Running(_))
    }
}

/// One handle, as it competes for the lead.
#[derive(Debug)]
pub(super) struct Contender {
    pub id: u128,
    pub duration: Duration,
    pub is_clustered: bool,
    pub clock: Arc<dyn Clock>,
    /// When the last renewal that proved this handle the leader began.
    renewed_at: Mutex<Option<SystemTime>>,
}

impl Contender {
    pub fn new(options: &StoreOptions) -> Arc<Self> {
        Arc::new(Self {
            id: options.clock.random_id().as_u128(),
            duration: if options.is_clustered { options.cluster_lease } else { options.lease },
            is_clustered: options.is_clustered,
            clock: options.clock.clone(),
            renewed_at: Mutex::default(),
        })
    }

    /// Leaves a third of the lease for differences between clocks. This is the wall clock, because
    /// the monotonic one stands still while a machine sleeps.
    pub fn holds_lease(&self) -> bool {
        let age = self.renewed_at.lock().and_then(|at| self.clock.now().duration_since(at).ok());
        age.is_some_and(|age| age < self.duration * 2 / 3)
    }

    pub fn note_renewal(&self, began_at: SystemTime) {
        *self.renewed_at.lock() = Some(began_at);
    }

    pub fn note_loss(&self) {
        *self.renewed_at.lock() = None;
    }

    /// The epoch to try for, unless someone else's lease is running.
    pub async fn next_epoch<F: Future<Output = Result<Option<Lease>>>>(
        &self,
        last: impl Fn() -> F,
    ) -> Result<u64> {
        let (mut pauses, mut is_patient) = (0, self.is_clustered);
        loop {
            let Some(lease) = last().await? else { return Ok(1) };
            let pause = match lease.standing {
                Standing::Sealed => return Err(has_moved()),
                _ if lease.contender == self.id => return Ok(lease.epoch + 1),
                Standing::Running(left) => {
                    let is_neighbour = !self.is_clustered && lease.holder == this_process();
                    if !is_neighbour || pauses == RELEASE_PAUSES {
                        let seconds = left.as_secs() + 1;
                        let holder = format!("{} (if it has died, wait {seconds} s)", lease.holder);
                        return Err(StoreError::Locked { holder });
                    }
                    pauses += 1;
                    FIRST_PAUSE * (1 << (pauses - 1))
                }
                // Whatever held the leader up may have held up everyone, and be over.
                Standing::Lapsed if is_patient => {
                    is_patient = false;
                    self.duration / 8
                }
                Standing::Lapsed | Standing::Released => return Ok(lease.epoch + 1),
            };
            self.clock.sleep(pause).await;
        }
    }

    /// Renews a lease for as long as the result lasts.
    pub fn keep(self: &Arc<Self>, lease: Arc<dyn Renewable>) -> Tenure {
        let (clock, stop) = (self.clock.clone(), CancellationToken::new());
        // That is once a second in a cluster. Google Cloud Storage rewrites no object more often.
        let period = self.duration / if self.is_clustered { 4 } else { 5 };
        let guard = stop.clone().drop_guard();
        let task = tokio::spawn(async move {
            // A renewal is not cut short, or it might land after the release and undo it.
            while stop.run_until_cancelled(clock.sleep(period)).await.is_some() {
                match lease.renew().await {
                    Ok(()) => {}
                    Err(StoreError::Locked { holder }) => {
                        tracing::warn!("{holder} has taken over the database");
                        stop.cancelled().await;
                    }
                    Err(error) => {
                        tracing::warn!(%error, "the lease on the database could not be renewed");
                    }
                }
            }
            lease.release().await
        });
        Tenure { contender: self.clone(), task, stop: guard }
    }
}

#[async_trait]
pub(super) trait Renewable: Send + Sync {
    /// Fails with [`StoreError::Locked`] once it is lost for good.
    async fn renew(&self) -> Result<()>;

    async fn release(&self) -> Result<()>;
}

/// Dropping it releases the lease too, in the background.
#[derive(Debug)]
pub(super) struct Tenure {
    contender: Arc<Contender>,
    task: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl Tenure {
    pub async fn end(self) -> Result<()> {
        // A node whose lease has lapsed is about to run again. Unreleased, it has a head start.
        if self.contender.is_clustered && !self.contender.holds_lease() {
            self.task.abort();
            self.task.await.ok();
            self.contender.note_loss();
            return Ok(());
        }
        drop(self.stop);
        self.task.await.map_err(|error| StoreError::Unavailable(error.to_string()))?
    }
}
