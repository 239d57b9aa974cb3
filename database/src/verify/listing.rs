//! From storage to the catalog: each file that is there should have a use.
//!
//! The listing is streamed past the catalog, which is in memory anyway, and never held.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fulmar_catalog::{Catalog, DataFile, FileId};
use fulmar_exec::{INDEX_FOLDER, is_sound_index};
use fulmar_provider::DATA_FOLDER;
use fulmar_realtime::StoreError;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use object_store::Error::NotFound;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use tokio_util::task::AbortOnDropHandle;

use super::FindingKind::{Damaged, Orphaned};
use super::{Thoroughness, Verifier, files_at_once};
use crate::Result;
use crate::file_names::{id_in_index_name, id_in_name, written_at};

/// This many files that the catalog lacks are judged by one look at the newest catalog.
const STRAYS_AT_ONCE: usize = 1000;

/// The files that a catalog has, with their tables' names, and the paths of those it has retired.
struct Known<'a> {
    catalog: &'a Catalog,
    held: HashMap<FileId, (&'a str, &'a DataFile)>,
}

enum Use<'a> {
    Data(&'a DataFile),
    /// With the name of its table.
    Index(&'a str),
    /// An older version or a running query may need it.
    Retired,
}

impl<'a> Known<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let mut held = HashMap::new();
        for table in catalog.stored_tables() {
            held.extend(table.files.values().map(|file| (file.id, (&*table.name, &**file))));
        }
        Self { catalog, held }
    }

    fn use_of(&self, path: &Path) -> Option<Use<'a>> {
        let (id, is_index) = (id_of(path)?, is_index(path));
        match self.held.get(&id) {
            Some(&(table, _)) if is_index => Some(Use::Index(table)),
            Some(&(_, file)) => (file.name() == path.as_ref()).then_some(Use::Data(file)),
            None => {
                let retired = self.catalog.retired().get(&id)?;
                (is_index || retired.path == path.as_ref()).then_some(Use::Retired)
            }
        }
    }
}

fn is_index(path: &Path) -> bool {
    path.prefix_matches(&INDEX_FOLDER.into())
}

/// Of the data file that it is, or that it is an index of.
fn id_of(path: &Path) -> Option<FileId> {
    if is_index(path) { id_in_index_name(path.as_ref()) } else { id_in_name(path.as_ref()) }
}

impl Verifier {
    /// Checks indexes and finds orphans. Returns the files that are there with their right length.
    pub(super) async fn go_through_listing(
        self: &Arc<Self>,
        catalog: &Catalog,
    ) -> Result<HashSet<FileId>> {
        let (known, mut listing) = (Known::new(catalog), self.listing().await?);
        let (mut listed, mut strays) = (HashSet::new(), Vec::new());
        let mut index_checks = FuturesUnordered::new();
        while let Some(object) = listing.try_next().await.map_err(StoreError::from)? {
            match known.use_of(&object.location) {
                Some(Use::Data(file)) if file.bytes == object.size => drop(listed.insert(file.id)),
                Some(Use::Index(table)) if self.thoroughness == Thoroughness::Contents => {
                    let check = self.clone().check_index(object.location, table.to_owned());
                    index_checks.push(AbortOnDropHandle::new(tokio::spawn(check)));
                }
                Some(_) => {}
                None => strays.push(object.location),
            }
            if index_checks.len() >= files_at_once() {
                index_checks.try_next().await?.transpose()?;
            }
            if strays.len() == STRAYS_AT_ONCE {
                self.judge_strays(std::mem::take(&mut strays)).await?;
            }
        }
        while let Some(outcome) = index_checks.try_next().await? {
            outcome?;
        }
        self.judge_strays(strays).await?;
        Ok(listed)
    }

    /// The data files and indexes. Several tables' folders are listed at once.
    async fn listing(&self) -> Result<BoxStream<'static, object_store::Result<ObjectMeta>>> {
        let objects = self.store.objects().clone();
        let top = objects.list_with_delimiter(Some(&DATA_FOLDER.into())).await;
        let top = top.map_err(StoreError::from)?;
        let folders = stream::iter(top.common_prefixes.into_iter().chain([INDEX_FOLDER.into()]));
        let within = folders.map(move |folder: Path| objects.list(Some(&folder)));
        Ok(stream::iter(top.objects)
            .map(Ok)
            .chain(within.flatten_unordered(files_at_once()))
            .boxed())
    }

    async fn check_index(self: Arc<Self>, path: Path, table: String) -> Result<()> {
        let contents = match self.store.objects().get(&path).await {
            Err(NotFound { .. }) => return Ok(()),
            Ok(found) => found.bytes().await,
            Err(error) => Err(error),
        };
        if !is_sound_index(&contents.map_err(StoreError::from)?) {
            let detail = "the index fails its checksums; no row is lost, and a query that needs \
                          the damaged part rebuilds it. It is safe to delete";
            self.note(Damaged, self.full_path(path.as_ref()), Some(&table), detail);
        }
        Ok(())
    }

    /// The order matters. A writer that has gone has made its last commit, and a file that has left
    /// the catalog for good was deleted before that.
    async fn judge_strays(&self, mut strays: Vec<Path>) -> Result<()> {
        if strays.is_empty() {
            return Ok(());
        }
        let has_writer = self.store.has_leader().await?;
        let newest = self.store.latest().await?;
        let known = Known::new(&newest.catalog);
        strays.retain(|path| known.use_of(path).is_none());
        let objects = self.store.objects().clone();
        let heads = stream::iter(strays).map(move |path: Path| {
            let objects = objects.clone();
            async move { objects.head(&path).await }
        });
        let mut heads = heads.buffer_unordered(files_at_once()).boxed();
        while let Some(head) = heads.next().await {
            match head {
                Err(NotFound { .. }) => {}
                found => self.note_stray(&found.map_err(StoreError::from)?.location, has_writer),
            }
        }
        Ok(())
    }

    fn note_stray(&self, path: &Path, has_writer: bool) {
        let detail = match id_of(path).and_then(written_at) {
            Some(time) if has_writer && self.store.clock().since(time) < self.orphan_age => {
                self.report.lock().uncommitted += 1;
                return;
            }
            Some(_) => "no table has it; the writer will delete it in time",
            None => "the database did not write it, and will leave it alone",
        };
        self.note(Orphaned, self.full_path(path.as_ref()), None, detail);
    }
}
