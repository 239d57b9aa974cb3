//! Crowds that stream a table from a bucket, which counts and holds back their requests.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use fulmar_database::{Database, ErrorKind, Options};
use futures::future::join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::{Notify, RwLock};
use tokio::time::{sleep, timeout};

use super::{PATIENCE, ask, fill, options, total};
use crate::cancelling::start;

pub(super) async fn filled(mut options: Options) -> (Database, Arc<Watched>) {
    let bucket = Arc::new(Watched::default());
    options.store.bucket = Some(bucket.clone());
    options.set("fulmar.column_cache", "false").unwrap();
    let database = Database::open_with("s3://in-memory/db", options).await.unwrap();
    fill(&database.session()).await;
    // From here on, the files' footers are at hand.
    ask(&database.session(), &total(1).0).await.unwrap();
    (database, bucket)
}

#[tokio::test]
async fn thirty_two_scans_fetch_at_most_twice_the_bytes_of_one() {
    let (database, bucket) = filled(options()).await;
    let session = database.session();
    session.set("fulmar.crowd_min", "2").unwrap();
    let fetched_by = async |scans: usize| {
        let (queries, right): (Vec<_>, Vec<_>) = (0..scans).map(|n| total(500 + n)).unzip();
        let before = bucket.bytes.load(Relaxed);
        let answers = join_all(queries.iter().map(|sql| ask(&session, sql))).await;
        assert_eq!(Vec::from_iter(answers.into_iter().map(|it| it.unwrap())), right);
        bucket.bytes.load(Relaxed) - before
    };
    let (one, many) = (fetched_by(1).await, fetched_by(32).await);
    assert!(0 < one && many <= 2 * one, "one fetched {one} bytes, and 32 fetched {many}");
    session.set("fulmar.shared_scans", "false").unwrap();
    assert!(fetched_by(4).await > 3 * one);
}

#[tokio::test]
async fn a_pass_fetches_more_chunks_at_once_than_it_has_threads() {
    let (database, bucket) = filled(options()).await;
    let session = database.session();
    session.set("datafusion.execution.target_partitions", "1").unwrap();
    for _ in 0..4 {
        ask(&session, "INSERT INTO t VALUES (1, 0, 0, 0), (2, 999, 0, 0)").await.unwrap();
        ask(&session, "CHECKPOINT").await.unwrap();
    }
    let (sql, _) = total(500);
    let right = ask(&session, &sql).await.unwrap();
    bucket.files_at_once.store(0, Relaxed);
    bucket.is_distant.store(true, Relaxed);
    assert_eq!(ask(&session, &sql).await.unwrap(), right);
    assert!(bucket.files_at_once.load(Relaxed) > 2, "{:?}", bucket.files_at_once);
}

#[tokio::test]
async fn those_that_are_cancelled_leave_at_once_and_the_others_go_on() {
    let (database, bucket) = filled(options()).await;
    let held = bucket.gate.write().await;
    let mut crowd = Vec::from_iter((1..7).map(|n| {
        let (session, (sql, right)) = (Arc::new(database.session()), total(n * 100));
        (start(&session, &sql), session, right)
    }));
    timeout(PATIENCE, bucket.held_back.notified()).await.unwrap();
    // The first to come are the likeliest to be fetching for the others.
    for (query, session, _) in crowd.drain(..3) {
        session.canceller().cancel();
        let outcome = timeout(PATIENCE, query).await.unwrap().unwrap();
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
    }
    drop(held);
    for (query, _, right) in crowd {
        assert_eq!(timeout(PATIENCE, query).await.unwrap().unwrap().unwrap(), right);
    }
}

#[tokio::test]
async fn a_query_that_is_not_polled_while_it_loads_a_column_holds_up_nobody() {
    let (database, bucket) = filled(options()).await;
    let session = database.session();
    session.set("fulmar.column_cache", "true").unwrap();
    session.set("fulmar.shared_scans", "false").unwrap();
    // The first to read a column streams it, and the second loads it for all.
    let sql = "SELECT sum(k) FROM t WHERE k < 3";
    let right = ask(&session, sql).await.unwrap();
    let (held, mut neglected) = (bucket.gate.write().await, pin!(ask(&session, sql)));
    tokio::select! {
        _ = &mut neglected => panic!("it has nothing to answer from"),
        () = bucket.held_back.notified() => drop(held),
    }
    assert_eq!(timeout(PATIENCE, ask(&session, sql)).await.unwrap().unwrap(), right);
    assert_eq!(neglected.await.unwrap(), right);
}

#[derive(Debug, Default)]
pub struct Watched {
    objects: InMemory,
    pub log_listings: AtomicU64,
    /// Fetched from data files.
    bytes: AtomicU64,
    pub reads: Mutex<Vec<std::ops::Range<u64>>>,
    is_distant: AtomicBool,
    being_read: Mutex<Vec<Path>>,
    files_at_once: AtomicUsize,
    /// Reads of data files wait while this is held for writing.
    pub gate: RwLock<()>,
    pub held_back: Notify,
}

impl Watched {
    /// The same objects, with a gate and counters of its own.
    pub fn another_view(&self) -> Self {
        Self { objects: self.objects.clone(), ..Self::default() }
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("watched")
    }
}

#[async_trait]
impl ObjectStore for Watched {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let reply = self.objects.get_opts(location, options).await?;
        if location.extension() == Some("parquet") {
            if self.gate.try_read().is_err() {
                self.held_back.notify_one();
            }
            drop(self.gate.read().await);
            self.bytes.fetch_add(reply.range.end - reply.range.start, Relaxed);
            self.reads.lock().unwrap().push(reply.range.clone());
            // As in a real bucket, others run while a request is under way.
            let being_read = || self.being_read.lock().unwrap();
            being_read().push(location.clone());
            self.files_at_once.fetch_max(BTreeSet::from_iter(&*being_read()).len(), Relaxed);
            match self.is_distant.load(Relaxed) {
                true => sleep(Duration::from_millis(500)).await,
                false => tokio::task::yield_now().await,
            }
            being_read().retain(|path| path != location);
        }
        Ok(reply)
    }

    async fn put_opts(
        &self,
        to: &Path,
        payload: PutPayload,
        opts: PutOptions,
    ) -> Result<PutResult> {
        self.objects.put_opts(to, payload, opts).await
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(to, opts).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.log_listings.fetch_add((prefix == Some(&"log".into())).into(), Relaxed);
        let listing = self.objects.list(prefix);
        stream::once(tokio::task::yield_now().map(|()| listing)).flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
