//! Who leads a log in a bucket.
//!
//! Each leader creates `leases/<epoch>`, one above the last, and keeps rewriting it with a later
//! expiry. The highest epoch leads. Clocks decide only when a silent leader may be replaced, and how
//! long a leader may answer queries without asking; no write's safety rests on them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fulmar_catalog::stored::{seal, unseal};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{numbered_name, this_process};
use crate::record::StoredTime;
use crate::root::{delete_all, list_numbered};
use crate::{Clock, Result, StoreError, StoreOptions};

const LEASE_FOLDER: &str = "leases";
const SUFFIX: &str = ".lease";
const MAGIC: &[u8; 4] = b"FLEA";

/// A handle that this process has just dropped may still be releasing its lease. So a refusal waits
/// for this many pauses, each twice as long as the last.
const RELEASE_PAUSES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(40);

#[derive(Serialize, Deserialize)]
struct StoredLease {
    candidate: u128,
    holder: String,
    expires_at: StoredTime,
}

/// One handle's dealings with the leases of a database.
#[derive(Debug)]
pub(super) struct Candidate {
    objects: Arc<dyn ObjectStore>,
    id: u128,
    pub duration: Duration,
    pub clock: Arc<dyn Clock>,
    /// When the last renewal that proved this handle the leader began.
    renewed_at: Mutex<Option<SystemTime>>,
}

impl Candidate {
    pub fn new(objects: Arc<dyn ObjectStore>, options: &StoreOptions) -> Self {
        let (id, clock) = (options.clock.random_id().as_u128(), options.clock.clone());
        Self { objects, id, duration: options.lease, clock, renewed_at: Mutex::default() }
    }

    /// Leaves a third of the lease for differences between clocks. This is the wall clock, because
    /// the monotonic one stands still while a machine sleeps.
    pub fn holds_lease(&self) -> bool {
        let age = self.renewed_at.lock().and_then(|at| self.clock.now().duration_since(at).ok());
        age.is_some_and(|age| age < self.duration * 2 / 3)
    }

    pub async fn is_any_lease_running(&self) -> Result<bool> {
        let Some(last) = self.epochs().await?.pop() else { return Ok(false) };
        match self.read(last).await {
            Ok(lease) => Ok(SystemTime::from(lease.expires_at) > self.clock.now()),
            // A new leader deletes the leases before its own.
            Err(_) if self.epochs().await?.pop() > Some(last) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Takes the next epoch, unless someone else's lease is running.
    pub async fn acquire(&self) -> Result<u64> {
        let earlier = self.epochs_once_free().await?;
        let (epoch, now) = (earlier.last().map_or(1, |last| last + 1), self.clock.now());
        if let Err(error) = self.write(epoch, now + self.duration, PutMode::Create).await {
            // Either a rival was first, or only the reply was lost.
            let lease = self.read(epoch).await.map_err(|_| error)?;
            if lease.candidate != self.id {
                return Err(StoreError::Locked { holder: lease.holder });
            }
        }
        // The name may have been free only because later leaders had tidied it away.
        self.check(epoch).await?;
        *self.renewed_at.lock() = Some(now);
        if let Err(error) = delete_all(&self.objects, earlier.into_iter().map(path)).await {
            tracing::warn!(%error, "old leases could not be deleted");
        }
        Ok(epoch)
    }

    /// The epochs so far, unless the last is someone else's and is running.
    async fn epochs_once_free(&self) -> Result<Vec<u64>> {
        let mut pauses = 0;
        loop {
            let epochs = self.epochs().await?;
            let Some(&last) = epochs.last() else { return Ok(epochs) };
            // The time comes first: after a slow reply, a lease that has been renewed looks over.
            let now = self.clock.now();
            let lease = self.read(last).await?;
            let left = SystemTime::from(lease.expires_at).duration_since(now);
            let (true, Ok(left)) = (lease.candidate != self.id, left) else { return Ok(epochs) };
            if lease.holder != this_process() || pauses == RELEASE_PAUSES {
                let seconds = left.as_secs() + 1;
                let holder = format!("{} (if it has died, wait {seconds} s)", lease.holder);
                return Err(StoreError::Locked { holder });
            }
            self.clock.sleep(FIRST_PAUSE * (1 << pauses)).await;
            pauses += 1;
        }
    }

    /// Fails if a later epoch has begun.
    pub async fn check(&self, epoch: u64) -> Result<()> {
        match self.epochs().await?.last() {
            Some(&last) if last == epoch => Ok(()),
            Some(&last) => {
                *self.renewed_at.lock() = None;
                Err(StoreError::Locked { holder: self.read(last).await?.holder })
            }
            None => Err(StoreError::unreadable(path(epoch), "it has been deleted")),
        }
    }

    /// After a lapse, a rival may have seen the old expiry and be about to take over. So a lapsed
    /// lease stays lapsed, and its holder competes for the next epoch like anyone else.
    pub async fn renew(&self, epoch: u64) -> Result<()> {
        let now = self.clock.now();
        self.write(epoch, now + self.duration, PutMode::Overwrite).await?;
        self.check(epoch).await?;
        if self.holds_lease() {
            *self.renewed_at.lock() = Some(now);
        }
        Ok(())
    }

    pub async fn release(&self, epoch: u64) -> Result<()> {
        *self.renewed_at.lock() = None;
        self.write(epoch, SystemTime::UNIX_EPOCH, PutMode::Overwrite).await
    }

    async fn epochs(&self) -> Result<Vec<u64>> {
        let leases = list_numbered(&self.objects, LEASE_FOLDER, SUFFIX).await?;
        Ok(leases.into_keys().collect())
    }

    async fn read(&self, epoch: u64) -> Result<StoredLease> {
        let bytes = self.objects.get(&path(epoch)).await?.bytes().await?;
        unseal(MAGIC, &bytes).map_err(|error| StoreError::unreadable(path(epoch), error))
    }

    async fn write(&self, epoch: u64, expires_at: SystemTime, mode: PutMode) -> Result<()> {
        let lease = StoredLease {
            candidate: self.id,
            holder: this_process(),
            expires_at: expires_at.into(),
        };
        self.objects.put_opts(&path(epoch), seal(MAGIC, &lease)?.into(), mode.into()).await?;
        Ok(())
    }
}

fn path(epoch: u64) -> Path {
    Path::from(LEASE_FOLDER).join(numbered_name(epoch, SUFFIX))
}
