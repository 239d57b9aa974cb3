//! The leases by which queries in other processes keep replaced files beyond the grace.
//!
//! Such a process catches up now and then. If its queries still hold files that have been replaced,
//! it lists them in an object of its own. So a query itself never waits for a lease.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use fulmar_catalog::FileId;
use fulmar_catalog::stored::{seal, unseal};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use super::{Chores, SLOW_INTERVALS};
use crate::{Error, ErrorKind, Result};

const FOLDER: &str = "readers";
const SUFFIX: &str = ".lease";
const MAGIC: &[u8; 4] = b"FRDR";
/// A lease outlasts this many renewals that fail, or clocks that differ by as much.
const LIFE_IN_PERIODS: u32 = 10;
const LIFE_MIN: Duration = Duration::from_secs(60);

/// A stored format: when the lease ends, and the files that it keeps.
type Stored = (SystemTime, BTreeSet<FileId>);

impl Chores {
    /// Several times within the grace.
    pub(super) fn pin_period(&self) -> Duration {
        let interval = self.options.interval;
        (self.options.grace / 4).clamp(interval, interval * SLOW_INTERVALS)
    }

    /// Writes, renews or removes this process's lease.
    pub(super) async fn pin(&self) -> Result<()> {
        if self.store.is_leader() {
            return self.unpin().await;
        }
        self.store.latest().await?;
        let files = self.store.retired_in_use();
        if files.is_empty() {
            return self.unpin().await;
        }
        let (clock, mut own) = (self.store.clock(), self.reader_lease.lock().await);
        let name = || Path::from(FOLDER).join(format!("{}{SUFFIX}", clock.random_id()));
        let path = own.get_or_insert_with(name).clone();
        let lease: Stored =
            (clock.now() + LIFE_MIN.max(self.pin_period() * LIFE_IN_PERIODS), files);
        let bytes = seal(MAGIC, &lease).map_err(|error| Error::invalid(error.to_string()))?;
        self.store.objects().put(&path, bytes.into()).await.map_err(unavailable)?;
        Ok(())
    }

    pub(super) async fn unpin(&self) -> Result<()> {
        let mut own = self.reader_lease.lock().await;
        if let Some(path) = own.clone() {
            self.store.delete(vec![path]).await?;
            *own = None;
        }
        Ok(())
    }

    /// The files that other processes have leased. Leases that have ended are deleted.
    pub(super) async fn pinned(&self) -> Result<BTreeSet<FileId>> {
        let objects = self.store.objects();
        let listed = objects.list(Some(&FOLDER.into())).map_ok(|object| object.location);
        let mut paths: Vec<_> = listed.try_collect().await.map_err(unavailable)?;
        paths.retain(|path| {
            let name = path.filename().and_then(|name| name.strip_suffix(SUFFIX));
            name.is_some_and(|name| Uuid::try_parse(name).is_ok())
        });
        paths.sort();
        let (mut pinned, mut ended) = (BTreeSet::new(), Vec::new());
        for path in paths {
            let bytes = match async { objects.get(&path).await?.bytes().await }.await {
                Err(object_store::Error::NotFound { .. }) => continue,
                found => found.map_err(unavailable)?,
            };
            // One that is damaged is written anew by its holder, if there is one.
            match unseal::<Stored>(MAGIC, &bytes) {
                Ok((until, files)) if until > self.store.clock().now() => pinned.extend(files),
                _ => ended.push(path),
            }
        }
        if !ended.is_empty() {
            self.store.delete(ended).await?;
        }
        Ok(pinned)
    }
}

fn unavailable(error: object_store::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot reach the leases of readers: {error}"))
}
