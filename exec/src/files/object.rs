//! The bytes of one file, guarded against its changing while it is read.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, exec_datafusion_err};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;
use object_store::{
    GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, coalesce_ranges,
};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::metadata::read_metadata;

/// Enough for most page headers, which are read before their length is known.
const HEADER_BYTES: usize = 512;

/// What tells one state of a file from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub bytes: u64,
    pub etag: Option<String>,
    pub modified_ns: i64,
}

impl Stamp {
    /// The inode is part of it, so a file that is replaced by one of the same size and date is
    /// seen to have changed, and two hard links are seen to be one file.
    pub fn of_local(metadata: &Metadata) -> Self {
        let seconds_ns = metadata.mtime().saturating_mul(1_000_000_000);
        let modified_ns = seconds_ns.saturating_add(metadata.mtime_nsec());
        let etag = Some(format!("{:x}-{modified_ns:x}", metadata.ino()));
        Self { bytes: metadata.len(), etag, modified_ns }
    }

    /// Listings give milliseconds where headers give seconds, so only seconds are kept.
    pub fn of_object(object: &ObjectMeta) -> Self {
        let modified_ns = object.last_modified.timestamp().saturating_mul(1_000_000_000);
        Self { bytes: object.size, etag: object.e_tag.clone(), modified_ns }
    }

    /// Whether both are of the same contents.
    pub fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes
            && match (&self.etag, &other.etag) {
                // Azure quotes an ETag in a header, but not in a listing.
                (Some(ours), Some(theirs)) => ours.trim_matches('"') == theirs.trim_matches('"'),
                _ => self.modified_ns == other.modified_ns,
            }
    }
}

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("changed")]
    Changed,
    #[error("missing")]
    Missing,
    #[error("{0}")]
    Other(String),
    /// The request's own filter failed, through no fault of the file.
    #[error(transparent)]
    Filter(DataFusionError),
}

impl Failure {
    pub(super) fn other(cause: impl Display) -> Self {
        Self::Other(cause.to_string())
    }

    /// The Parquet library panics on some kinds of damage.
    pub(super) fn panicked<P>(_: P) -> Self {
        Self::damaged("it cannot be decoded")
    }

    pub(super) fn damaged(how: impl Display) -> Self {
        Self::other(format_args!("the file is damaged ({how}); replace it with a good copy"))
    }

    pub(super) fn naming(self, file: &str, registered: bool) -> DataFusionError {
        match self {
            Self::Changed => exec_datafusion_err!(
                "{file} has changed since it was added; \
                 take in its new contents with ALTER TABLE … ADD FILES"
            ),
            Self::Missing if registered => exec_datafusion_err!(
                "{file} no longer exists; put it back, or forget it with ALTER TABLE … DROP FILES"
            ),
            Self::Missing => exec_datafusion_err!(
                "the data file {file} is missing from the database; restore it from a backup"
            ),
            Self::Filter(error) => error,
            Self::Other(cause) => exec_datafusion_err!("cannot read {file}: {cause}"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::other(error) }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            object_store::Error::Precondition { .. } => Self::Changed,
            other => Self::other(other),
        }
    }
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast().map_or_else(Self::other, |ours| *ours)
            }
            ParquetError::General(cause) | ParquetError::ArrowError(cause) => Self::Other(cause),
            other => Self::other(other),
        }
    }
}

impl From<Failure> for ParquetError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure))
    }
}

pub(super) fn check(expected: Option<&Stamp>, found: &Stamp) -> Result<(), Failure> {
    if expected.is_none_or(|stamp| stamp.matches(found)) { Ok(()) } else { Err(Failure::Changed) }
}

#[derive(Clone)]
pub(super) enum Object {
    Local(LocalFile),
    Remote(RemoteFile),
}

impl Object {
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Local(LocalFile { bytes, .. }) | Self::Remote(RemoteFile { bytes, .. }) => *bytes,
        }
    }

    /// How much to read in the hope of getting the whole footer. A second request costs far more
    /// than a second read.
    pub(super) fn tail_bytes(&self) -> u64 {
        if matches!(self, Self::Local(_)) { 4 << 10 } else { 64 << 10 }
    }

    pub(super) async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        match self {
            Self::Local(file) => {
                Ok(file.get_bytes(range.start, (range.end - range.start) as usize)?)
            }
            Self::Remote(file) => file.fetch(range).await,
        }
    }
}

/// Read a page at a time on the calling thread: from the page cache, that costs less than
/// handing the work to another.
#[derive(Clone)]
pub(super) struct LocalFile {
    file: Arc<File>,
    bytes: u64,
    /// `None` for the database's own files, which never change.
    expected: Option<Stamp>,
}

impl LocalFile {
    pub(super) fn new(bytes: u64, file: File, expected: Option<Stamp>) -> Result<Self, Failure> {
        let opened = Self { file: Arc::new(file), bytes, expected };
        opened.check_unchanged()?;
        Ok(opened)
    }

    /// Called after reading, it shows that what was read is of the expected contents.
    pub(super) fn check_unchanged(&self) -> Result<(), Failure> {
        match &self.expected {
            Some(expected) => check(Some(expected), &Stamp::of_local(&self.file.metadata()?)),
            None => Ok(()),
        }
    }
}

impl Length for LocalFile {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for LocalFile {
    type T = BufReader<ReadAt>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER_BYTES, ReadAt { file: self.file.clone(), offset }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.bytes {
            return Err(Failure::damaged("it points past its own end").into());
        }
        let mut buffer = vec![0; length];
        self.file.read_exact_at(&mut buffer, start)?;
        Ok(buffer.into())
    }
}

/// A position of its own in a shared file.
pub(super) struct ReadAt {
    file: Arc<File>,
    offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}

#[derive(Clone)]
pub(super) struct RemoteFile {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) bytes: u64,
    pub(super) expected: Option<Stamp>,
}

impl RemoteFile {
    async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        // A weak ETag never passes `If-Match`, and some servers ignore the header, so the reply
        // is checked as well.
        let etag = self.expected.as_ref().and_then(|stamp| stamp.etag.clone());
        let if_match = etag.filter(|etag| !etag.starts_with("W/"));
        let options = GetOptions { if_match, range: Some(range.into()), ..Default::default() };
        let reply = self.store.get_opts(&self.path, options).await?;
        check(self.expected.as_ref(), &Stamp::of_object(&reply.meta))?;
        Ok(reply.bytes().await?)
    }
}

type Fetching<'a, T> = BoxFuture<'a, Result<T, ParquetError>>;

impl AsyncFileReader for RemoteFile {
    fn get_bytes(&mut self, range: Range<u64>) -> Fetching<'_, Bytes> {
        async move { Ok(self.fetch(range).await?) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> Fetching<'_, Vec<Bytes>> {
        let file = &*self;
        let fetch = move |range| file.fetch(range);
        async move { Ok(coalesce_ranges(&ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await?) }
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> Fetching<'a, Arc<ParquetMetaData>> {
        let object = Object::Remote(self.clone());
        async move { Ok(Arc::new(read_metadata(&object).await?)) }.boxed()
    }
}
