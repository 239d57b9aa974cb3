//! Appending to one file of a log in a folder.
//!
//! A sync that fails is never simply repeated: the system may have marked the bytes as saved, and
//! would report success. The group is taken back. If even that fails, the next leader writes it
//! again before it builds on it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use super::Group;
use super::frame::{HEADER_BYTES, Header, Kind};
use super::segment::Segment;
use crate::disk::is_full;
use crate::{Result, StoreError};

/// Zeros are laid ahead of small groups, because a sync that need not grow the file is faster.
static ZEROS: [u8; 256 << 10] = [0; _];

/// Readers that keep up find this much of the log's end in the page cache. What is older would only
/// push data files out of it.
const CACHED_BYTES: u64 = 16 << 20;

/// It is not used again after a failure.
#[derive(Debug)]
pub(super) struct Appender {
    pub segment: Segment,
    file_bytes: u64,
}

impl Appender {
    pub fn new(segment: Segment) -> Self {
        Self { file_bytes: 0, segment }
    }

    /// Saves the segment's last group, if it is whole and nothing shows that its sync succeeded.
    pub fn settle(mut segment: Segment) -> Result<()> {
        let Some(group) = segment.last_group_if_unmarked()? else { return Ok(()) };
        let mut appender = Self::new(segment);
        let (header, start) = (Header::of(&group), appender.segment.offset);
        appender.write(&[&header.encode(start)[..], &group.payload].concat(), start)?;
        appender.sync()?;
        appender.segment.pass(&header);
        appender.mark(Kind::End)
    }

    /// Drops what an earlier leader left half written.
    pub fn resume(segment: Segment) -> Result<Self> {
        let mut appender = Self::new(segment);
        appender.finish(Kind::End)?;
        // Tells readers that a group with no marker after it is still being synced.
        appender.segment.file.lock().map_err(|error| appender.segment.failed("lock", error))?;
        Ok(appender)
    }

    pub fn append(&mut self, group: &Group) -> Result<()> {
        self.check_is_linked()?;
        let (header, start) = (Header::of(group), self.segment.offset);
        // A full disk shows in these two, before any of the group is visible.
        self.make_room(start + header.frame_bytes(), group.payload.len())?;
        self.write(&group.payload, start + HEADER_BYTES as u64)?;
        // The header goes last, so that a reader who sees it finds the payload there.
        if let Err(error) = self.write(&header.encode(start), start).and_then(|()| self.sync()) {
            self.mark(Kind::End).ok();
            return Err(error.in_doubt());
        }
        self.segment.files.check_term().map_err(StoreError::in_doubt)?;
        self.segment.pass(&header);
        self.mark(Kind::End).map_err(StoreError::in_doubt)?;
        let stretch = self.segment.offset / CACHED_BYTES;
        if stretch > start / CACHED_BYTES {
            uncache(&self.segment.file, (stretch - 1) * CACHED_BYTES);
        }
        Ok(())
    }

    /// Writes the whole of an empty segment that nobody reads yet, and makes the next.
    pub fn fill(segment: Segment, groups: &[Group]) -> Result<()> {
        let (mut appender, mut frames) = (Self::new(segment), Vec::new());
        for group in groups {
            let header = Header::of(group);
            frames.extend_from_slice(&header.encode(appender.segment.offset));
            frames.extend_from_slice(&group.payload);
            appender.segment.pass(&header);
        }
        appender.write(&frames, 0)?;
        appender.finish(Kind::Continued)?;
        appender.segment.files.create(appender.segment.next).map(drop)
    }

    /// Turns the marker at the segment's position into a cluster's.
    pub fn warn_readers(segment: Segment) -> Result<()> {
        Self::new(segment).mark(Kind::End)
    }

    /// Ends the file with a marker, durably.
    pub fn finish(&mut self, kind: Kind) -> Result<()> {
        self.mark(kind)?;
        self.file_bytes = self.segment.offset + HEADER_BYTES as u64;
        let cut = self.segment.files.disk.set_len(&self.segment.file, self.file_bytes);
        cut.map_err(|error| self.segment.failed("write", error))?;
        self.sync()
    }

    /// Writes to a deleted file would succeed, and be lost.
    pub fn check_is_linked(&self) -> Result<()> {
        self.segment.files.check_term()?;
        let metadata = self.segment.file.metadata();
        match metadata.map_err(|error| self.segment.failed("write", error))?.nlink() {
            0 => Err(StoreError::unreadable(self.segment.path().display(), "it has been deleted")),
            _ => Ok(()),
        }
    }

    /// Grows the file to hold at least a marker at `end`.
    fn make_room(&mut self, end: u64, payload_bytes: usize) -> Result<()> {
        if end + HEADER_BYTES as u64 <= self.file_bytes {
            return Ok(());
        }
        let Segment { files, file, .. } = &self.segment;
        if payload_bytes < ZEROS.len() / 4 && !files.reserve.is_spent() {
            match files.disk.write_all_at(file, &ZEROS, end) {
                Ok(()) => {
                    self.file_bytes = end + ZEROS.len() as u64;
                    return Ok(());
                }
                Err(error) if is_full(&error) => {}
                Err(error) => return Err(self.segment.failed("write", error)),
            }
        }
        self.file_bytes = end + HEADER_BYTES as u64;
        self.write(&ZEROS[..HEADER_BYTES], end)
    }

    fn mark(&self, kind: Kind) -> Result<()> {
        let Segment { offset, next, .. } = self.segment;
        let marker = Header::marker(kind, next, self.segment.files.term.is_some());
        self.write(&marker.encode(offset), offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let Segment { files, file, .. } = &self.segment;
        let write = || files.disk.write_all_at(file, bytes, offset);
        files.reserve.write(bytes.len(), write).map_err(|error| self.segment.failed("write", error))
    }

    fn sync(&self) -> Result<()> {
        self.segment.sync().map_err(|error| self.segment.failed("sync", error))
    }
}

/// Lets the system drop the file's first bytes from its cache. It is only advice, so it may fail.
#[cfg(target_os = "linux")]
fn uncache(file: &File, bytes: u64) {
    if let Some(bytes) = std::num::NonZero::new(bytes) {
        rustix::fs::fadvise(file, 0, Some(bytes), rustix::fs::Advice::DontNeed).ok();
    }
}

#[cfg(not(target_os = "linux"))]
fn uncache(_: &File, _: u64) {}

impl Drop for Appender {
    /// Closing the file is not enough while a child process has a copy of it.
    fn drop(&mut self) {
        self.segment.file.unlock().ok();
    }
}
