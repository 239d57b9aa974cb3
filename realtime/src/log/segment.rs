//! One file of a log in a folder.
//!
//! ```text
//! group | group | … | group | End | zeros
//! ```
//!
//! A group is synced before the next is begun, so only the last can be torn. `End` is written once
//! that sync has returned. So a bad group with any whole header after it had been acknowledged, and
//! is damage; one without is a write that never finished. Readers take a whole group with
//! nothing after it only if its writer has gone, so they see no row that a power cut could take back.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::Version;

use super::files::LogFiles;
use super::frame::{HEADER_BYTES, Header, Kind, MAGIC};
use super::{Group, takeover};
use crate::{Result, StoreError};

/// A file, and a position between two of its groups.
#[derive(Debug)]
pub(super) struct Segment {
    pub files: Arc<LogFiles>,
    pub file: File,
    first: Version,
    pub offset: u64,
    /// The version of the record at `offset`.
    pub next: Version,
}

pub(super) enum Frame {
    Group(Group),
    Continued,
    /// Nothing more has been written, here or in a copy of the file.
    SureEnd,
    /// Nothing more has been written here.
    End,
    /// A write that is under way or never finished, or damage.
    Broken,
}

impl Segment {
    pub fn new(files: Arc<LogFiles>, file: File, first: Version) -> Self {
        Self { files, file, first, offset: 0, next: first }
    }

    pub fn path(&self) -> PathBuf {
        self.files.path(self.first)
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
            Kind::End if header.is_sure_end() => return Ok(Frame::SureEnd),
            Kind::End => return Ok(Frame::End),
            Kind::Continued => return Ok(Frame::Continued),
            Kind::Group => {}
        }
        let Some((group, is_marked)) = self.group(&header)? else { return Ok(Frame::Broken) };
        if !is_marked && !self.is_saved_by_now(&header, &bytes)? {
            return Ok(Frame::End);
        }
        self.pass(&header);
        Ok(Frame::Group(group))
    }

    /// Passes over the groups, and returns whether [`Frame::SureEnd`] follows them.
    pub fn seek_sure_end(&mut self) -> Result<bool> {
        loop {
            match self.header(&self.header_bytes()?)? {
                Some(header) if header.kind == Kind::Group => self.pass(&header),
                found => return Ok(found.is_some_and(|header| header.is_sure_end())),
            }
        }
    }

    /// Whether the file's name now leads to another, or to none.
    pub fn is_replaced(&self) -> Result<bool> {
        let own = self.file.metadata().map_err(|error| self.failed("read", error))?;
        match self.path().metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
            found => Ok(found.map_err(|error| self.failed("read", error))?.ino() != own.ino()),
        }
    }

    /// Goes to the start of the last group, and returns it if it is whole and nothing follows it.
    pub fn last_group_if_unmarked(&mut self) -> Result<Option<Group>> {
        let mut last = None;
        while let Some(header) = self.header(&self.header_bytes()?)?
            && header.kind == Kind::Group
        {
            last = Some((self.offset, header));
            self.pass(&header);
        }
        let Some((offset, header)) = last else { return Ok(None) };
        (self.offset, self.next) = (offset, header.first);
        Ok(self.group(&header)?.and_then(|(group, is_marked)| (!is_marked).then_some(group)))
    }

    /// The group here if it is whole, and whether anything has been written after it.
    fn group(&self, header: &Header) -> Result<Option<(Group, bool)>> {
        let length = header.payload_bytes as usize;
        let mut bytes = vec![0; length + HEADER_BYTES];
        let read = self.read_at(&mut bytes, self.offset + HEADER_BYTES as u64)?;
        if !header.describes(&bytes[..read.min(length)]) {
            return Ok(None);
        }
        // Not decoded, since the next group's header may be overwriting the marker just now.
        let is_marked = bytes[length..] != [0; HEADER_BYTES];
        let payload = Bytes::from(bytes).slice(..length);
        Ok(Some((Group { first: header.first, count: header.count, payload }, is_marked)))
    }

    /// Whether a group that had no marker is here to stay. If not, it was not acknowledged.
    fn is_saved_by_now(&self, header: &Header, encoded: &[u8]) -> Result<bool> {
        let is_being_written = self.file.try_lock_shared().is_err();
        if is_being_written {
            // It may be an old group, which a new leader has marked since.
            return Ok(self.group(header)?.is_some_and(|(_, is_marked)| is_marked));
        }
        self.file.unlock().map_err(|error| self.failed("unlock", error))?;
        // A leader that had been replaced may have written it too late for the successor's copy.
        if takeover::is_under_way(&self.files)? || self.is_replaced()? {
            return Ok(false);
        }
        // Its writer may have died before the sync. Read-only media refuse one, and need none.
        self.sync().ok();
        // Or it may have taken the group back before it left.
        Ok(self.header_bytes()? == encoded)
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
        StoreError::damaged(self.path().display(), problem)
    }

    fn header_bytes(&self) -> Result<[u8; HEADER_BYTES]> {
        let mut bytes = [0; HEADER_BYTES];
        self.read_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }

    fn header(&self, bytes: &[u8]) -> Result<Option<Header>> {
        match Header::decode(bytes, self.offset) {
            Ok(Some(header)) if header.first != self.next => Err(self.damaged()),
            header => header.map_err(|error| StoreError::unreadable(self.path().display(), error)),
        }
    }

    pub fn pass(&mut self, header: &Header) {
        self.offset += header.frame_bytes();
        self.next.0 += u64::from(header.count);
    }

    /// Fills `buffer` as far as the file goes, and returns how far that is.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.files.disk.read_at(&self.file, &mut buffer[filled..], offset + filled as u64)
            {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failed("read", error)),
            }
        }
        Ok(filled)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files.disk.sync_data(&self.file)
    }

    pub fn failed(&self, action: &str, error: io::Error) -> StoreError {
        StoreError::io(action, &self.path(), error)
    }
}
