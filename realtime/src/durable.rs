//! A local folder as an object store whose finished writes survive a power cut.
//!
//! object_store never syncs. Here each object is written in a staging folder, synced, moved
//! into place, and then its folders are synced. So an object is there whole or not at all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, UploadPart,
};

use crate::disk::is_full;
use crate::reserve::{Reserve, SMALL_BYTES};
use crate::root::Anchor;
use crate::{Clock, Disk, StoreError, StoreOptions};

const STAGING_FOLDER: &str = ".staging";

#[derive(Clone, Debug)]
pub(crate) struct DurableFolder {
    files: Arc<dyn ObjectStore>,
    pub root: PathBuf,
    disk: Arc<dyn Disk>,
    clock: Arc<dyn Clock>,
    pub reserve: Arc<Reserve>,
    /// Unset until the folder is known to be a database.
    anchor: Option<Arc<Anchor>>,
}

impl DurableFolder {
    pub fn new(root: &std::path::Path, options: &StoreOptions) -> Result<Self> {
        let (disk, clock) = (options.disk.clone(), options.clock.clone());
        let (files, reserve) = (disk.objects(root)?, Arc::new(Reserve::new(disk.clone(), root)));
        Ok(Self { files, root: root.into(), disk, clock, reserve, anchor: None })
    }

    /// From now on, nothing is changed once the path leads to another database, or to none.
    pub fn anchored(self) -> crate::Result<Self> {
        Ok(Self { anchor: Some(Arc::new(Anchor::new(&self.root)?)), ..self })
    }

    pub fn check_is_in_place(&self) -> crate::Result<()> {
        self.anchor.as_deref().map_or(Ok(()), Anchor::check)
    }

    fn check_may_change(&self) -> Result<()> {
        self.check_is_in_place().map_err(failure)
    }

    /// Deletes what writes that were killed before `time` left behind.
    pub async fn delete_staged_before(&self, time: SystemTime) -> std::io::Result<()> {
        let mut entries = tokio::fs::read_dir(self.root.join(STAGING_FOLDER)).await?;
        while let Some(entry) = entries.next_entry().await? {
            if entry.metadata().await?.modified()? < time {
                tokio::fs::remove_file(entry.path()).await?;
            }
        }
        Ok(())
    }

    fn staging_path(&self) -> Result<Path> {
        self.check_may_change()?;
        Ok(Path::from(STAGING_FOLDER).join(self.clock.random_id().to_string()))
    }

    async fn put_once(
        &self,
        to: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        let (staged, overwrite) = (self.staging_path()?, opts.mode == PutMode::Overwrite);
        let result = self.files.put_opts(&staged, payload, opts).await?;
        self.move_into_place(&staged, to, overwrite).await?;
        Ok(result)
    }

    async fn move_into_place(&self, staged: &Path, to: &Path, overwrite: bool) -> Result<()> {
        let moved = async {
            self.sync(staged, 0..1).await?;
            self.check_may_change()?;
            match overwrite {
                true => self.files.rename(staged, to).await,
                false => self.files.rename_if_not_exists(staged, to).await,
            }
        };
        if let Err(error) = moved.await {
            self.files.delete(staged).await.ok();
            return Err(error);
        }
        // Any folder on the way may be new.
        self.sync(to, 1..to.parts().count() + 1).await
    }

    /// Syncs these ancestors of an object, of which the first is itself.
    pub async fn sync(&self, location: &Path, ancestors: Range<usize>) -> Result<()> {
        let (path, disk) = (self.root.join(location.as_ref()), self.disk.clone());
        let synced = tokio::task::spawn_blocking(move || {
            let mut paths = path.ancestors().take(ancestors.end).skip(ancestors.start);
            paths.try_for_each(|path| disk.sync_path(path))
        });
        synced.await?.map_err(failure)
    }
}

fn found_no_room(error: &Error) -> bool {
    let first: &(dyn std::error::Error + 'static) = error;
    let mut causes = std::iter::successors(Some(first), |&error| error.source());
    causes.any(|cause| cause.downcast_ref().is_some_and(is_full))
}

fn failure(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic { store: "folder", source: Box::new(error) }
}

impl fmt::Display for DurableFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for DurableFolder {
    async fn put_opts(
        &self,
        to: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        let is_small = payload.content_length() <= SMALL_BYTES;
        if !is_small {
            self.reserve.check().map_err(failure)?;
        }
        let mut outcome = self.put_once(to, payload.clone(), opts.clone()).await;
        if is_small && outcome.as_ref().is_err_and(found_no_room) {
            self.reserve.spend();
            outcome = self.put_once(to, payload, opts).await;
        }
        match outcome {
            Err(error) if found_no_room(&error) => Err(failure(StoreError::disk_full(&self.root))),
            outcome => outcome,
        }
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let staged = self.staging_path()?;
        let parts = self.files.put_multipart_opts(&staged, opts).await?;
        Ok(Box::new(DurableUpload { folder: self.clone(), parts, staged, to: to.clone() }))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let staged = self.staging_path()?;
        self.files.copy(from, &staged).await?;
        self.move_into_place(&staged, to, options.mode == CopyMode::Overwrite).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.files.get_ranges(location, ranges).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let folder = self.clone();
        let locations = locations.map(move |location| folder.check_may_change().and(location));
        let (folder, deletions) = (self.clone(), self.files.delete_stream(locations.boxed()));
        let synced = async move {
            let mut outcomes: Vec<_> = deletions.collect().await;
            // Or a power cut could bring back what has been erased.
            let one_in_each_folder: BTreeMap<_, _> =
                outcomes.iter().flatten().map(|path| (path.parent(), path.clone())).collect();
            for path in one_in_each_folder.into_values() {
                outcomes.extend(folder.sync(&path, 1..2).await.err().map(Err));
            }
            stream::iter(outcomes)
        };
        stream::once(synced).flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }
}

#[derive(Debug)]
struct DurableUpload {
    folder: DurableFolder,
    parts: Box<dyn MultipartUpload>,
    staged: Path,
    to: Path,
}

#[async_trait]
impl MultipartUpload for DurableUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let result = self.parts.complete().await?;
        self.folder.move_into_place(&self.staged, &self.to, true).await?;
        Ok(result)
    }

    async fn abort(&mut self) -> Result<()> {
        self.parts.abort().await
    }
}
