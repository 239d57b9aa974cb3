//! Who leads a cluster's log in a folder, and how a frozen leader is fenced.
//!
//! ```text
//! terms/7.term     locked while its leader lives, and touched while it runs
//! terms/6.ended    renamed so by the next leader, which ends the term
//! terms/7.staged   a file that leader 7 is about to rename into the log
//! ```
//!
//! A leader may stop between any two calls, and go on much later. So none of its calls may do harm:
//!
//! - It looks for its term after each sync, before it marks the group as saved or acknowledges it.
//! - It looks after opening a file too. So it can write only to files that its successor found, and
//!   the successor goes on in a copy: see [`super::takeover`].
//! - It names a file only by renaming one that it staged before a look. The successor deletes those.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fulmar_catalog::stored::{seal, unseal};
use serde::{Deserialize, Serialize};

use super::contender::{Contender, Lease, Renewable, Standing};
use super::files::LogFiles;
use super::{numbered_name, this_process};
use crate::disk::is_full;
use crate::{Result, StoreError};

pub(super) const CURRENT: &str = ".term";
pub(super) const ENDED: &str = ".ended";
pub(super) const STAGED: &str = ".staged";
const MAGIC: &[u8; 4] = b"FTRM";

#[derive(Serialize, Deserialize)]
struct StoredTerm {
    contender: u128,
    holder: String,
    lease: Duration,
}

impl LogFiles {
    fn terms_folder(&self) -> PathBuf {
        self.folder.join("terms")
    }

    pub fn term_path(&self, epoch: u64, suffix: &str) -> PathBuf {
        self.terms_folder().join(numbered_name(epoch, suffix))
    }

    /// The epochs that have such a file, in order.
    pub fn terms(&self, suffix: &str) -> Result<Vec<u64>> {
        let folder = self.terms_folder();
        if folder.exists() { self.numbers(&folder, suffix) } else { Ok(Vec::new()) }
    }

    /// Whether there is such a file, and its maker has not let go of it or died.
    pub fn is_held(&self, path: &Path) -> Result<bool> {
        Ok(self.open_if_there(path, false)?.is_some_and(|file| file.try_lock_shared().is_err()))
    }

    pub fn last_term(&self, reader: &Contender) -> Result<Option<Lease>> {
        loop {
            let Some(epoch) = self.terms(CURRENT)?.pop() else { return Ok(None) };
            let (path, now) = (self.term_path(epoch, CURRENT), reader.clock.now());
            let Some(file) = self.open_if_there(&path, false)? else { continue };
            let touched_at = file.metadata().and_then(|found| found.modified());
            let touched_at = touched_at.map_err(|error| StoreError::io("read", &path, error))?;
            // It is empty for a moment, and for good on a full disk.
            let stored = fs::read(&path).ok().and_then(|bytes| unseal(MAGIC, &bytes).ok());
            let StoredTerm { contender, holder, lease } = stored.unwrap_or(StoredTerm {
                contender: 0,
                holder: "another process".into(),
                lease: reader.duration,
            });
            // A time far ahead comes from a clock that has been put right since.
            let age = now.duration_since(touched_at).unwrap_or_else(|ahead| ahead.duration());
            let standing = match file.try_lock_shared() {
                Ok(()) => Standing::Released,
                Err(_) => lease.checked_sub(age).map_or(Standing::Lapsed, Standing::Running),
            };
            return Ok(Some(Lease { epoch, contender, holder, standing }));
        }
    }
}

/// Its holder may write for as long as this lasts, even once the term has been ended.
#[derive(Debug)]
pub(super) struct Term {
    pub epoch: u64,
    files: Arc<LogFiles>,
    contender: Arc<Contender>,
    path: PathBuf,
    file: File,
    inode: u64,
}

impl Term {
    /// It is not the only one until [`super::takeover::take_over`] has succeeded.
    pub fn begin(files: Arc<LogFiles>, contender: Arc<Contender>, epoch: u64) -> Result<Self> {
        let path = files.term_path(epoch, CURRENT);
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::WouldBlock => taken_over(&files, &contender),
            _ => StoreError::io("create", &path, error),
        };
        let made = files.reserve.write(0, || fs::create_dir_all(files.terms_folder()));
        let file = made.and_then(|()| files.create_new(&path)).map_err(failed)?;
        file.set_modified(contender.clock.now()).map_err(failed)?;
        file.try_lock().map_err(|error| failed(error.into()))?;
        let stored = StoredTerm {
            contender: contender.id,
            holder: this_process(),
            lease: contender.duration,
        };
        match files.disk.write_all_at(&file, &seal(MAGIC, &stored)?, 0) {
            // A full disk must not keep out a leader who could make room.
            Err(error) if !is_full(&error) => return Err(failed(error)),
            _ => file.set_modified(contender.clock.now()).map_err(failed)?,
        }
        let inode = file.metadata().map_err(failed)?.ino();
        Ok(Self { epoch, files, contender, path, file, inode })
    }

    /// It takes one `stat`, and rests on no clock.
    pub fn is_current(&self) -> bool {
        self.path.metadata().is_ok_and(|found| found.ino() == self.inode)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(self.loss()) }
    }

    pub fn loss(&self) -> StoreError {
        taken_over(&self.files, &self.contender)
    }

    /// Fills a new file, and gives it this name unless the term has ended by then.
    pub fn put(&self, path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<File> {
        let staged = self.files.term_path(self.epoch, STAGED);
        let failed = |error| StoreError::io("create", path, error);
        let file = self.files.create_new(&staged).map_err(failed)?;
        let placed = self.check().and_then(|()| fill(&file)).and_then(|()| {
            let rename = || self.files.disk.rename(&staged, path);
            let renamed = self.files.reserve.write(0, rename);
            renamed.map_err(|error| self.check().err().unwrap_or_else(|| failed(error)))
        });
        if placed.is_err() {
            self.files.disk.remove(&staged).ok();
        }
        placed.map(|()| file)
    }
}

fn taken_over(files: &LogFiles, contender: &Contender) -> StoreError {
    let holder = files.last_term(contender).ok().flatten().map(|lease| lease.holder);
    StoreError::Locked { holder: holder.unwrap_or_else(|| "another process".into()) }
}

#[async_trait]
impl Renewable for Term {
    /// It needs no sync and no room.
    async fn renew(&self) -> Result<()> {
        self.check()?;
        let touched = self.file.set_modified(self.contender.clock.now());
        touched.map_err(|error| StoreError::io("touch", &self.path, error))
    }

    /// Only dropping it does, since a write may still be under way.
    async fn release(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Term {
    /// Closing the file is not enough while a child process has a copy of it.
    fn drop(&mut self) {
        self.file.unlock().ok();
    }
}
