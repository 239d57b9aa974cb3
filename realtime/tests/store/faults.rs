//! A bucket whose requests fail or stall on demand.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::RwLock;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// The put lands, and the caller gets an error.
    LostReply,
    /// The put does not land.
    LostRequest,
    /// The put does not land, and the caller hears that the name is taken, as from S3's 409.
    FalseConflict,
}

/// One process's connection to a bucket.
#[derive(Debug)]
pub struct Faulty {
    objects: Arc<dyn ObjectStore>,
    /// What happens to the next puts.
    pub faults: Mutex<VecDeque<Fault>>,
    /// Puts stall while this is held for writing.
    pub freeze: RwLock<()>,
}

impl Faulty {
    pub fn new(objects: &Arc<dyn ObjectStore>) -> Arc<Self> {
        Arc::new(Self {
            objects: objects.clone(),
            faults: Mutex::default(),
            freeze: RwLock::new(()),
        })
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(
        &self,
        to: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        drop(self.freeze.read().await);
        let fault = self.faults.lock().pop_front();
        let lost = || Error::Generic { store: "faulty", source: "connection reset".into() };
        match fault {
            None | Some(Fault::None) => self.objects.put_opts(to, payload, opts).await,
            Some(Fault::LostReply) => {
                self.objects.put_opts(to, payload, opts).await.and(Err(lost()))
            }
            Some(Fault::LostRequest) => Err(lost()),
            Some(Fault::FalseConflict) => {
                Err(Error::AlreadyExists { path: to.to_string(), source: lost().into() })
            }
        }
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(to, opts).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.objects.get_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
