//! The log as synced files in a local folder, each named for its first version.
//!
//! The leader holds the operating system's lock on the folder, which ends with its process. So a
//! dead leader is replaced at once, and a stalled one never is.

use std::fs::{self, File, TryLockError};
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fulmar_catalog::Version;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::appender::Appender;
use super::files::LogFiles;
use super::frame::Kind;
use super::segment::{Frame, Segment};
use super::{
    Appended, Group, LOG_FOLDER, Log, LogReader, LogWriter, READ_BYTES, Read, this_process,
};
use crate::reserve::Reserve;
use crate::{Clock, Result, StoreError, StoreOptions};

/// Names the leader, for the errors of other writers.
const HOLDER_FILE: &str = "leader";

/// A leader that is closing keeps its lock for a moment, so a refusal waits for this many pauses.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct FolderLog {
    files: Arc<LogFiles>,
    clock: Arc<dyn Clock>,
}

impl FolderLog {
    pub fn new(root: &Path, reserve: Arc<Reserve>, options: &StoreOptions) -> Self {
        let files = LogFiles { folder: root.join(LOG_FOLDER), disk: options.disk.clone(), reserve };
        Self { files: Arc::new(files), clock: options.clock.clone() }
    }

    async fn lock(&self) -> Result<File> {
        let folder = &self.files.folder;
        let failed = |error| StoreError::io("write to", folder, error);
        if !folder.exists() {
            // The marker's name may not be durable yet, and a log without it is no database.
            folder
                .parent()
                .map(|root| self.files.disk.sync_path(root))
                .transpose()
                .map_err(failed)?;
            fs::create_dir_all(folder).map_err(failed)?;
        }
        let lock = File::open(folder).map_err(failed)?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    return match fs::write(folder.join(HOLDER_FILE), this_process()) {
                        // A full disk must not keep out a leader who could make room.
                        Err(error) if !crate::disk::is_full(&error) => Err(failed(error)),
                        _ => Ok(lock),
                    };
                }
                Err(TryLockError::WouldBlock) => self.clock.sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        let holder = fs::read_to_string(folder.join(HOLDER_FILE)).ok();
        let holder = holder.filter(|holder| !holder.is_empty());
        Err(StoreError::Locked { holder: holder.unwrap_or_else(|| "another process".into()) })
    }
}

#[async_trait]
impl Log for FolderLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        let (files, next) = (self.files.clone(), Version(version.0 + 1));
        Box::new(FolderReader { files, next, segment: None, has_checked_end: false })
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let (lock, files) = (self.lock().await?, self.files.clone());
        blocking(move || {
            files.reserve.set_aside();
            if let Some(last) = files.list()?.pop() {
                files.open(last, true)?.map(Appender::settle).transpose()?;
            }
            Ok(Box::new(FolderWriter { files, lock, appender: None }) as Box<dyn LogWriter>)
        })
        .await
    }

    /// One who wants to lead meanwhile waits for longer than this holds the lock.
    async fn has_leader(&self) -> Result<bool> {
        let attempt = File::open(&self.files.folder).map(|folder| folder.try_lock_shared());
        Ok(matches!(attempt, Ok(Err(TryLockError::WouldBlock))))
    }

    fn is_unrivalled(&self) -> bool {
        true
    }

    async fn trim(&self, version: Version) -> Result<()> {
        let files = self.files.clone();
        blocking(move || files.trim(version)).await
    }

    fn group_overhead_bytes(&self) -> usize {
        0
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| StoreError::InDoubt(error.to_string()))?
}

#[derive(Debug)]
struct FolderReader {
    files: Arc<LogFiles>,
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
                _ if is_whole_for_certain => return Err(segment.damaged()),
                Frame::End if self.has_checked_end => return Ok(Break(Read::End)),
                Frame::End | Frame::Broken => {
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

#[derive(Debug)]
struct FolderWriter {
    files: Arc<LogFiles>,
    lock: File,
    /// Opened by the first write, when the caller knows where the log ends.
    appender: Option<Appender>,
}

impl FolderWriter {
    async fn write(
        &mut self,
        next: Version,
        work: impl FnOnce(&Arc<LogFiles>, Appender) -> Result<Appender> + Send + 'static,
    ) -> Result<()> {
        let (files, appender) = (self.files.clone(), self.appender.take());
        let write = move || work(&files, appender.map_or_else(|| resume(&files, next), Ok)?);
        // Staying on this thread saves two wake-ups, which together take as long as a fast sync.
        self.appender = Some(match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(write)?,
            _ => blocking(write).await?,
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
        self.write(Version(end.0 + 1), |files, mut appender| {
            appender.check_is_linked()?;
            if appender.segment.is_at_start() {
                return Ok(appender);
            }
            // In this order, a marker that points to no file means that the file was removed.
            let following = files.create(appender.segment.next)?;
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
        self.lock.unlock().map_err(|error| StoreError::io("unlock", &self.files.folder, error))
    }
}

/// Opens the log for appending at `next`, where it ends.
fn resume(files: &Arc<LogFiles>, next: Version) -> Result<Appender> {
    let segment = match files.open_at(next, next, true)? {
        Some(segment) => segment,
        None if next == Version(1) => return Appender::resume(files.create(next)?),
        None => return Err(StoreError::damaged(files.folder.display(), "the log is missing")),
    };
    if segment.is_at_start() {
        // A cut may have been interrupted, with followers still waiting in the file before.
        files.sync_names()?;
        if let Some(before) = files.open_at(Version(next.0 - 1), next, true)? {
            Appender::new(before).finish(Kind::Continued)?;
        }
    }
    Appender::resume(segment)
}
