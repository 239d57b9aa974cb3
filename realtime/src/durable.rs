//! A local folder as an object store whose finished writes survive a power cut.
//!
//! [`LocalFileSystem`] never syncs. Here each object is written in a staging folder, synced, moved
//! into place, and then its folders are synced. So an object is there whole or not at all.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, UploadPart,
};
use uuid::Uuid;

use crate::root::Anchor;

const STAGING_FOLDER: &str = ".staging";

/// Syncs a file, or the entries of a folder.
pub(crate) fn sync_path(path: &std::path::Path) -> std::io::Result<()> {
    File::open(path)?.sync_all()
}

#[derive(Clone, Debug)]
pub(crate) struct DurableFolder {
    files: Arc<LocalFileSystem>,
    root: PathBuf,
    /// Unset until the folder is known to be a database.
    anchor: Option<Arc<Anchor>>,
}

impl DurableFolder {
    pub fn new(root: &std::path::Path) -> Result<Self> {
        let files = Arc::new(LocalFileSystem::new_with_prefix(root)?);
        Ok(Self { files, root: root.into(), anchor: None })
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
        Ok(Path::from(STAGING_FOLDER).join(Uuid::new_v4().to_string()))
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
    async fn sync(&self, location: &Path, ancestors: Range<usize>) -> Result<()> {
        let path = self.files.path_to_filesystem(location)?;
        let synced = tokio::task::spawn_blocking(move || {
            path.ancestors().take(ancestors.end).skip(ancestors.start).try_for_each(sync_path)
        });
        synced.await?.map_err(failure)
    }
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
        let (staged, overwrite) = (self.staging_path()?, opts.mode == PutMode::Overwrite);
        let result = self.files.put_opts(&staged, payload, opts).await?;
        self.move_into_place(&staged, to, overwrite).await?;
        Ok(result)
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
        self.files.delete_stream(locations.boxed())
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
