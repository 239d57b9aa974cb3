//! The log as objects in a bucket: one for each group, named for its first version, and put only if
//! that name is free.
//!
//! Trimming frees names, so a leader that stalled and was replaced can still put an object. It finds
//! the later epoch before it acknowledges. Readers pass over such an object because trimming first
//! leaves `trimmed-<version>`, which comes last in the listing that shows them the log.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use fulmar_catalog::Version;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use super::contender::Tenure;
use super::frame::{HEADER_BYTES, Header, group_from};
use super::lease::{HeldLease, Leases};
use super::{
    Appended, Group, LOG_FOLDER, LOG_SUFFIX, Log, LogReader, LogWriter, Movable, READ_BYTES, Read,
    has_moved, listed_sizes, number_in_name, numbered_name,
};
use crate::root::delete_all;
use crate::{Result, StoreError, StoreOptions};

const TRIMMED_PREFIX: &str = "trimmed-";
/// A listing stops after this many groups, since days of history may follow.
const LISTED_MAX: usize = 1000;
const CONCURRENT_REQUESTS: usize = 32;
/// A log that is trimmed up to this has been moved elsewhere.
const ALL: Version = Version(u64::MAX);
/// On top of the client's own retries.
const PUT_ATTEMPTS: u32 = 3;

#[derive(Debug)]
pub(crate) struct BucketLog {
    objects: Arc<dyn ObjectStore>,
    leases: Arc<Leases>,
}

impl BucketLog {
    pub fn new(objects: Arc<dyn ObjectStore>, options: &StoreOptions) -> Self {
        Self { leases: Arc::new(Leases::new(objects.clone(), options)), objects }
    }
}

#[async_trait]
impl Log for BucketLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        Box::new(BucketReader { objects: self.objects.clone(), last: version, listed: Vec::new() })
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let lease = Arc::new(self.leases.acquire().await?);
        let tenure = self.leases.contender.keep(lease.clone());
        Ok(Box::new(BucketWriter { objects: self.objects.clone(), lease, tenure }))
    }

    async fn is_led(&self) -> Result<bool> {
        Ok(self.leases.last().await?.is_some_and(|lease| lease.is_running()))
    }

    fn is_unrivalled(&self) -> bool {
        self.leases.contender.holds_lease()
    }

    async fn trim(&self, version: Version) -> Result<()> {
        let listing =
            Listing::after(&self.objects, Version(0), |first, _| first <= version).await?;
        let mut unwanted: Vec<_> = listing.groups.into_iter().map(|(_, it)| it.location).collect();
        if !unwanted.is_empty() {
            self.objects.put(&trimmed_path(version), PutPayload::new()).await?;
            unwanted.extend(listing.trims.into_iter().filter(|at| *at < version).map(trimmed_path));
        }
        delete_all(&self.objects, unwanted).await
    }

    async fn sizes(&self, after: u64, cuts: &[u64]) -> Result<Vec<(u64, u64)>> {
        listed_sizes(&self.objects, after, cuts).await
    }

    fn group_overhead_bytes(&self) -> usize {
        64 << 10
    }
}

#[async_trait]
impl Movable for BucketLog {
    async fn seal(&self) -> Result<()> {
        self.leases.seal().await
    }

    async fn discard(&self) -> Result<()> {
        self.objects.put(&trimmed_path(ALL), PutPayload::new()).await?;
        self.trim(ALL).await
    }

    async fn begin_filling(&self, after: Version) -> Result<()> {
        Ok(self.objects.put(&trimmed_path(after), PutPayload::new()).await.map(drop)?)
    }

    async fn fill(&self, groups: Vec<Group>) -> Result<()> {
        let puts = Vec::from_iter(groups.into_iter().map(|group| {
            let objects = self.objects.clone();
            async move { objects.put(&group_path(group.first), framed(group)).await.map(drop) }
        }));
        Ok(stream::iter(puts).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?)
    }
}

fn framed(group: Group) -> PutPayload {
    PutPayload::from_iter([Bytes::copy_from_slice(&Header::of(&group).encode(0)), group.payload])
}

fn group_path(first: Version) -> Path {
    Path::from(LOG_FOLDER).join(numbered_name(first.0, LOG_SUFFIX))
}

fn trimmed_path(version: Version) -> Path {
    Path::from(LOG_FOLDER).join(format!("{TRIMMED_PREFIX}{}", numbered_name(version.0, "")))
}

#[derive(Default)]
struct Listing {
    /// In order of first version.
    groups: Vec<(Version, ObjectMeta)>,
    trims: Vec<Version>,
}

impl Listing {
    /// The groups for as long as `wants` says so, by first version and count, and then the trims.
    async fn after(
        objects: &Arc<dyn ObjectStore>,
        version: Version,
        wants: impl Fn(Version, usize) -> bool,
    ) -> Result<Self> {
        let (mut listing, folder) = (Self::default(), Path::from(LOG_FOLDER));
        let mut found = objects.list_with_offset(Some(&folder), &group_path(version));
        while let Some(object) = found.try_next().await? {
            let name = object.location.filename().unwrap_or_default();
            if let Some(number) = name.strip_prefix(TRIMMED_PREFIX) {
                listing.trims.extend(number_in_name(number, "").map(Version));
            } else if let Some(first) = number_in_name(name, LOG_SUFFIX) {
                if wants(Version(first), listing.groups.len()) {
                    listing.groups.push((Version(first), object));
                } else {
                    found = objects.list_with_offset(Some(&folder), &group_path(ALL));
                }
            }
        }
        listing.groups.sort_by_key(|(first, _)| *first);
        Ok(listing)
    }
}

#[derive(Debug)]
struct BucketReader {
    objects: Arc<dyn ObjectStore>,
    last: Version,
    /// Objects that were listed and are not yet read, from new to old.
    listed: Vec<ObjectMeta>,
}

#[async_trait]
impl LogReader for BucketReader {
    async fn read(&mut self) -> Result<Read> {
        if self.listed.is_empty() {
            let listing =
                Listing::after(&self.objects, self.last, |_, count| count < LISTED_MAX).await?;
            if listing.trims.contains(&ALL) {
                return Err(has_moved());
            }
            if listing.trims.iter().any(|trimmed| *trimmed > self.last) {
                return Ok(Read::Gone);
            }
            self.listed = listing.groups.into_iter().rev().map(|(_, object)| object).collect();
            if self.listed.is_empty() {
                return Ok(Read::End);
            }
        }
        let (mut fetches, mut bytes) = (Vec::new(), 0);
        while let Some(object) = self.listed.pop_if(|_| bytes < READ_BYTES as u64) {
            bytes += object.size;
            fetches.push(fetch(self.objects.clone(), object));
        }
        let mut fetched = stream::iter(fetches).buffered(CONCURRENT_REQUESTS);
        let mut groups = Vec::new();
        while let Some(group) = fetched.try_next().await? {
            let Some(group) = group.filter(|group| group.first.0 == self.last.0 + 1) else {
                // Trimming or appending overtook the listing. The next one tells which.
                self.listed.clear();
                break;
            };
            self.last = group.last();
            groups.push(group);
        }
        Ok(if groups.is_empty() { Read::Gone } else { Read::Groups(groups) })
    }
}

/// `None` if the object that was listed is no longer there.
async fn fetch(objects: Arc<dyn ObjectStore>, object: ObjectMeta) -> Result<Option<Group>> {
    use object_store::Error::{NotFound, Precondition};
    let options = GetOptions { if_match: object.e_tag, ..GetOptions::default() };
    let bytes = match objects.get_opts(&object.location, options).await {
        Err(NotFound { .. } | Precondition { .. }) => return Ok(None),
        found => found?.bytes().await?,
    };
    let payload = bytes.slice(HEADER_BYTES.min(bytes.len())..);
    group_from(&bytes, payload, || object.location.to_string()).map(Some)
}

#[derive(Debug)]
struct BucketWriter {
    objects: Arc<dyn ObjectStore>,
    lease: Arc<HeldLease>,
    tenure: Tenure,
}

impl BucketWriter {
    async fn put(&self, group: Group) -> Result<Appended> {
        let (path, payload) = (group_path(group.first), framed(group));
        let mut attempts = 0;
        loop {
            let put = self.objects.put_opts(&path, payload.clone(), PutMode::Create.into()).await;
            let Err(error) = put else { return Ok(Appended::Durably) };
            // No error proves that nothing landed, and "already exists" does not prove that
            // anything did. So look.
            match self.objects.get(&path).await {
                Ok(found) => {
                    let is_ours = found.bytes().await? == Bytes::from(payload);
                    return Ok(if is_ours { Appended::Durably } else { Appended::Outrun });
                }
                Err(_) if attempts + 1 < PUT_ATTEMPTS => attempts += 1,
                Err(_) => return Err(error.into()),
            }
        }
    }
}

#[async_trait]
impl LogWriter for BucketWriter {
    async fn append(&mut self, group: Group) -> Result<Appended> {
        let appended = self.put(group).await.map_err(StoreError::in_doubt)?;
        if appended == Appended::Durably {
            self.lease.check().await.map_err(StoreError::in_doubt)?;
        }
        Ok(appended)
    }

    /// Any object can be trimmed by itself.
    async fn cut(&mut self, _end: Version) -> Result<()> {
        self.lease.check().await
    }

    async fn resign(self: Box<Self>) -> Result<()> {
        self.tenure.end().await
    }
}
