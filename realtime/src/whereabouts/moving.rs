//! Moving a log to PostgreSQL and back.
//!
//! ```text
//! Beside ─► Leaving ─seal, copy, discard─► InPostgres ─► Returning ─seal, copy, discard─► Beside
//! ```
//!
//! The new log is not opened before the old one is discarded, which ends the reads of those who still
//! have that open. The log's row in PostgreSQL shows whether the copy is whole, so anyone can finish
//! a move that was cut off.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;

use super::copying::copy;
use super::{Site, Stage, Whereabouts};
use crate::durable::DurableFolder;
use crate::log::{LogUrl, Movable, State};
use crate::root::{self, Presence};
use crate::{Result, Store, StoreError, StoreOptions};

impl Store {
    /// Brings a folder's log back from [`StoreOptions::log_url`], and returns whether it was there.
    /// No other handle may be open.
    pub async fn reclaim_log_of_folder(path: &Path, options: StoreOptions) -> Result<bool> {
        let path = path.canonicalize().map_err(|error| StoreError::io("open", path, error))?;
        Site::in_folder(DurableFolder::new(&path, &options)?, options).reclaim_log().await
    }

    /// As [`Self::reclaim_log_of_folder`], but only a leader need be closed. Other handles fail
    /// from then on.
    pub async fn reclaim_log_of_bucket(
        place: &str,
        objects: Arc<dyn ObjectStore>,
        options: StoreOptions,
    ) -> Result<bool> {
        Site::in_bucket(place, objects, options).reclaim_log().await
    }
}

impl Site {
    pub async fn move_log_if_asked(&self) -> Result<()> {
        let Some(url) = &self.options.log_url else { return Ok(()) };
        Box::pin(self.advance(url, &[Stage::InPostgres, Stage::Returning])).await.map(drop)
    }

    async fn reclaim_log(&self) -> Result<bool> {
        let url = self.options.log_url.as_ref().ok_or_else(|| {
            StoreError::Invalid("give the URL of the PostgreSQL that has the log with --log".into())
        })?;
        self.advance(url, &[Stage::Beside]).await
    }

    /// Takes steps up to one of these stages, and returns whether any was needed.
    async fn advance(&self, url: &LogUrl, goals: &[Stage]) -> Result<bool> {
        let (mut now, mut has_moved) = (self.whereabouts().await?, false);
        while !goals.contains(&now.as_ref().map_or(Stage::Beside, |now| now.stage)) {
            let outcome = self.step(url, now.as_ref()).await;
            let next = self.whereabouts().await?;
            // Otherwise another process was quicker, or only a reply was lost.
            if next == now {
                outcome?;
            }
            (now, has_moved) = (next, true);
        }
        Ok(has_moved)
    }

    async fn step(&self, url: &LogUrl, seen: Option<&Whereabouts>) -> Result<()> {
        let _alone = match &self.folder {
            Some(folder) => Some(Presence::alone(&folder.root, &*self.options.clock).await?),
            None => None,
        };
        if self.whereabouts().await?.as_ref() != seen {
            return Ok(());
        }
        let now = seen.cloned().unwrap_or_default();
        let (own, postgres) = (self.own_log(&now), self.postgres_log(url, &now));
        let next = match now.stage {
            Stage::Beside => {
                self.check_can_leave(&*own).await?;
                postgres.create_tables().await?;
                return match seen {
                    Some(now) => self.begin_leaving(url, now).await,
                    None => self.begin_records().await,
                };
            }
            Stage::Leaving => {
                if postgres.state().await? == State::Filling {
                    let copied = self.seal_and_copy(&*own, &postgres).await;
                    // Otherwise another process has finished, and may have discarded the original.
                    if postgres.state().await? == State::Filling {
                        copied?;
                        postgres.open().await?;
                    }
                }
                own.discard().await?;
                now.then(Stage::InPostgres)
            }
            Stage::InPostgres => {
                self.check_can_leave(&postgres).await?;
                Whereabouts { returns: now.returns + 1, ..now.then(Stage::Returning) }
            }
            Stage::Returning => {
                if postgres.state().await? != State::Discarded {
                    let copied = self.seal_and_copy(&postgres, &*own).await;
                    if postgres.state().await? != State::Discarded {
                        copied?;
                    }
                }
                postgres.discard().await?;
                now.then(Stage::Beside)
            }
        };
        next.write(&self.objects).await
    }

    /// The database cannot be opened during a move, so none is begun that would get stuck.
    async fn check_can_leave(&self, log: &dyn Movable) -> Result<()> {
        if log.is_led().await? {
            return Err(StoreError::Unavailable(format!(
                "the log of {} cannot be moved while a process is writing to it; close that, or \
                 wait a few seconds if it has died, and try again",
                self.place
            )));
        }
        copy(self, log, None).await
    }

    async fn begin_records(&self) -> Result<()> {
        root::mark_as_database(&self.objects).await?;
        if let Err(error) = Whereabouts::default().write(&self.objects).await {
            // An earlier attempt may have got this far.
            Whereabouts::read(&self.objects, &self.place).await.map_err(|_| error)?;
        }
        root::mark_log_as_moved(&self.objects).await
    }

    /// The row comes first, so that the move cannot be finished in another server.
    async fn begin_leaving(&self, url: &LogUrl, now: &Whereabouts) -> Result<()> {
        let id = self.options.clock.random_id().as_u128() as i64 & i64::MAX;
        let next = Whereabouts { id, address: url.to_string(), ..now.then(Stage::Leaving) };
        let postgres = self.postgres_log(url, &next);
        postgres.create(&self.place).await?;
        let written = next.write(&self.objects).await;
        let is_outrun = |last: Whereabouts| last.number > now.number && last.id != id;
        if written.is_err() && self.whereabouts().await?.is_some_and(is_outrun) {
            postgres.discard().await?;
        }
        written
    }

    async fn seal_and_copy(&self, from: &dyn Movable, to: &dyn Movable) -> Result<()> {
        from.seal().await?;
        copy(self, from, Some(to)).await
    }
}
