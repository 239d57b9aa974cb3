//! What is asked of a bucket, with and without a local disk beneath the reader. The bucket is in
//! memory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fulmar_database::{Database, ErrorKind, Options};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::answer;
use crate::crowds::bucket::Watched;

/// One file of one row group, most of which is its last column.
const CREATE: &str = "CREATE TABLE t WITH (sort_by = 'n') AS
    SELECT value AS n, value % 7 AS k, sin(value) AS noise FROM range(120000)";
const SCAN: &str = "SELECT sum(n), sum(k), max(noise), min(noise) FROM t WHERE noise < 0.5";

async fn open(bucket: &Arc<Watched>, disk: Option<(&Path, &str)>) -> Database {
    let mut options = Options::default();
    options.store.bucket = Some(bucket.clone());
    options.upkeep.interval = Duration::from_secs(3600);
    options.set("fulmar.column_cache", "false").unwrap();
    if let Some((folder, size)) = disk {
        options.set("fulmar.disk_cache_folder", folder.to_str().unwrap()).unwrap();
        options.set("fulmar.disk_cache_size", size).unwrap();
    }
    Database::open_with("s3://in-memory/db", options).await.unwrap()
}

/// A bucket, and the answer to [`SCAN`] without a disk.
async fn filled() -> (Arc<Watched>, String) {
    let bucket = Arc::default();
    let database = open(&bucket, None).await;
    run(&database, CREATE).await;
    run(&database, "CHECKPOINT").await;
    let right = run(&database, SCAN).await;
    database.close().await.unwrap();
    (bucket, right)
}

async fn run(database: &Database, sql: &str) -> String {
    answer(database.session().sql(sql).await).await.unwrap()
}

/// Checks the answer to [`SCAN`], and counts its requests for data files.
async fn requests(database: &Database, bucket: &Watched, right: &str) -> usize {
    bucket.reads.lock().unwrap().clear();
    assert_eq!(run(database, SCAN).await, right);
    bucket.reads.lock().unwrap().len()
}

fn blocks(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.join("fulmar-blocks")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn a_warm_query_reads_no_metadata() {
    let (bucket, _) = filled().await;
    let database = open(&bucket, None).await;
    let size: u64 = run(&database, "SELECT bytes FROM system.files").await.parse().unwrap();
    for (start, metadata_requests) in [(1000, 2), (1000, 0), (50_000, 0)] {
        bucket.reads.lock().unwrap().clear();
        let sql = format!("SELECT sum(k) FROM t WHERE n >= {start} AND n < {}", start + 70);
        assert_eq!(run(&database, &sql).await, "210");
        // The footer and the page index follow `noise`, which the query does not read.
        let reads = bucket.reads.lock().unwrap().clone();
        let of_metadata = reads.iter().filter(|range| range.end > size * 3 / 4).count();
        assert!(of_metadata == metadata_requests && reads.len() > of_metadata, "{reads:?}");
    }
}

#[tokio::test]
async fn blocks_are_private_outlive_the_process_and_go_with_their_file() {
    let ((bucket, right), folder) = (filled().await, tempfile::tempdir().unwrap());
    let disk = Some((folder.path(), "100MB"));
    let database = open(&bucket, disk).await;
    assert!(requests(&database, &bucket, &right).await > 0);
    assert_eq!(requests(&database, &bucket, &right).await, 0);
    let listed = "SELECT entries, hits > 0, misses > 0 FROM system.caches WHERE name = 'disk'";
    let kept = blocks(folder.path());
    assert_eq!(run(&database, listed).await, format!("{} true true", kept.len()));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(kept[0].parent().unwrap()), mode(&kept[0])), (0o700, 0o600));
    database.close().await.unwrap();
    drop(database);

    let database = open(&bucket, disk).await;
    assert_eq!(requests(&database, &bucket, &right).await, 0);
    run(&database, "DROP TABLE t").await;
    run(&database, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(blocks(folder.path()), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn blocks_that_are_torn_damaged_swapped_or_gone_are_fetched_again() {
    let ((bucket, right), folder) = (filled().await, tempfile::tempdir().unwrap());
    let database = open(&bucket, Some((folder.path(), "100MB"))).await;
    requests(&database, &bucket, &right).await;
    let harms: [fn(&[PathBuf]); 5] = [
        |blocks| fs::write(&blocks[0], &fs::read(&blocks[0]).unwrap()[..100]).unwrap(),
        |blocks| fs::write(&blocks[0], b"").unwrap(),
        |blocks| {
            let mut bytes = fs::read(&blocks[0]).unwrap();
            bytes[50] ^= 1;
            fs::write(&blocks[0], bytes).unwrap();
        },
        |blocks| fs::write(&blocks[0], fs::read(&blocks[1]).unwrap()).unwrap(),
        |blocks| fs::remove_file(&blocks[0]).unwrap(),
    ];
    for harm in harms {
        harm(&blocks(folder.path()));
        assert!(requests(&database, &bucket, &right).await > 0);
        assert_eq!(requests(&database, &bucket, &right).await, 0);
    }
    fs::remove_dir_all(folder.path().join("fulmar-blocks")).unwrap();
    assert!(requests(&database, &bucket, &right).await > 0);
}

#[tokio::test]
async fn damage_in_the_bucket_is_not_kept() {
    let ((bucket, right), folder) = (filled().await, tempfile::tempdir().unwrap());
    let listed: Vec<_> = bucket.list(Some(&"data".into())).try_collect().await.unwrap();
    let path = &listed[0].location;
    let sound = bucket.get(path).await.unwrap().bytes().await.unwrap();
    let mut damaged = sound.to_vec();
    damaged[sound.len() / 2] ^= 1;
    bucket.put(path, damaged.into()).await.unwrap();
    let database = open(&bucket, Some((folder.path(), "100MB"))).await;
    let error = answer(database.session().sql(SCAN).await).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    bucket.put(path, sound.into()).await.unwrap();
    assert!(requests(&database, &bucket, &right).await > 0);
}

#[tokio::test]
async fn the_folder_keeps_within_its_size() {
    let ((bucket, right), folder) = (filled().await, tempfile::tempdir().unwrap());
    for (size, bytes_max) in [("100MB", 100_000_000), ("600KB", 600_000), ("1KB", 1000)] {
        let database = open(&bucket, Some((folder.path(), size))).await;
        requests(&database, &bucket, &right).await;
        let sizes = blocks(folder.path()).into_iter().map(|it| fs::metadata(it).unwrap().len());
        let used: u64 = sizes.sum();
        assert!(used <= bytes_max && (used > 0 || size == "1KB"), "{used} of {size}");
        database.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_folder_that_cannot_be_made_is_refused() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    fs::write(folder.path().join("file"), b"").unwrap();
    options.disk_cache_folder = Some(folder.path().join("file"));
    let error = Database::open_with(folder.path().join("db"), options).await.unwrap_err();
    assert!(error.to_string().contains("fulmar.disk_cache_folder"), "{error}");
}
