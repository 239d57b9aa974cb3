//! Reading a log in a folder.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use async_trait::async_trait;
use fulmar_catalog::Version;

use super::files::LogFiles;
use super::segment::{Frame, Segment};
use super::{Group, LogReader, READ_BYTES, Read};
use crate::Result;

#[derive(Debug)]
pub(super) struct FolderReader {
    files: Arc<LogFiles>,
    next: Version,
    segment: Option<Segment>,
    /// Whether an end has been searched past, for signs that it is really damage.
    has_checked_end: bool,
}

impl FolderReader {
    pub fn new(files: Arc<LogFiles>, after: Version) -> Self {
        Self { files, next: Version(after.0 + 1), segment: None, has_checked_end: false }
    }

    /// The next group, or else why there is none.
    fn read_group(&mut self) -> Result<ControlFlow<Read, Group>> {
        let mut is_whole_for_certain = false;
        loop {
            let Some(segment) = &mut self.segment else {
                let is_unwritten = self.next == Version(1) && self.files.list()?.is_empty();
                if is_unwritten {
                    return Ok(Break(Read::End));
                }
                self.segment = self.files.open_at(self.next, self.next, false)?;
                if self.segment.is_none() {
                    return Ok(Break(Read::Gone));
                }
                continue;
            };
            match segment.read()? {
                Frame::Group(group) => {
                    self.next = segment.next;
                    return Ok(Continue(group));
                }
                Frame::Continued => {
                    self.segment = self.files.open(self.next, false)?;
                    if self.segment.is_none() {
                        return Ok(Break(Read::Gone));
                    }
                    is_whole_for_certain = false;
                }
                Frame::End | Frame::Broken if segment.is_replaced()? => {
                    (self.segment, is_whole_for_certain) = (None, false);
                }
                _ if is_whole_for_certain => return Err(segment.damaged()),
                Frame::SureEnd | Frame::End if self.has_checked_end => return Ok(Break(Read::End)),
                Frame::SureEnd | Frame::End | Frame::Broken => {
                    // The leader may have written on since the frame was read, so read it again.
                    is_whole_for_certain = segment.has_later_header()?
                        || self.files.list()?.last().is_some_and(|first| *first > self.next);
                    if !is_whole_for_certain {
                        self.has_checked_end = true;
                        return Ok(Break(Read::End));
                    }
                }
            }
        }
    }
}

#[async_trait]
impl LogReader for FolderReader {
    /// Reads on the calling thread: a follower's share of the log is in the page cache.
    async fn read(&mut self) -> Result<Read> {
        let (mut groups, mut bytes) = (Vec::new(), 0);
        while bytes < READ_BYTES {
            match self.read_group()? {
                Continue(group) => {
                    bytes += group.payload.len();
                    groups.push(group);
                }
                Break(stop) if groups.is_empty() => return Ok(stop),
                Break(_) => break,
            }
        }
        Ok(Read::Groups(groups))
    }
}
