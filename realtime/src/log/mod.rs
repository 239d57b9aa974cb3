//! The log: groups of records in one order, appended by one leader and read by anyone.

mod appender;
mod bucket;
mod contender;
mod files;
mod folder;
mod folder_reader;
mod frame;
mod lease;
mod postgres;
mod segment;
mod takeover;
mod term;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
pub(crate) use bucket::BucketLog;
use bytes::Bytes;
pub(crate) use folder::FolderLog;
use fulmar_catalog::Version;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path;
pub use postgres::LogUrl;
pub(crate) use postgres::{PostgresLog, State};

use crate::{Result, StoreError};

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
    async fn is_led(&self) -> Result<bool>;

    /// Whether it is certain, without any request, that nobody has led since [`Self::lead`].
    fn is_unrivalled(&self) -> bool;

    /// Frees the records up to `version`, at which the log was cut.
    async fn trim(&self, version: Version) -> Result<()>;

    /// The first version and the size of each piece from `after` up to the last of `cuts`, which
    /// are in order. No piece spans one of them.
    async fn sizes(&self, after: u64, cuts: &[u64]) -> Result<Vec<(u64, u64)>>;

    /// Fetching a group takes as long as replaying this many bytes.
    fn group_overhead_bytes(&self) -> usize;
}

/// What moving a log elsewhere takes. Each step can be repeated. In a folder, no other handle may be
/// open.
#[async_trait]
pub(crate) trait Movable: Log {
    /// Makes sure that nothing more is acknowledged, or fails if someone leads.
    async fn seal(&self) -> Result<()>;

    /// Deletes the records. Those who still read it get an error.
    async fn discard(&self) -> Result<()>;

    /// Begins, or begins again, a log whose first record follows `after`.
    async fn begin_filling(&self, after: Version) -> Result<()>;

    /// Durably adds the next groups, at least one, and cuts the log after them.
    async fn fill(&self, groups: Vec<Group>) -> Result<()>;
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

/// [`Log::sizes`] of a log whose pieces are objects.
async fn listed_sizes(
    objects: &Arc<dyn ObjectStore>,
    after: u64,
    cuts: &[u64],
) -> Result<Vec<(u64, u64)>> {
    let folder = Path::from(LOG_FOLDER);
    let offset = folder.clone().join(numbered_name(after, LOG_SUFFIX));
    let found: Vec<_> = objects.list_with_offset(Some(&folder), &offset).try_collect().await?;
    let sizes = found.into_iter().filter_map(|object| {
        Some((number_in_name(object.location.filename()?, LOG_SUFFIX)?, object.size))
    });
    Ok(sizes.filter(|(first, _)| Some(first) <= cuts.last()).collect())
}

fn has_moved() -> StoreError {
    let problem = "it has been moved since the database was opened; open the database again";
    StoreError::unreadable("the log", problem)
}

/// How other writers' errors name this one.
fn this_process() -> String {
    format!("process {} on {}", std::process::id(), hostname::get().unwrap_or_default().display())
}
