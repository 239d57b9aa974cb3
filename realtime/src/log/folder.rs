//! The log as synced files in a local folder, each named for its first version.
//!
//! The leader holds the operating system's lock on the folder, which ends with its process. So a
//! dead leader is replaced at once, and a stalled one never is. A cluster's leaders share that lock,
//! which keeps out all other writers, and take turns by [`super::term`]s.

use std::fs::{self, File, TryLockError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use fulmar_catalog::Version;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::appender::Appender;
use super::contender::{Contender, Tenure};
use super::files::LogFiles;
use super::folder_reader::FolderReader;
use super::frame::Kind;
use super::term::Term;
use super::{
    Appended, Group, LOG_FOLDER, Log, LogReader, LogWriter, Movable, listed_sizes, takeover,
    this_process,
};
use crate::durable::DurableFolder;
use crate::{Result, StoreError, StoreOptions};

/// Names the leader, for the errors of other writers.
const HOLDER_FILE: &str = "leader";

/// A leader that is closing keeps its lock for a moment, so a refusal waits for this many pauses.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct FolderLog {
    files: Arc<LogFiles>,
    objects: Arc<dyn ObjectStore>,
    contender: Arc<Contender>,
    /// This handle's last, in a cluster.
    term: Mutex<Weak<Term>>,
}

impl FolderLog {
    pub fn new(folder: &DurableFolder, options: &StoreOptions) -> Self {
        let (disk, reserve) = (options.disk.clone(), folder.reserve.clone());
        Self {
            files: Arc::new(LogFiles {
                folder: folder.root.join(LOG_FOLDER),
                disk,
                reserve,
                term: None,
            }),
            objects: Arc::new(folder.clone()),
            contender: Contender::new(options),
            term: Mutex::default(),
        }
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
            match if self.contender.is_clustered { lock.try_lock_shared() } else { lock.try_lock() }
            {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => self.contender.clock.sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        let holder = fs::read_to_string(folder.join(HOLDER_FILE)).ok();
        let holder = holder.filter(|holder| !holder.is_empty());
        Err(StoreError::Locked { holder: holder.unwrap_or_else(|| "another process".into()) })
    }

    /// The files as the holder of the next term reaches them.
    async fn begin_term(&self) -> Result<(Arc<LogFiles>, Tenure)> {
        let last = || std::future::ready(self.files.last_term(&self.contender));
        let epoch = self.contender.next_epoch(last).await?;
        let (files, contender) = (self.files.clone(), self.contender.clone());
        let term = Arc::new(blocking(move || Term::begin(files, contender, epoch)).await?);
        *self.term.lock() = Arc::downgrade(&term);
        let tenure = self.contender.keep(term.clone());
        Ok((Arc::new(LogFiles { term: Some(term), ..LogFiles::clone(&self.files) }), tenure))
    }
}

#[async_trait]
impl Log for FolderLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        Box::new(FolderReader::new(self.files.clone(), version))
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let lock = self.lock().await?;
        let (files, tenure) = match self.contender.is_clustered {
            true => self.begin_term().await.map(|(files, tenure)| (files, Some(tenure)))?,
            false => (self.files.clone(), None),
        };
        blocking(move || {
            match &files.term {
                Some(term) => takeover::take_over(&files, term)?,
                None => takeover::clear_terms(&files)?,
            }
            // A full disk must not keep out a leader who could make room.
            if let Err(error) = fs::write(files.folder.join(HOLDER_FILE), this_process())
                && !crate::disk::is_full(&error)
            {
                return Err(StoreError::io("write to", &files.folder, error));
            }
            files.reserve.set_aside();
            files.open_last()?.map(Appender::settle).transpose()?;
            Ok(Box::new(FolderWriter { files, appender: None, tenure, lock }) as Box<dyn LogWriter>)
        })
        .await
    }

    /// One who wants to lead meanwhile waits for longer than this holds the lock.
    async fn is_led(&self) -> Result<bool> {
        let attempt = File::open(&self.files.folder).map(|folder| folder.try_lock_shared());
        if matches!(attempt, Ok(Err(TryLockError::WouldBlock))) {
            return Ok(true);
        }
        Ok(self.files.last_term(&self.contender)?.is_some_and(|lease| lease.is_running()))
    }

    fn is_unrivalled(&self) -> bool {
        if !self.contender.is_clustered {
            return true;
        }
        let term = self.term.lock().upgrade();
        term.is_some_and(|term| term.is_current())
    }

    async fn trim(&self, version: Version) -> Result<()> {
        let files = self.files.clone();
        blocking(move || files.trim(version)).await
    }

    async fn sizes(&self, after: u64, cuts: &[u64]) -> Result<Vec<(u64, u64)>> {
        listed_sizes(&self.objects, after, cuts).await
    }

    fn group_overhead_bytes(&self) -> usize {
        0
    }
}

#[async_trait]
impl Movable for FolderLog {
    /// Waits for a leader that is closing. No other can come while the folder has one handle.
    async fn seal(&self) -> Result<()> {
        self.lead().await?.resign().await
    }

    async fn discard(&self) -> Result<()> {
        let files = self.files.clone();
        blocking(move || {
            files.list()?.into_iter().try_for_each(|first| files.remove(&files.path(first)))?;
            files.sync_names()
        })
        .await
    }

    async fn begin_filling(&self, after: Version) -> Result<()> {
        // It makes the folder, if that is missing.
        drop(self.lock().await?);
        self.discard().await?;
        let files = self.files.clone();
        blocking(move || files.create(Version(after.0 + 1)).map(drop)).await
    }

    async fn fill(&self, groups: Vec<Group>) -> Result<()> {
        let files = self.files.clone();
        blocking(move || {
            Appender::fill(files.open_last()?.ok_or_else(|| missing(&files))?, &groups)
        })
        .await
    }
}

fn missing(files: &LogFiles) -> StoreError {
    StoreError::damaged(files.folder.display(), "the log is missing")
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| StoreError::InDoubt(error.to_string()))?
}

#[derive(Debug)]
struct FolderWriter {
    files: Arc<LogFiles>,
    /// Opened by the first write, when the caller knows where the log ends.
    appender: Option<Appender>,
    tenure: Option<Tenure>,
    lock: File,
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
        let mut finished = Ok(());
        if let Some(next) = self.appender.as_ref().map(|appender| appender.segment.next) {
            finished = self
                .write(next, |_, mut appender| appender.finish(Kind::End).map(|()| appender))
                .await;
        }
        if let Some(tenure) = self.tenure.take() {
            tenure.end().await?;
        }
        // Closing the file is not enough while a child process has a copy of it.
        let unlocked = self.lock.unlock();
        finished.and(unlocked.map_err(|error| StoreError::io("unlock", &self.files.folder, error)))
    }
}

/// Opens the log for appending at `next`, where it ends.
fn resume(files: &Arc<LogFiles>, next: Version) -> Result<Appender> {
    let segment = match files.open_at(next, next, true)? {
        Some(segment) => segment,
        None if next == Version(1) => return Appender::resume(files.create(next)?),
        None => return Err(missing(files)),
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
