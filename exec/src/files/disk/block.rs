//! Each block is a file, which holds the bytes and a CRC-32 of those and of the file's name:
//!
//! ```text
//! <file's id>-<hash of its name and stamp>-<block's number>-<serial>.block
//! ```
//!
//! So the folder is its own index, and nothing is synced: a block that a crash has torn fails its
//! checksum, and is fetched again.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use fulmar_catalog::FileId;
use itertools::Itertools;

pub(super) struct Folder {
    pub path: PathBuf,
    /// Keeps a block's new file apart from an old one that is about to be deleted.
    pub next_serial: AtomicU64,
    pub is_closed: AtomicBool,
    pub has_warned: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct BlockKey {
    pub file: FileId,
    pub contents: u64,
    pub number: u64,
}

/// Dropping it deletes its file, unless the cache is closing.
pub(super) struct Block {
    pub folder: Arc<Folder>,
    pub key: BlockKey,
    pub serial: u64,
    pub stored_bytes: u64,
}

impl Block {
    pub fn read(&self) -> Option<Bytes> {
        let stored = Bytes::from(fs::read(self.path()).ok()?);
        let (bytes, sum) = stored.split_last_chunk()?;
        (self.checksum(bytes) == *sum).then(|| stored.slice(..bytes.len()))
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path())?;
        file.write_all(bytes)?;
        file.write_all(&self.checksum(bytes))
    }

    fn checksum(&self, bytes: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.name().as_bytes());
        hasher.update(bytes);
        hasher.finalize().to_le_bytes()
    }

    fn name(&self) -> String {
        let BlockKey { file, contents, number } = self.key;
        format!("{:x}-{contents:x}-{number:x}-{:x}.block", file.0, self.serial)
    }

    fn path(&self) -> PathBuf {
        self.folder.path.join(self.name())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.folder.is_closed.load(Relaxed) {
            // One that stays is found again at the next start.
            let _ = fs::remove_file(self.path());
        }
    }
}

pub(super) fn parse_name(name: &str) -> Option<(BlockKey, u64)> {
    let (file, contents, number, serial) =
        name.strip_suffix(".block")?.split('-').collect_tuple()?;
    let file = FileId(u128::from_str_radix(file, 16).ok()?);
    let [contents, number, serial] =
        [contents, number, serial].map(|digits| u64::from_str_radix(digits, 16).ok());
    Some((BlockKey { file, contents: contents?, number: number? }, serial?))
}
