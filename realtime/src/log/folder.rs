//! The log as synced files in a local folder, each named for its first version.
//!
//! The leader holds the operating system's lock on the folder, which ends with its process. So a
//! dead leader is replaced at once, and a stalled one never is.

use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fulmar_catalog::Version;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::frame::Kind;
use super::segment::{Appender, Frame, Segment};
use super::{
    Appended, Group, LOG_SUFFIX, Log, LogReader, LogWriter, READ_BYTES, Read, number_in_name,
    this_process,
};
use crate::durable::sync_path;
use crate::{Result, StoreError};

/// Names the leader, for the errors of other writers.
const HOLDER_FILE: &str = "leader";

/// A leader that is closing keeps its lock for a moment, so a refusal waits for this many pauses.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct FolderLog {
    folder: Arc<Path>,
}

impl FolderLog {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into() }
    }
}

#[async_trait]
impl Log for FolderLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        let (folder, next) = (self.folder.clone(), Version(version.0 + 1));
        Box::new(FolderReader { folder, next, segment: None, has_checked_end: false })
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let failed = |error| StoreError::io("write to", &self.folder, error);
        fs::create_dir_all(&self.folder).map_err(failed)?;
        let lock = File::open(&self.folder).map_err(failed)?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    fs::write(self.folder.join(HOLDER_FILE), this_process()).map_err(failed)?;
                    let folder = self.folder.clone();
                    return Ok(Box::new(FolderWriter { folder, lock, appender: None }));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        let holder = fs::read_to_string(self.folder.join(HOLDER_FILE));
        Err(StoreError::Locked { holder: holder.unwrap_or_else(|_| "another process".into()) })
    }

    fn is_unrivalled(&self) -> bool {
        true
    }

    async fn trim(&self, version: Version) -> Result<()> {
        let firsts = list(&self.folder)?;
        for pair in firsts.windows(2).filter(|pair| pair[1].0 <= version.0 + 1) {
            let path = Segment::path(&self.folder, pair[0]);
            let removed = tokio::fs::remove_file(&path).await;
            removed.map_err(|error| StoreError::io("delete", &path, error))?;
        }
        Ok(())
    }

    fn group_overhead_bytes(&self) -> usize {
        0
    }
}

/// The first version of each segment, in order.
fn list(folder: &Path) -> Result<Vec<Version>> {
    let entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(|error| StoreError::io("list", folder, error))?,
    };
    let numbers =
        entries.iter().filter_map(|e| number_in_name(e.file_name().to_str()?, LOG_SUFFIX));
    let mut firsts: Vec<_> = numbers.map(Version).collect();
    firsts.sort();
    Ok(firsts)
}

/// The last segment that begins at `latest_first` or before, positioned at `next`.
fn open_at(
    folder: &Path,
    latest_first: Version,
    next: Version,
    writable: bool,
) -> Result<Option<Segment>> {
    let Some(first) = list(folder)?.into_iter().rfind(|first| *first <= latest_first) else {
        return Ok(None);
    };
    let mut segment = Segment::open(folder, first, writable)?;
    segment.as_mut().map(|segment| segment.seek(next)).transpose()?;
    Ok(segment)
}

#[derive(Debug)]
struct FolderReader {
    folder: Arc<Path>,
    next: Version,
    segment: Option<Segment>,
    /// Whether an end has been searched past, for signs that it is really damage.
    has_checked_end: bool,
}

impl FolderReader {
    /// The next group, or else why there is none.
    fn read_group(&mut self) -> Result<ControlFlow<Read, Group>> {
        let mut is_whole_for_certain = false;
        loop {
            let Some(segment) = &mut self.segment else {
                let is_unwritten = self.next == Version(1) && list(&self.folder)?.is_empty();
                if is_unwritten {
                    return Ok(Break(Read::End));
                }
                self.segment = open_at(&self.folder, self.next, self.next, false)?;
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
                    self.segment = Segment::open(&self.folder, self.next, false)?;
                    if self.segment.is_none() {
                        return Ok(Break(Read::Gone));
                    }
                    is_whole_for_certain = false;
                }
                _ if is_whole_for_certain => return Err(segment.damaged()),
                Frame::End if self.has_checked_end => return Ok(Break(Read::End)),
                Frame::End | Frame::Broken => {
                    // The leader may have written on since the frame was read, so read it again.
                    is_whole_for_certain = segment.has_later_header()?
                        || list(&self.folder)?.last().is_some_and(|first| *first > self.next);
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

#[derive(Debug)]
struct FolderWriter {
    folder: Arc<Path>,
    lock: File,
    /// Opened by the first write, when the caller knows where the log ends.
    appender: Option<Appender>,
}

impl FolderWriter {
    async fn write(
        &mut self,
        next: Version,
        work: impl FnOnce(&Path, Appender) -> Result<Appender> + Send + 'static,
    ) -> Result<()> {
        let (folder, appender) = (self.folder.clone(), self.appender.take());
        let write = move || work(&folder, appender.map_or_else(|| resume(&folder, next), Ok)?);
        // Staying on this thread saves two wake-ups, which together take as long as a fast sync.
        self.appender = Some(match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(write)?,
            _ => tokio::task::spawn_blocking(write)
                .await
                .map_err(|error| StoreError::InDoubt(error.to_string()))??,
        });
        Ok(())
    }
}

#[async_trait]
impl LogWriter for FolderWriter {
    async fn append(&mut self, group: Group) -> Result<Appended> {
        self.write(group.first, move |_, mut appender| appender.append(&group).map(|()| appender))
            .await?;
        Ok(Appended::Durably)
    }

    async fn cut(&mut self, end: Version) -> Result<()> {
        self.write(Version(end.0 + 1), |folder, mut appender| {
            appender.check_is_linked()?;
            if appender.segment.is_at_start() {
                return Ok(appender);
            }
            // In this order, a marker that points to no file means that the file was removed.
            let following = create(folder, appender.segment.next)?;
            appender.finish(Kind::Continued)?;
            Appender::resume(following)
        })
        .await
    }

    async fn resign(mut self: Box<Self>) -> Result<()> {
        if let Some(next) = self.appender.as_ref().map(|appender| appender.segment.next) {
            self.write(next, |_, mut appender| appender.finish(Kind::End).map(|()| appender))
                .await?;
        }
        // Closing the file is not enough while a child process has a copy of it.
        self.lock.unlock().map_err(|error| StoreError::io("unlock", &self.folder, error))
    }
}

/// Opens the log for appending at `next`, where it ends.
fn resume(folder: &Path, next: Version) -> Result<Appender> {
    let segment = match open_at(folder, next, next, true)? {
        Some(segment) => segment,
        None if next == Version(1) => create(folder, next)?,
        None => return Err(StoreError::damaged(folder.display(), "the log is missing")),
    };
    if segment.is_at_start() {
        // A cut may have been interrupted, with followers still waiting in the file before.
        sync_path(folder).map_err(|error| StoreError::io("sync", folder, error))?;
        if let Some(before) = open_at(folder, Version(next.0 - 1), next, true)? {
            Appender::new(before).finish(Kind::Continued)?;
        }
    }
    Appender::resume(segment)
}

fn create(folder: &Path, first: Version) -> Result<Segment> {
    let path = Segment::path(folder, first);
    File::create_new(&path)
        .and_then(|_| path.ancestors().take(3).try_for_each(sync_path))
        .map_err(|error| StoreError::io("create", &path, error))?;
    Segment::open(folder, first, true)?
        .ok_or_else(|| StoreError::unreadable(path.display(), "it has been deleted"))
}
