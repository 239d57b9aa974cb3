//! Room that is set aside on a local disk, so that data can still be removed when it is full.
//!
//! Dropping a table has to be logged before its files can go. So the leader keeps a file of zeros,
//! and deletes it when a small write finds no room. From then on new rows and large files are
//! refused, until there is room to set it aside again.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::disk::{Disk, is_full};
use crate::log::LOG_FOLDER;
use crate::{Result, StoreError};

const RESERVE_BYTES: u64 = 1 << 20;
/// Larger writes may not use the reserve.
pub(crate) const SMALL_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    is_spent: AtomicBool,
    /// Held while the file is made or deleted.
    turn: Mutex<()>,
}

impl Reserve {
    pub fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.into(), is_spent: AtomicBool::new(false), turn: Mutex::new(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent.load(SeqCst)
    }

    /// Fails while the disk is full.
    pub fn check(&self) -> Result<()> {
        if self.is_spent() && !self.set_aside() {
            return Err(StoreError::disk_full(&self.root));
        }
        Ok(())
    }

    /// Makes the file if it is missing, and returns whether the disk had room.
    pub fn set_aside(&self) -> bool {
        let _turn = self.turn.lock();
        let outcome = self.make_file();
        let has_room = !outcome.as_ref().is_err_and(is_full);
        if outcome.is_err() {
            self.disk.remove(&self.path()).ok();
        }
        self.is_spent.store(!has_room, SeqCst);
        has_room
    }

    pub fn spend(&self) {
        let _turn = self.turn.lock();
        self.is_spent.store(true, SeqCst);
        // It may be gone already.
        self.disk.remove(&self.path()).ok();
    }

    /// Does a write of this size, and again with the reserve if it is small and finds no room.
    pub fn write<T>(&self, bytes: usize, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match write() {
            Err(error) if is_full(&error) && bytes <= SMALL_BYTES => {
                self.spend();
                write()
            }
            outcome => outcome,
        }
    }

    fn make_file(&self) -> io::Result<()> {
        if self.path().metadata().is_ok_and(|found| found.len() == RESERVE_BYTES) {
            return Ok(());
        }
        // Merely trying would take the room that a removal is about to need.
        if self.disk.free_bytes(&self.root)? < RESERVE_BYTES + SMALL_BYTES as u64 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = self
            .disk
            .open(&self.path(), File::options().write(true).create(true).truncate(true))?;
        self.disk.write_all_at(&file, &vec![0; RESERVE_BYTES as usize], 0)
    }

    fn path(&self) -> PathBuf {
        self.root.join(LOG_FOLDER).join("reserve")
    }
}
