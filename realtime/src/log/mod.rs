//! The log: groups of records in one order, appended by one leader and read by anyone.

mod appender;
mod bucket;
mod files;
mod folder;
mod frame;
mod lease;
mod postgres;
mod segment;

use std::fmt::Debug;

use async_trait::async_trait;
pub(crate) use bucket::BucketLog;
use bytes::Bytes;
pub(crate) use folder::FolderLog;
use fulmar_catalog::Version;
pub use postgres::LogUrl;

use crate::Result;

pub(crate) const LOG_FOLDER: &str = "log";
pub(crate) const LOG_SUFFIX: &str = ".log";

/// A reader returns about this much at a time.
const READ_BYTES: usize = 4 << 20;

/// Consecutive records that are appended together or not at all.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub first: Version,
    pub count: u32,
    pub payload: Bytes,
}

impl Group {
    pub fn last(&self) -> Version {
        Version(self.first.0 + u64::from(self.count) - 1)
    }
}

#[async_trait]
pub(crate) trait Log: Debug + Send + Sync {
    /// Reads the records after `version`, which is the last of its group.
    fn read_after(&self, version: Version) -> Box<dyn LogReader>;

    /// Becomes the only appender, or fails with [`crate::StoreError::Locked`].
    async fn lead(&self) -> Result<Box<dyn LogWriter>>;

    /// Whether anyone leads now.
    async fn has_leader(&self) -> Result<bool>;

    /// Whether it is certain, without any request, that nobody has led since [`Self::lead`].
    fn is_unrivalled(&self) -> bool;

    /// Frees the records up to `version`, at which the log was cut.
    async fn trim(&self, version: Version) -> Result<()>;

    /// Fetching a group takes as long as replaying this many bytes.
    fn group_overhead_bytes(&self) -> usize;
}

pub(crate) enum Read {
    /// The next groups: at least one.
    Groups(Vec<Group>),
    /// Every acknowledged record has been returned.
    End,
    /// The next record is no longer there.
    Gone,
}

#[async_trait]
pub(crate) trait LogReader: Debug + Send + Sync {
    /// A reader whose call failed or was cancelled is not used again.
    async fn read(&mut self) -> Result<Read>;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Appended {
    Durably,
    /// Nothing was written, because another leader's records have these versions.
    Outrun,
}

/// The right to append. After a failure it is given up, and taken anew.
#[async_trait]
pub(crate) trait LogWriter: Debug + Send + Sync {
    /// Appends the group that follows the end of the log.
    async fn append(&mut self, group: Group) -> Result<Appended>;

    /// Makes `end`, where the log ends now, a place up to which it can be trimmed.
    async fn cut(&mut self, end: Version) -> Result<()>;

    async fn resign(self: Box<Self>) -> Result<()>;
}

/// A name that sorts as its number does.
pub(crate) fn numbered_name(number: u64, suffix: &str) -> String {
    format!("{number:020}{suffix}")
}

pub(crate) fn number_in_name(name: &str, suffix: &str) -> Option<u64> {
    name.strip_suffix(suffix).filter(|digits| digits.len() == 20)?.parse().ok()
}

/// How other writers' errors name this one.
fn this_process() -> String {
    format!("process {} on {}", std::process::id(), hostname::get().unwrap_or_default().display())
}
