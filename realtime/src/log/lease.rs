//! Who leads a log in a bucket.
//!
//! Each leader creates `leases/<epoch>`, one above the last, and keeps rewriting it with a later
//! expiry. The highest epoch leads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use async_trait::async_trait;
use fulmar_catalog::stored::{seal, unseal};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use super::contender::{Contender, Lease, Renewable, Standing};
use super::{numbered_name, this_process};
use crate::record::StoredTime;
use crate::root::{delete_all, list_numbered};
use crate::{Result, StoreError, StoreOptions};

const LEASE_FOLDER: &str = "leases";
const SUFFIX: &str = ".lease";
const MAGIC: &[u8; 4] = b"FLEA";

#[derive(Serialize, Deserialize)]
struct StoredLease {
    contender: u128,
    holder: String,
    expires_at: StoredTime,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_sealed: bool,
}

/// One handle's dealings with the leases of a database.
#[derive(Debug)]
pub(super) struct Leases {
    objects: Arc<dyn ObjectStore>,
    pub contender: Arc<Contender>,
}

impl Leases {
    pub fn new(objects: Arc<dyn ObjectStore>, options: &StoreOptions) -> Self {
        Self { objects, contender: Contender::new(options) }
    }

    pub async fn last(&self) -> Result<Option<Lease>> {
        loop {
            let Some(epoch) = self.epochs().await?.pop() else { return Ok(None) };
            // The time comes first: after a slow reply, a lease that has been renewed looks over.
            let now = self.contender.clock.now();
            let StoredLease { contender, holder, expires_at, is_sealed } =
                match self.read(epoch).await {
                    // A new leader deletes the leases before its own.
                    Err(_) if self.epochs().await?.pop() > Some(epoch) => continue,
                    found => found?,
                };
            let expires_at = SystemTime::from(expires_at);
            let standing = match expires_at.duration_since(now) {
                _ if is_sealed => Standing::Sealed,
                Ok(left) => Standing::Running(left),
                Err(_) if expires_at == SystemTime::UNIX_EPOCH => Standing::Released,
                Err(_) => Standing::Lapsed,
            };
            return Ok(Some(Lease { epoch, contender, holder, standing }));
        }
    }

    /// Takes the next epoch, unless someone else's lease is running.
    pub async fn acquire(self: &Arc<Self>) -> Result<HeldLease> {
        let epoch = self.contender.next_epoch(|| self.last()).await?;
        self.contender.note_renewal(self.begin(epoch, false).await?);
        Ok(HeldLease { leases: self.clone(), epoch: epoch.into() })
    }

    /// Takes the next epoch for ever, unless that has been done.
    pub async fn seal(&self) -> Result<()> {
        let sealing =
            async { self.begin(self.contender.next_epoch(|| self.last()).await?, true).await };
        let Err(error) = sealing.await else { return Ok(()) };
        self.last().await?.filter(|lease| lease.standing == Standing::Sealed).map(drop).ok_or(error)
    }

    /// Creates an epoch's lease, and returns the time from which it runs.
    async fn begin(&self, epoch: u64, is_sealed: bool) -> Result<SystemTime> {
        let Contender { id, duration, clock, .. } = &*self.contender;
        let mut began_at = clock.now();
        let lease = StoredLease { is_sealed, ..self.own(began_at + *duration) };
        if let Err(error) = self.write(epoch, lease, PutMode::Create).await {
            // Either a rival was first, or only the reply was lost, perhaps to an earlier attempt.
            let lease = self.read(epoch).await.map_err(|_| error)?;
            if lease.contender != *id {
                return Err(StoreError::Locked { holder: lease.holder });
            }
            began_at = SystemTime::from(lease.expires_at) - *duration;
        }
        // The name may have been free only because later leaders had tidied it away.
        let mut epochs = self.epochs().await?;
        match epochs.pop() {
            Some(last) if last == epoch => {}
            last => return Err(self.loss(epoch, last).await),
        }
        if let Err(error) = delete_all(&self.objects, epochs.into_iter().map(path)).await {
            tracing::warn!(%error, "old leases could not be deleted");
        }
        Ok(began_at)
    }

    /// Why `epoch` is over, given that another is the last.
    async fn loss(&self, epoch: u64, last: Option<u64>) -> StoreError {
        let Some(last) = last else {
            return StoreError::unreadable(path(epoch), "it has been deleted");
        };
        self.contender.note_loss();
        match self.read(last).await {
            Ok(lease) => StoreError::Locked { holder: lease.holder },
            Err(error) => error,
        }
    }

    async fn epochs(&self) -> Result<Vec<u64>> {
        let leases = list_numbered(&self.objects, LEASE_FOLDER, SUFFIX).await?;
        Ok(leases.into_keys().collect())
    }

    async fn read(&self, epoch: u64) -> Result<StoredLease> {
        let bytes = self.objects.get(&path(epoch)).await?.bytes().await?;
        unseal(MAGIC, &bytes).map_err(|error| StoreError::unreadable(path(epoch), error))
    }

    fn own(&self, expires_at: SystemTime) -> StoredLease {
        StoredLease {
            contender: self.contender.id,
            holder: this_process(),
            expires_at: expires_at.into(),
            is_sealed: false,
        }
    }

    async fn write(&self, epoch: u64, lease: StoredLease, mode: PutMode) -> Result<()> {
        self.objects.put_opts(&path(epoch), seal(MAGIC, &lease)?.into(), mode.into()).await?;
        Ok(())
    }
}

/// One leader's unbroken run of epochs.
#[derive(Debug)]
pub(super) struct HeldLease {
    leases: Arc<Leases>,
    epoch: AtomicU64,
}

impl HeldLease {
    /// Fails if another leader's epoch has begun.
    pub async fn check(&self) -> Result<()> {
        let (leases, before) = (&self.leases, self.epoch.load(SeqCst));
        let last = leases.epochs().await?.pop();
        let after = self.epoch.load(SeqCst);
        let is_own = match last {
            // A renewal may be beginning it.
            Some(last) if last == after + 1 => {
                leases.read(last).await?.contender == leases.contender.id
            }
            last => last.is_some_and(|last| (before..=after).contains(&last)),
        };
        if is_own { Ok(()) } else { Err(leases.loss(after, last).await) }
    }

    /// After a lapse, a rival may have seen the old expiry and be about to take over. So an epoch's
    /// lease that has lapsed stays lapsed.
    async fn prolong(&self) -> Result<()> {
        let (leases, contender) = (&self.leases, &self.leases.contender);
        let (epoch, now) = (self.epoch.load(SeqCst), contender.clock.now());
        if !contender.holds_lease() {
            return Ok(());
        }
        leases.write(epoch, leases.own(now + contender.duration), PutMode::Overwrite).await?;
        match leases.epochs().await?.pop() {
            Some(last) if last == epoch => {}
            last => return Err(leases.loss(epoch, last).await),
        }
        if contender.holds_lease() {
            contender.note_renewal(now);
        }
        Ok(())
    }
}

#[async_trait]
impl Renewable for HeldLease {
    async fn renew(&self) -> Result<()> {
        let contender = &self.leases.contender;
        if !contender.is_clustered {
            return self.prolong().await;
        }
        let prolonged = contender.clock.timeout(contender.duration / 4, self.prolong()).await;
        if matches!(prolonged, Some(Ok(()))) && contender.holds_lease() {
            return Ok(());
        }
        // A short lease cannot wait for a slow put, or end at every stall. Getting the very next
        // epoch proves that nobody has led meanwhile, and makes it harmless if that put lands late.
        let next = self.epoch.load(SeqCst) + 1;
        let began_at = self.leases.begin(next, false).await?;
        self.epoch.store(next, SeqCst);
        contender.note_renewal(began_at);
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        let (leases, epoch) = (&self.leases, self.epoch.load(SeqCst));
        leases.contender.note_loss();
        leases.write(epoch, leases.own(SystemTime::UNIX_EPOCH), PutMode::Overwrite).await
    }
}

fn path(epoch: u64) -> Path {
    Path::from(LEASE_FOLDER).join(numbered_name(epoch, SUFFIX))
}
