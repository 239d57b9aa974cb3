//! Data files between being written and being committed.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use fulmar_catalog::{CatalogError, Change, DataFile, FileId, Version};
use fulmar_realtime::{Store, StoreError, Trace, Transaction, Unchanged};
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use super::trace::Origins;

/// The folder of a database that holds its data files, as `data/<table id>/<file id>.parquet`.
pub const DATA_FOLDER: &str = "data";

const REMOVALS_AT_ONCE: usize = 16;

/// The objects that one write has put. They are removed when its last task lets go of this.
#[derive(Debug)]
pub(super) struct Uploads {
    objects: Arc<dyn ObjectStore>,
    paths: Mutex<Vec<Path>>,
    /// Keeps `VACUUM` from taking them for leftovers.
    _under_way: Arc<FileId>,
}

impl Uploads {
    pub(super) fn new(store: &Store) -> Arc<Self> {
        Arc::new(Self {
            objects: store.objects().clone(),
            paths: Mutex::default(),
            _under_way: store.begin_write(),
        })
    }

    /// Puts an object at this path within the database, and returns the path.
    pub(super) async fn put(&self, name: String, contents: Bytes) -> Result<String> {
        // A put that fails may still have landed.
        self.paths.lock().push(name.as_str().into());
        let put = self.objects.put(&name.as_str().into(), contents.into()).await;
        put.map_err(|error| {
            let cause = StoreError::from(error);
            StoreError::Unavailable(format!("cannot write {name} in the database: {cause}"))
        })?;
        Ok(name)
    }

    /// Takes on objects that another process has put.
    pub(super) fn adopt(&self, names: Vec<String>) {
        self.paths.lock().extend(names.into_iter().map(Path::from));
    }

    pub(super) fn take_paths(&self) -> Vec<Path> {
        std::mem::take(&mut self.paths.lock())
    }

    pub(super) async fn remove(&self) {
        remove(self.objects.clone(), self.take_paths()).await;
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        let paths = self.take_paths();
        if let (false, Ok(runtime)) = (paths.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(remove(self.objects.clone(), paths));
        }
    }
}

/// What this fails to remove is an orphan, which garbage collection finds later.
async fn remove(objects: Arc<dyn ObjectStore>, paths: Vec<Path>) {
    let objects = &objects;
    let remove = |path| async move {
        if let Err(error) = objects.delete(&path).await {
            tracing::debug!(%path, %error, "an unused data file was left behind");
        }
    };
    stream::iter(paths).for_each_concurrent(REMOVALS_AT_ONCE, remove).await;
}

/// Files that are written but not committed. Dropping its last copy removes them.
#[derive(Clone, Debug)]
pub struct NewFiles {
    pub(super) store: Arc<Store>,
    pub(super) uploads: Arc<Uploads>,
    pub(super) files: Vec<DataFile>,
    pub(super) origins: Arc<Origins>,
    /// How many rows went into them. An aggregating table's files may have fewer.
    pub(super) rows_given: u64,
}

impl NewFiles {
    pub fn files(&self) -> &[DataFile] {
        &self.files
    }

    /// Where their rows came from. It is empty unless they were merged or written with addresses.
    pub fn trace(&self) -> Arc<dyn Trace> {
        self.origins.clone()
    }

    pub async fn remove_unless_committed(self) {
        self.uploads.remove().await;
    }

    /// Commits the changes that `changes` makes of the files. A refusal removes the files.
    pub async fn commit(
        self,
        changes: impl FnOnce(Vec<DataFile>) -> Vec<Change>,
    ) -> fulmar_realtime::Result<Version> {
        let transaction = Transaction { changes: changes(self.files), ..Transaction::default() };
        commit_with_uploads(&self.store, transaction, Unchanged::default(), &[self.uploads]).await
    }

    /// Commits changes that bring the files of several writes.
    pub async fn commit_all(
        store: &Store,
        writes: Vec<Self>,
        changes: Vec<Change>,
    ) -> fulmar_realtime::Result<Version> {
        let uploads: Vec<_> = writes.into_iter().map(|write| write.uploads).collect();
        let transaction = Transaction { changes, ..Transaction::default() };
        commit_with_uploads(store, transaction, Unchanged::default(), &uploads).await
    }
}

/// Commits a transaction that brings these files. A refusal removes them, unless it is for an altered
/// table: then they stay while the caller has them, who may try again.
pub(super) async fn commit_with_uploads(
    store: &Store,
    transaction: Transaction,
    condition: Unchanged,
    uploads: &[Arc<Uploads>],
) -> fulmar_realtime::Result<Version> {
    // From here the commit may land even if this future is dropped, so the files must stay.
    let paths: Vec<_> = uploads.iter().map(|uploads| uploads.take_paths()).collect();
    let outcome = store.commit_if(transaction, condition).await;
    match &outcome {
        Err(StoreError::Catalog(CatalogError::Altered(_))) => {
            uploads.iter().zip(paths).for_each(|(own, paths)| own.paths.lock().extend(paths));
        }
        Err(
            StoreError::Catalog(_)
            | StoreError::Invalid(_)
            | StoreError::Locked { .. }
            | StoreError::NotLeader(_)
            | StoreError::Unavailable(_),
        ) => remove(store.objects().clone(), paths.concat()).await,
        _ => {}
    }
    outcome
}
