//! The root of a database: telling it from other folders, and chores on the objects in it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::ErrorKind::{NotADirectory, NotFound as Missing};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fulmar_catalog::stored::{FORMAT_VERSION, check_version};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{AlreadyExists, NotFound};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

use crate::log::number_in_name;
use crate::{Clock, Result, StoreError};

/// The file that makes a folder a database.
const MARKER: &str = "FULMAR";
const MARKER_TEXT: &str = "Fulmar database, format ";
/// Added to the format once the log has been moved, so that a release which would look for it in the
/// wrong place says to upgrade.
const MOVED_LOG: u16 = 1000;

const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// For handles that are closing, or are about to be refused.
const CLOSING_PAUSES: u32 = 50;
/// For a process that is moving the log.
const MOVING_PAUSES: u32 = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    Missing,
    Plain,
    /// See [`crate::whereabouts`].
    MovedLog,
}

/// Makes sure that `objects` holds a database that this release can read, or nothing yet.
pub(crate) async fn read_marker(objects: &Arc<dyn ObjectStore>, place: &str) -> Result<Marker> {
    let mut marker = objects.get(&MARKER.into()).await;
    if let Err(NotFound { .. }) = marker {
        let listing = objects.list_with_delimiter(None).await?;
        let files = listing.objects.iter().map(|object| &object.location);
        let mut names = files.chain(&listing.common_prefixes).filter_map(Path::filename);
        let Some(name) = names.find(|name| !name.starts_with('.') && *name != "lost+found") else {
            return Ok(Marker::Missing);
        };
        // Another process may have just made a database here.
        marker = objects.get(&MARKER.into()).await;
        if let Err(NotFound { .. }) = marker {
            return Err(StoreError::Invalid(format!(
                "{place} is not a Fulmar database, and holds other things (such as `{name}`); \
                 name a database, or a folder that is new or empty"
            )));
        }
    }
    let marker = marker?.bytes().await?;
    let text = str::from_utf8(&marker).unwrap_or_default();
    let version = text.strip_prefix(MARKER_TEXT).and_then(|number| number.trim().parse().ok());
    let file = format!("{MARKER} in {place}");
    let version: u16 = version.ok_or_else(|| StoreError::damaged(&file, "it names no format"))?;
    let (marker, version) = match version.checked_sub(MOVED_LOG) {
        Some(version) => (Marker::MovedLog, version),
        None => (Marker::Plain, version),
    };
    check_version(version).map_err(|error| StoreError::unreadable(&file, error))?;
    Ok(marker)
}

/// Whether a database has been made at the root of `objects`.
pub async fn is_marked_as_database(objects: &dyn ObjectStore) -> Result<bool> {
    match objects.head(&MARKER.into()).await {
        Err(NotFound { .. }) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

pub(crate) async fn mark_as_database(objects: &Arc<dyn ObjectStore>) -> Result<()> {
    let text = format!("{MARKER_TEXT}{FORMAT_VERSION}\n");
    match objects.put_opts(&MARKER.into(), text.into(), PutMode::Create.into()).await {
        Ok(_) => Ok(()),
        // S3 also answers so when two puts race and neither lands.
        Err(AlreadyExists { .. }) => Ok(objects.head(&MARKER.into()).await.map(drop)?),
        Err(error) => Err(error.into()),
    }
}

/// In a folder, no other handle may be open, since this replaces the file that they have locked.
pub(crate) async fn mark_log_as_moved(objects: &Arc<dyn ObjectStore>) -> Result<()> {
    let text = format!("{MARKER_TEXT}{}\n", MOVED_LOG + FORMAT_VERSION);
    Ok(objects.put(&MARKER.into(), text.into()).await.map(drop)?)
}

/// Tells whether a folder's path still leads to the database that was opened there.
#[derive(Debug)]
pub(crate) struct Anchor {
    folder: PathBuf,
    /// Held open, so that no other file gets its inode.
    _marker: File,
    identity: (u64, u64),
}

impl Anchor {
    pub fn new(folder: &std::path::Path) -> Result<Self> {
        let path = folder.join(MARKER);
        let failed = |error| StoreError::io("open", &path, error);
        let marker = File::open(&path).map_err(failed)?;
        let found = marker.metadata().map_err(failed)?;
        Ok(Self { folder: folder.into(), _marker: marker, identity: (found.dev(), found.ino()) })
    }

    pub fn check(&self) -> Result<()> {
        match self.folder.join(MARKER).metadata() {
            Ok(found) if (found.dev(), found.ino()) == self.identity => Ok(()),
            Err(error) if !matches!(error.kind(), Missing | NotADirectory) => {
                Err(StoreError::io("reach", &self.folder, error))
            }
            _ => Err(StoreError::unreadable(
                self.folder.display(),
                "it has been deleted or moved since it was opened; open the database again",
            )),
        }
    }
}

/// Shows a local database's leader that this handle has it open, by a shared lock on the folder's
/// marker. That needs no right to write, and ends with the process.
#[derive(Debug)]
pub(crate) struct Presence(File);

impl Presence {
    pub async fn announce(folder: &std::path::Path, clock: &dyn Clock) -> Result<Self> {
        for _ in 0..MOVING_PAUSES {
            if let Some(presence) = Self::attempt(folder, File::try_lock_shared)? {
                return Ok(presence);
            }
            clock.sleep(LOCK_PAUSE).await;
        }
        Err(StoreError::Unavailable(format!(
            "another process is moving the log of {}; try again once it has finished",
            folder.display()
        )))
    }

    /// Keeps all other handles out for as long as it lasts, or fails if there are any.
    pub async fn alone(folder: &std::path::Path, clock: &dyn Clock) -> Result<Self> {
        for _ in 0..CLOSING_PAUSES {
            if let Some(presence) = Self::attempt(folder, File::try_lock)? {
                return Ok(presence);
            }
            // This waits for another process that is alone.
            drop(Self::announce(folder, clock).await?);
            clock.sleep(LOCK_PAUSE).await;
        }
        Err(StoreError::Unavailable(format!(
            "the log of {} cannot be moved while another process has the database open; close it \
             everywhere, and try again",
            folder.display()
        )))
    }

    fn attempt(
        folder: &std::path::Path,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Self>> {
        let path = folder.join(MARKER);
        let failed = |error| StoreError::io("lock", &path, error);
        let presence = Self(File::open(&path).map_err(failed)?);
        match lock(&presence.0) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        // Whoever held the lock may have replaced the marker.
        let (own, found) =
            (presence.0.metadata().map_err(failed)?, path.metadata().map_err(failed)?);
        Ok((own.ino() == found.ino()).then_some(presence))
    }

    /// Whether no other handle has the database open. Only the leader may ask.
    pub fn is_alone(&self) -> bool {
        let is_alone = self.0.try_lock().is_ok();
        // Even a failed attempt gives up the shared lock.
        self.0.lock_shared().is_ok() && is_alone
    }
}

/// The objects in `folder` whose names are a number and `suffix`.
pub(crate) async fn list_numbered(
    objects: &Arc<dyn ObjectStore>,
    folder: &str,
    suffix: &str,
) -> Result<BTreeMap<u64, ObjectMeta>> {
    let found: Vec<_> = objects.list(Some(&folder.into())).try_collect().await?;
    let numbered =
        |object: ObjectMeta| Some((number_in_name(object.location.filename()?, suffix)?, object));
    Ok(found.into_iter().filter_map(numbered).collect())
}

/// Deletes objects, of which some may be gone already.
pub(crate) async fn delete_all(
    objects: &Arc<dyn ObjectStore>,
    paths: impl IntoIterator<Item = Path>,
) -> Result<()> {
    let paths: Vec<_> = paths.into_iter().map(Ok).collect();
    let mut outcomes = objects.delete_stream(stream::iter(paths).boxed());
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(_) | Err(NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
