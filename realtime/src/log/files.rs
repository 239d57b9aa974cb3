//! The files of a log in a folder, each named for its first version.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fulmar_catalog::Version;

use super::segment::Segment;
use super::term::Term;
use super::{LOG_SUFFIX, number_in_name, numbered_name};
use crate::reserve::Reserve;
use crate::{Disk, Result, StoreError};

#[derive(Clone, Debug)]
pub(super) struct LogFiles {
    pub folder: PathBuf,
    pub disk: Arc<dyn Disk>,
    pub reserve: Arc<Reserve>,
    /// Set for a cluster's leader.
    pub term: Option<Arc<Term>>,
}

impl LogFiles {
    pub fn path(&self, first: Version) -> PathBuf {
        self.folder.join(numbered_name(first.0, LOG_SUFFIX))
    }

    /// The first version of each segment, in order.
    pub fn list(&self) -> Result<Vec<Version>> {
        Ok(self.numbers(&self.folder, LOG_SUFFIX)?.into_iter().map(Version).collect())
    }

    /// The numbers in the names of a folder's files, in order.
    pub fn numbers(&self, folder: &Path, suffix: &str) -> Result<Vec<u64>> {
        let names = match self.disk.list(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names.map_err(|error| StoreError::io("list", folder, error))?,
        };
        let numbers = names.iter().filter_map(|name| number_in_name(name.to_str()?, suffix));
        let mut numbers: Vec<_> = numbers.collect();
        numbers.sort();
        Ok(numbers)
    }

    /// Fails if this is a cluster's leader that has been replaced.
    pub fn check_term(&self) -> Result<()> {
        self.term.as_deref().map_or(Ok(()), Term::check)
    }

    /// `None` if there is no such file.
    pub fn open(self: &Arc<Self>, first: Version, writable: bool) -> Result<Option<Segment>> {
        let file = self.open_if_there(&self.path(first), writable)?;
        self.check_term()?;
        Ok(file.map(|file| Segment::new(self.clone(), file, first)))
    }

    /// For writing.
    pub fn open_last(self: &Arc<Self>) -> Result<Option<Segment>> {
        self.list()?.pop().map_or(Ok(None), |last| self.open(last, true))
    }

    pub fn open_if_there(&self, path: &Path, writable: bool) -> Result<Option<File>> {
        match self.disk.open(path, File::options().read(true).write(writable)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(|error| StoreError::io("open", path, error)),
        }
    }

    /// The last segment that begins at `latest_first` or before, positioned at `next`.
    pub fn open_at(
        self: &Arc<Self>,
        latest_first: Version,
        next: Version,
        writable: bool,
    ) -> Result<Option<Segment>> {
        let Some(first) = self.list()?.into_iter().rfind(|first| *first <= latest_first) else {
            return Ok(None);
        };
        let mut segment = self.open(first, writable)?;
        segment.as_mut().map(|segment| segment.seek(next)).transpose()?;
        Ok(segment)
    }

    /// An empty segment, whose name is durable.
    pub fn create(self: &Arc<Self>, first: Version) -> Result<Segment> {
        let path = self.path(first);
        let file = match &self.term {
            Some(term) => term.put(&path, |_| Ok(()))?,
            None => self.create_new(&path).map_err(|it| StoreError::io("create", &path, it))?,
        };
        self.sync_names()?;
        Ok(Segment::new(self.clone(), file, first))
    }

    pub fn create_new(&self, path: &Path) -> io::Result<File> {
        let open = || self.disk.open(path, File::options().read(true).write(true).create_new(true));
        self.reserve.write(0, open)
    }

    /// It may be gone already.
    pub fn remove(&self, path: &Path) -> Result<()> {
        match self.disk.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(StoreError::io("delete", path, error))
            }
            _ => Ok(()),
        }
    }

    /// The folder itself may be new too.
    pub fn sync_names(&self) -> Result<()> {
        let synced = self.folder.ancestors().take(2).try_for_each(|path| self.disk.sync_path(path));
        synced.map_err(|error| StoreError::io("sync", &self.folder, error))
    }

    /// Deletes the segments that hold nothing after `version`.
    pub fn trim(&self, version: Version) -> Result<()> {
        for pair in self.list()?.windows(2).filter(|pair| pair[1].0 <= version.0 + 1) {
            self.remove(&self.path(pair[0]))?;
            self.sync_names()?;
        }
        Ok(())
    }
}
