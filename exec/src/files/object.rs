//! The bytes of one file, guarded against damage, and against its changing while it is read.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;
use object_store::{
    GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt,
    coalesce_ranges,
};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::checksums::BlockSums;
use super::disk::OnDisk;
use super::failure::Failure;
use super::metadata::read_metadata;

/// Enough for most page headers, which are read before their length is known.
const HEADER_BYTES: usize = 512;

/// What tells one state of a file from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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

pub(super) fn check(expected: Option<&Stamp>, found: &Stamp) -> Result<(), Failure> {
    if expected.is_none_or(|stamp| stamp.matches(found)) { Ok(()) } else { Err(Failure::Changed) }
}

pub(super) fn check_length(expected: u64, found: u64) -> Result<(), Failure> {
    match expected == found {
        true => Ok(()),
        false => Err(Failure::damaged(format_args!("it has {found} bytes instead of {expected}"))),
    }
}

#[derive(Clone)]
pub(super) enum Object {
    Local(LocalFile),
    Remote(RemoteFile),
}

impl Object {
    /// Has every later read verified, if there are `sums` to do it by.
    pub(super) fn checked_by(self, sums: Option<BlockSums>) -> Self {
        match self {
            Self::Local(file) => Self::Local(LocalFile { sums, ..file }),
            Self::Remote(file) => Self::Remote(RemoteFile { sums, ..file }),
        }
    }

    /// Has a remote file's blocks kept on the local disk.
    pub(super) fn kept(self, on_disk: impl FnOnce() -> Option<OnDisk>) -> Self {
        match self {
            Self::Remote(file) => Self::Remote(RemoteFile { on_disk: on_disk(), ..file }),
            local => local,
        }
    }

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
            Self::Local(file) => file.fetch(range),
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
    sums: Option<BlockSums>,
    /// The decoder turns an error into text of its own, so the first damage is also noted here.
    damage: Arc<OnceLock<String>>,
}

impl LocalFile {
    pub(super) fn new(bytes: u64, file: File, expected: Option<Stamp>) -> Result<Self, Failure> {
        let found = Stamp::of_local(&file.metadata()?);
        check(expected.as_ref(), &found)?;
        check_length(bytes, found.bytes)?;
        Ok(Self { file: Arc::new(file), bytes, expected, sums: None, damage: Arc::default() })
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let Some(sums) = &self.sums else { return self.fetch_unchecked(range) };
        let blocks = sums.blocks_of(&range).and_then(|blocks| self.fetch_unchecked(blocks));
        blocks.and_then(|blocks| sums.checked(&range, blocks)).inspect_err(|failure| {
            if let Failure::Damaged(how) = failure {
                self.damage.get_or_init(|| how.clone());
            }
        })
    }

    fn fetch_unchecked(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        if range.end > self.bytes {
            return Err(Failure::damaged("it points past its own end"));
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut buffer, range.start)?;
        Ok(buffer.into())
    }

    pub(super) fn check_undamaged(&self) -> Result<(), Failure> {
        self.damage.get().map_or(Ok(()), |how| Err(Failure::damaged(how)))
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
        Ok(BufReader::with_capacity(HEADER_BYTES, ReadAt { local: self.clone(), offset }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.fetch(start..start.saturating_add(length as u64))?)
    }
}

/// A position of its own in a shared file.
pub(super) struct ReadAt {
    local: LocalFile,
    offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &self.local.sums {
            Some(sums) => {
                let rest = self.local.fetch(sums.rest_of_block(self.offset));
                rest.map_err(io::Error::other)?.as_ref().read(buffer)?
            }
            None => self.local.file.read_at(buffer, self.offset)?,
        };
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
    pub(super) sums: Option<BlockSums>,
    pub(super) on_disk: Option<OnDisk>,
}

impl RemoteFile {
    async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        match &self.sums {
            Some(sums) => {
                sums.checked(&range, self.fetch_unchecked(sums.blocks_of(&range)?).await?)
            }
            None => self.fetch_unchecked(range).await,
        }
    }

    async fn fetch_unchecked(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        match &self.on_disk {
            Some(on_disk) => on_disk.read(range, |blocks| self.request(blocks)).await,
            None => self.request(range).await,
        }
    }

    async fn request(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        // A weak ETag never passes `If-Match`, and some servers ignore the header, so the reply
        // is checked as well.
        let etag = self.expected.as_ref().and_then(|stamp| stamp.etag.clone());
        let if_match = etag.filter(|etag| !etag.starts_with("W/"));
        let options = GetOptions { if_match, range: Some(range.into()), ..Default::default() };
        let reply = match self.store.get_opts(&self.path, options).await {
            Ok(reply) => reply,
            Err(error @ object_store::Error::Generic { .. }) if self.expected.is_none() => {
                // A store refuses a range that starts past the end of a file that was cut short.
                if let Ok(found) = self.store.head(&self.path).await {
                    check_length(self.bytes, found.size)?;
                }
                return Err(error.into());
            }
            Err(error) => return Err(error.into()),
        };
        check(self.expected.as_ref(), &Stamp::of_object(&reply.meta))?;
        check_length(self.bytes, reply.meta.size)?;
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
