//! One file of a log in a folder.
//!
//! ```text
//! group | group | … | group | End | zeros
//! ```
//!
//! A group is synced before the next is begun, so only the last can be torn. `End` is written once
//! that sync has returned. So a bad group with any whole header after it had been acknowledged, and
//! is damage; one without is a write that never finished.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use fulmar_catalog::Version;

use super::frame::{HEADER_BYTES, Header, Kind, MAGIC};
use super::{Group, LOG_SUFFIX, numbered_name};
use crate::{Result, StoreError};

/// Zeros are laid ahead of small groups, because a sync that need not grow the file is faster.
static ZEROS: [u8; 256 << 10] = [0; _];

/// A file, and a position between two of its groups.
#[derive(Debug)]
pub(super) struct Segment {
    file: File,
    path: PathBuf,
    offset: u64,
    /// The version of the record at `offset`.
    pub next: Version,
}

pub(super) enum Frame {
    Group(Group),
    Continued,
    /// Nothing more has been written.
    End,
    /// A write that is under way or never finished, or damage.
    Broken,
}

impl Segment {
    pub fn path(folder: &Path, first: Version) -> PathBuf {
        folder.join(numbered_name(first.0, LOG_SUFFIX))
    }

    /// `None` if there is no such file.
    pub fn open(folder: &Path, first: Version, writable: bool) -> Result<Option<Self>> {
        let path = Self::path(folder, first);
        match File::options().read(true).write(writable).open(&path) {
            Ok(file) => Ok(Some(Self { file, path, offset: 0, next: first })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::io("open", &path, error)),
        }
    }

    pub fn is_at_start(&self) -> bool {
        self.offset == 0
    }

    /// Passes over the groups before `version`, which are known to be here.
    pub fn seek(&mut self, version: Version) -> Result<()> {
        while self.next < version {
            match self.header(&self.header_bytes()?)? {
                Some(header) if header.kind == Kind::Group => self.pass(&header),
                _ => break,
            }
        }
        if self.next == version { Ok(()) } else { Err(self.damaged()) }
    }

    /// At the end of the log this is one `pread`.
    pub fn read(&mut self) -> Result<Frame> {
        let bytes = self.header_bytes()?;
        let Some(header) = self.header(&bytes)? else {
            return Ok(if bytes == [0; HEADER_BYTES] { Frame::End } else { Frame::Broken });
        };
        match header.kind {
            Kind::End => return Ok(Frame::End),
            Kind::Continued => return Ok(Frame::Continued),
            Kind::Group => {}
        }
        let mut payload = vec![0; header.payload_bytes as usize];
        let read = self.read_at(&mut payload, self.offset + HEADER_BYTES as u64)?;
        if !header.describes(&payload[..read]) {
            return Ok(Frame::Broken);
        }
        self.pass(&header);
        Ok(Frame::Group(Group {
            first: header.first,
            count: header.count,
            payload: payload.into(),
        }))
    }

    /// Whether anything further on shows that the record at this position was once whole.
    pub fn has_later_header(&self) -> Result<bool> {
        let length = self.file.metadata().map_err(|error| self.failed("read", error))?.len();
        let mut rest = vec![0; length.saturating_sub(self.offset) as usize];
        self.read_at(&mut rest, self.offset)?;
        Ok(memchr::memmem::find_iter(&rest, MAGIC).any(|at| {
            let header = Header::decode(&rest[at..], self.offset + at as u64);
            header.is_ok_and(|header| header.is_some_and(|header| header.first > self.next))
        }))
    }

    pub fn damaged(&self) -> StoreError {
        let problem = format!("record {} at byte {} is not whole", self.next, self.offset);
        StoreError::damaged(self.path.display(), problem)
    }

    fn header_bytes(&self) -> Result<[u8; HEADER_BYTES]> {
        let mut bytes = [0; HEADER_BYTES];
        self.read_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }

    fn header(&self, bytes: &[u8]) -> Result<Option<Header>> {
        match Header::decode(bytes, self.offset) {
            Ok(Some(header)) if header.first != self.next => Err(self.damaged()),
            header => header.map_err(|error| StoreError::unreadable(self.path.display(), error)),
        }
    }

    fn pass(&mut self, header: &Header) {
        self.offset += header.frame_bytes();
        self.next.0 += u64::from(header.count);
    }

    /// Fills `buffer` as far as the file goes, and returns how far that is.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failed("read", error)),
            }
        }
        Ok(filled)
    }

    fn failed(&self, action: &str, error: io::Error) -> StoreError {
        StoreError::io(action, &self.path, error)
    }
}

/// Appends to a segment.
#[derive(Debug)]
pub(super) struct Appender {
    pub segment: Segment,
    file_bytes: u64,
}

impl Appender {
    pub fn new(segment: Segment) -> Self {
        Self { file_bytes: 0, segment }
    }

    /// Drops what an earlier leader left half written, and syncs what it left whole.
    pub fn resume(segment: Segment) -> Result<Self> {
        let mut appender = Self::new(segment);
        appender.sync()?;
        appender.finish(Kind::End)?;
        Ok(appender)
    }

    pub fn append(&mut self, group: &Group) -> Result<()> {
        self.check_is_linked()?;
        let header = Header::of(group);
        let start = self.segment.offset;
        let end = start + header.frame_bytes() + HEADER_BYTES as u64;
        if end > self.file_bytes {
            // A full disk shows here, before any of the group is visible.
            let padding = if group.payload.len() < ZEROS.len() / 4 { ZEROS.len() } else { 0 };
            self.write(&ZEROS[..padding], end)?;
            self.file_bytes = end + padding as u64;
        }
        // The header goes last, so that a reader who sees it finds the payload there.
        self.write(&group.payload, start + HEADER_BYTES as u64)?;
        let commit = |this: &mut Self| {
            this.write(&header.encode(start), start)?;
            this.sync()?;
            this.segment.pass(&header);
            this.mark(Kind::End)
        };
        commit(self).map_err(StoreError::in_doubt)
    }

    /// Ends the file with a marker, durably.
    pub fn finish(&mut self, kind: Kind) -> Result<()> {
        self.mark(kind)?;
        self.file_bytes = self.segment.offset + HEADER_BYTES as u64;
        let cut = self.segment.file.set_len(self.file_bytes);
        cut.map_err(|error| self.segment.failed("write", error))?;
        self.sync()
    }

    /// Writes to a deleted file would succeed, and be lost.
    pub fn check_is_linked(&self) -> Result<()> {
        let metadata = self.segment.file.metadata();
        match metadata.map_err(|error| self.segment.failed("write", error))?.nlink() {
            0 => Err(StoreError::unreadable(self.segment.path.display(), "it has been deleted")),
            _ => Ok(()),
        }
    }

    fn mark(&self, kind: Kind) -> Result<()> {
        let Segment { offset, next, .. } = self.segment;
        self.write(&Header::marker(kind, next).encode(offset), offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let written = self.segment.file.write_all_at(bytes, offset);
        written.map_err(|error| self.segment.failed("write", error))
    }

    fn sync(&self) -> Result<()> {
        self.segment.file.sync_data().map_err(|error| self.segment.failed("sync", error))
    }
}
