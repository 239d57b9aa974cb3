//! The files of a log in a folder, each named for its first version.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use fulmar_catalog::Version;

use super::segment::Segment;
use super::{LOG_SUFFIX, number_in_name, numbered_name};
use crate::reserve::Reserve;
use crate::{Disk, Result, StoreError};

#[derive(Debug)]
pub(super) struct LogFiles {
    pub folder: PathBuf,
    pub disk: Arc<dyn Disk>,
    pub reserve: Arc<Reserve>,
}

impl LogFiles {
    pub fn path(&self, first: Version) -> PathBuf {
        self.folder.join(numbered_name(first.0, LOG_SUFFIX))
    }

    /// The first version of each segment, in order.
    pub fn list(&self) -> Result<Vec<Version>> {
        let names = match self.disk.list(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names.map_err(|error| StoreError::io("list", &self.folder, error))?,
        };
        let numbers = names.iter().filter_map(|name| number_in_name(name.to_str()?, LOG_SUFFIX));
        let mut firsts: Vec<_> = numbers.map(Version).collect();
        firsts.sort();
        Ok(firsts)
    }

    /// `None` if there is no such file.
    pub fn open(self: &Arc<Self>, first: Version, writable: bool) -> Result<Option<Segment>> {
        let path = self.path(first);
        match self.disk.open(&path, File::options().read(true).write(writable)) {
            Ok(file) => Ok(Some(Segment::new(self.clone(), file, first))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StoreError::io("open", &path, error)),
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
        let open =
            || self.disk.open(&path, File::options().read(true).write(true).create_new(true));
        let file = self.reserve.write(0, open);
        let file = file.map_err(|error| StoreError::io("create", &path, error))?;
        self.sync_names()?;
        Ok(Segment::new(self.clone(), file, first))
    }

    /// The folder itself may be new too.
    pub fn sync_names(&self) -> Result<()> {
        let synced = self.folder.ancestors().take(2).try_for_each(|path| self.disk.sync_path(path));
        synced.map_err(|error| StoreError::io("sync", &self.folder, error))
    }

    /// Deletes the segments that hold nothing after `version`.
    pub fn trim(&self, version: Version) -> Result<()> {
        for pair in self.list()?.windows(2).filter(|pair| pair[1].0 <= version.0 + 1) {
            let path = self.path(pair[0]);
            match self.disk.remove(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(StoreError::io("delete", &path, error));
                }
                _ => self.sync_names()?,
            }
        }
        Ok(())
    }
}
