//! Who leads a log in PostgreSQL. The server's clock says when a lease is over.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use tokio::time::timeout;

use super::connections::Parameters;
use super::{Shared, State, tables};
use crate::log::contender::{Lease, Renewable, Standing};
use crate::log::this_process;
use crate::{Result, StoreError};

/// A statement that takes longer than this is held up by something.
const PATIENCE: Duration = Duration::from_secs(1);

impl Shared {
    pub(super) async fn head(&self) -> Result<(State, Lease)> {
        let row = self.reading.query(tables::HEAD, &[&self.id]).await?.pop();
        let row = row.ok_or_else(|| self.missing())?;
        let state = State::named(row.get(0));
        let standing = match (state, row.get::<_, Option<f64>>(4)) {
            (State::Sealed | State::Discarded, _) => Standing::Sealed,
            (_, None) => Standing::Released,
            (_, Some(left)) => {
                Duration::try_from_secs_f64(left).map_or(Standing::Lapsed, Standing::Running)
            }
        };
        let epoch = row.get::<_, i64>(1) as u64;
        let contender = row.get::<_, &str>(2).parse().unwrap_or_default();
        Ok((state, Lease { epoch, contender, holder: row.get(3), standing }))
    }

    /// Takes the next epoch, unless someone else's lease is running, and leaves the log in `state`.
    pub(super) async fn take_epoch(&self, state: State) -> Result<i64> {
        let contender = &self.contender;
        let last = || self.head().map(|head| head.map(|(_, lease)| Some(lease)));
        let epoch = contender.next_epoch(last).await? as i64;
        let (state, id, holder) = (state.name(), contender.id.to_string(), this_process());
        let (began_at, seconds) = (contender.clock.now(), contender.duration.as_secs_f64());
        let parameters: &Parameters = &[&self.id, &epoch, &state, &id, &holder, &seconds];
        let mut taking = pin!(self.writing.query(tables::TAKE_EPOCH, parameters));
        let taken = match timeout(PATIENCE, &mut taking).await {
            Ok(taken) => taken?,
            Err(_) => {
                // A leader that stopped just before a statement's last bytes has the row locked.
                self.reading.query(tables::EVICT, &[&self.id]).await?;
                taking.await?
            }
        };
        if taken.is_empty() {
            // Either a rival was first, or only the reply was lost.
            self.check_epoch(epoch).await?;
        }
        contender.note_renewal(began_at);
        Ok(epoch)
    }

    /// Fails unless this is the last epoch, and is this handle's.
    pub(super) async fn check_epoch(&self, epoch: i64) -> Result<()> {
        let (_, lease) = self.head().await?;
        if (lease.epoch, lease.contender) == (epoch as u64, self.contender.id) {
            return Ok(());
        }
        self.contender.note_loss();
        Err(StoreError::Locked { holder: lease.holder })
    }
}

pub(super) struct HeldEpoch(pub Arc<Shared>, pub i64);

#[async_trait]
impl Renewable for HeldEpoch {
    /// Even after a lapse: it and a takeover change the same row, so only one of them succeeds.
    async fn renew(&self) -> Result<()> {
        let Self(log, epoch) = self;
        let (began_at, duration) = (log.contender.clock.now(), log.contender.duration);
        let seconds = duration.as_secs_f64();
        let parameters: &Parameters = &[&log.id, epoch, &seconds];
        // The next one then has a new connection. One that lands after the release does nothing.
        let renewed =
            timeout(PATIENCE.max(duration / 4), log.writing.query(tables::RENEW, parameters)).await;
        let is_slow = |_| StoreError::Unavailable(format!("{} is slow to answer", log.url));
        if renewed.map_err(is_slow)??.is_empty() {
            return log.check_epoch(*epoch).await;
        }
        log.contender.note_renewal(began_at);
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        let Self(log, epoch) = self;
        log.contender.note_loss();
        log.writing.query(tables::RELEASE, &[&log.id, epoch]).await.map(drop)
    }
}
