//! One process's requests for objects: to a bucket, or to a folder that has not been synced.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use walkdir::WalkDir;

use super::medium::{Defect, write_file};
use super::process::{Fate, Process, injected};

/// A request that was given up may still reach a bucket this much later.
pub const LATE_REQUEST_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Objects(pub Arc<Process>);

impl Objects {
    fn file(&self, path: &Path) -> PathBuf {
        self.0.site.medium.root.join(path.as_ref())
    }

    async fn request<T>(
        &self,
        verb: &str,
        path: &Path,
        act: impl FnOnce(&Self, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (world, is_bucket) = (&self.0.site.world, !self.0.site.medium.is_folder);
        world.sleep(self.0.latency()).await;
        let was_sent = !self.0.is_dead();
        let outcome = match self.0.fate(format_args!("{verb} {path}")) {
            Fate::Succeeds => act(self, path),
            Fate::FailsAfter => act(self, path).and(Err(injected())),
            Fate::FailsBefore if is_bucket && was_sent && world.chance(0.5) => {
                let (this, path, verb) = (self.clone(), path.clone(), verb.to_owned());
                world.later(world.some_time(LATE_REQUEST_MAX), move || {
                    let landed = act(&this, &path).is_ok();
                    this.0.note(format_args!("{verb} {path} arrives late: {landed}"));
                });
                Err(injected())
            }
            // S3 answers so when two puts race, even if neither lands.
            Fate::FailsBefore if is_bucket && verb == "create" && world.chance(0.5) => {
                Err(io::Error::new(ErrorKind::AlreadyExists, injected()))
            }
            Fate::FailsBefore => Err(injected()),
        };
        if is_bucket {
            world.sleep(self.0.latency()).await;
        }
        let path = path.to_string();
        outcome.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NotFound { path, source: error.into() },
            ErrorKind::AlreadyExists => Error::AlreadyExists { path, source: error.into() },
            _ => Error::Generic { store: "simulated", source: error.into() },
        })
    }

    /// Makes room for a new file.
    fn clear(&self, path: &Path, overwrites: bool) -> io::Result<PathBuf> {
        let file = self.file(path);
        if file.exists() {
            if !overwrites && self.0.site.medium.defect != Some(Defect::IgnoresPutIfAbsent) {
                return Err(ErrorKind::AlreadyExists.into());
            }
            fs::remove_file(&file)?;
        }
        fs::create_dir_all(file.parent().unwrap())?;
        Ok(file)
    }

    fn meta(&self, location: Path) -> io::Result<ObjectMeta> {
        let found = self.file(&location).metadata()?;
        let modified = found.modified()?;
        let since = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (size, e_tag) = (found.len(), Some(format!("{:x}", since.as_nanos())));
        Ok(ObjectMeta { location, last_modified: modified.into(), size, e_tag, version: None })
    }

    fn all_under(&self, prefix: &Path) -> io::Result<Vec<ObjectMeta>> {
        let entries = WalkDir::new(self.file(prefix)).into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        let paths = files.map(|file| Path::from(self.0.site.medium.relative(file.path())));
        BTreeSet::from_iter(paths).into_iter().map(|path| self.meta(path)).collect()
    }

    /// In one or two pages, between which others may act.
    async fn list_in_pages(self, prefix: Path) -> Result<Vec<ObjectMeta>> {
        let mut found = self.request("list", &prefix, Self::all_under).await?;
        if found.len() > 1 && self.0.site.world.chance(0.2) {
            found.truncate(self.0.site.world.within(1..found.len()));
            let rest = self.request("list more of", &prefix, Self::all_under).await?;
            let last = found.last().unwrap().location.clone();
            found.extend(rest.into_iter().filter(|object| object.location > last));
        }
        Ok(found)
    }

    fn delete_now(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(self.file(path))?;
        if self.0.site.medium.defect == Some(Defect::DeletesNeighbours)
            && let Some(other) = self.all_under(&"data".into())?.pop()
            && path.as_ref().starts_with("data")
        {
            fs::remove_file(self.file(&other.location))?;
        }
        Ok(())
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated")
    }
}

#[async_trait]
impl ObjectStore for Objects {
    async fn put_opts(
        &self,
        to: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        let overwrites = opts.mode == PutMode::Overwrite;
        let put = move |this: &Self, to: &Path| {
            let site = &this.0.site;
            if payload.content_length() as u64 > site.medium.free_bytes() {
                return Err(ErrorKind::StorageFull.into());
            }
            write_file(&this.clear(to, overwrites)?, &Bytes::from(payload), site.world.now())?;
            Ok(PutResult { e_tag: this.meta(to.clone())?.e_tag, version: None })
        };
        self.request(if overwrites { "put" } else { "create" }, to, put).await
    }

    async fn put_multipart_opts(
        &self,
        _to: &Path,
        _opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("a database puts its own files whole")
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let read = |this: &Self, at: &Path| Ok((this.meta(at.clone())?, fs::read(this.file(at))?));
        let (meta, contents) = self.request("get", location, read).await?;
        options.check_preconditions(&meta)?;
        let range = options.range.map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
        let range = range.map_err(|e| Error::Generic { store: "simulated", source: e.into() })?;
        let part = Bytes::from(contents).slice(range.start as usize..range.end as usize);
        let payload = GetResultPayload::Stream(stream::iter([Ok(part)]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let this = this.clone();
            async move { this.request("delete", &path, Self::delete_now).await.map(|()| path) }
        };
        locations.map_ok(delete).try_buffered(4).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let found = self.clone().list_in_pages(prefix.cloned().unwrap_or_default()).boxed();
        found.map_ok(|found| stream::iter(found).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        let depth = prefix.parts().count() + 1;
        let found = self.clone().list_in_pages(prefix).await?;
        let (objects, deeper): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|object| object.location.parts().count() == depth);
        let folders = deeper.iter().map(|object| object.location.parts().take(depth).collect());
        let common_prefixes = BTreeSet::<Path>::from_iter(folders).into_iter().collect();
        Ok(ListResult { common_prefixes, objects })
    }

    /// As a hard link, which is also how a folder renames without overwriting.
    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (from, overwrites) = (self.file(from), options.mode == CopyMode::Overwrite);
        let link = move |this: &Self, to: &Path| {
            from.metadata()?;
            fs::hard_link(from, this.clear(to, overwrites)?)
        };
        self.request("link", to, link).await
    }
}
