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
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::frame::{HEADER_BYTES, Header};
use super::lease::Candidate;
use super::{
    Appended, Group, LOG_FOLDER, LOG_SUFFIX, Log, LogReader, LogWriter, READ_BYTES, Read,
    number_in_name, numbered_name,
};
use crate::root::delete_all;
use crate::{Result, StoreError, StoreOptions};

const TRIMMED_PREFIX: &str = "trimmed-";
/// A listing stops after this many groups, since days of history may follow.
const LISTED_MAX: usize = 1000;
const CONCURRENT_GETS: usize = 32;
/// On top of the client's own retries.
const PUT_ATTEMPTS: u32 = 3;

#[derive(Debug)]
pub(crate) struct BucketLog {
    objects: Arc<dyn ObjectStore>,
    candidate: Arc<Candidate>,
}

impl BucketLog {
    pub fn new(objects: Arc<dyn ObjectStore>, options: &StoreOptions) -> Self {
        Self { candidate: Arc::new(Candidate::new(objects.clone(), options)), objects }
    }
}

#[async_trait]
impl Log for BucketLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        Box::new(BucketReader { objects: self.objects.clone(), last: version, listed: Vec::new() })
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let (objects, candidate) = (self.objects.clone(), self.candidate.clone());
        let epoch = candidate.acquire().await?;
        let stop = CancellationToken::new();
        let tenure = tokio::spawn(hold(candidate.clone(), epoch, stop.clone()));
        Ok(Box::new(BucketWriter { objects, candidate, epoch, tenure, stop: stop.drop_guard() }))
    }

    async fn has_leader(&self) -> Result<bool> {
        self.candidate.is_any_lease_running().await
    }

    fn is_unrivalled(&self) -> bool {
        self.candidate.holds_lease()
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

    fn group_overhead_bytes(&self) -> usize {
        64 << 10
    }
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
                    found = objects.list_with_offset(Some(&folder), &group_path(Version(u64::MAX)));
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
        let mut fetched = stream::iter(fetches).buffered(CONCURRENT_GETS);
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
    let header = Header::decode(&bytes, 0);
    match header.map_err(|error| StoreError::unreadable(&object.location, error))? {
        Some(header) if header.describes(&bytes[HEADER_BYTES..]) => {
            let payload = bytes.slice(HEADER_BYTES..);
            Ok(Some(Group { first: header.first, count: header.count, payload }))
        }
        _ => Err(StoreError::damaged(&object.location, "its checksum does not match")),
    }
}

/// Renews the lease until `stop`, and then releases it. So a writer that is only dropped frees it too.
async fn hold(candidate: Arc<Candidate>, epoch: u64, stop: CancellationToken) -> Result<()> {
    // A renewal is not cut short, or it might land after the release and undo it.
    while stop.run_until_cancelled(candidate.clock.sleep(candidate.duration / 5)).await.is_some() {
        if candidate.holds_lease()
            && let Err(error) = candidate.renew(epoch).await
        {
            tracing::warn!(%error, "the lease on the database could not be renewed");
        }
    }
    candidate.release(epoch).await
}

#[derive(Debug)]
struct BucketWriter {
    objects: Arc<dyn ObjectStore>,
    candidate: Arc<Candidate>,
    epoch: u64,
    tenure: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl BucketWriter {
    async fn put(&self, group: Group) -> Result<Appended> {
        let path = group_path(group.first);
        let header = Bytes::copy_from_slice(&Header::of(&group).encode(0));
        let payload = PutPayload::from_iter([header, group.payload]);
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
            self.candidate.check(self.epoch).await.map_err(StoreError::in_doubt)?;
        }
        Ok(appended)
    }

    /// Any object can be trimmed by itself.
    async fn cut(&mut self, _end: Version) -> Result<()> {
        self.candidate.check(self.epoch).await
    }

    async fn resign(self: Box<Self>) -> Result<()> {
        let Self { tenure, stop, .. } = *self;
        drop(stop);
        tenure.await.map_err(|error| StoreError::Unavailable(error.to_string()))?
    }
}
