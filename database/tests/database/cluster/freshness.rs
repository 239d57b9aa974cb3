//! What a node that does not lead sees, and what that costs it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use fulmar_database::{Database, Session};
use futures::future::join_all;

use super::{Cluster, node_options};
use crate::answer;
use crate::crowds::bucket::Watched;

async fn run(session: &Session, sql: &str) -> String {
    answer(session.sql(sql).await).await.unwrap()
}

#[tokio::test]
async fn queries_see_every_write_and_share_their_look_at_the_log() {
    let (bucket, mut options) = (Arc::new(Watched::default()), node_options());
    options.store.bucket = Some(bucket.clone());
    let open = || Database::open_with("s3://in-memory/db", options.clone());
    let (leader, follower) = (open().await.unwrap(), open().await.unwrap());
    let (writer, reader, count) = (leader.session(), follower.session(), "SELECT count(*) FROM t");
    run(&writer, "CREATE TABLE t (n INT)").await;
    // Upkeep may add a listing or two of its own.
    let listings_by = async |queries: usize, at_once: usize, wanted: &str| {
        let before = bucket.log_listings.load(Relaxed);
        for _ in 0..queries / at_once {
            let answers = join_all((0..at_once).map(|_| run(&reader, count))).await;
            assert!(answers.iter().all(|answer| answer == wanted), "{answers:?}");
        }
        bucket.log_listings.load(Relaxed) - before
    };
    run(&writer, "INSERT INTO t VALUES (1)").await;
    assert!(listings_by(40, 40, "1").await < 10);
    assert!(listings_by(20, 1, "1").await >= 20);
    reader.set("fulmar.max_staleness", "1min").unwrap();
    assert!(listings_by(20, 1, "1").await < 5);

    // Only lone queries may be stale.
    run(&writer, "INSERT INTO t VALUES (2)").await;
    assert_eq!(run(&reader, "INSERT INTO t SELECT * FROM t").await, "2");
    assert_eq!(run(&reader, count).await, "4");
    run(&writer, "INSERT INTO t VALUES (3)").await;
    run(&reader, "BEGIN").await;
    assert_eq!(run(&reader, count).await, "5");
    run(&reader, "COMMIT").await;
    assert!(reader.set("fulmar.max_staleness", "61s").is_err());

    // A login's look at the log counts only if it came after the request, and only once.
    reader.reset("fulmar.max_staleness").unwrap();
    for wanted in ["6", "7"] {
        run(&writer, "INSERT INTO t VALUES (4)").await;
        if wanted == "6" {
            reader.note_request(Instant::now());
        }
        assert_eq!(run(&reader, count).await, wanted);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn vacuum_spares_the_files_that_another_node_reads() {
    let cluster = Cluster::start(2).await;
    for sql in ["CREATE TABLE t AS SELECT value AS n FROM range(10)", "CHECKPOINT"] {
        cluster.run(0, sql).await;
    }
    let (reader, vacuum) = (cluster.nodes[1].session(), "VACUUM RETAIN 0 HOURS");
    run(&reader, "BEGIN").await;
    run(&reader, "SELECT count(*) FROM t").await;
    cluster.run(0, "DELETE FROM t WHERE n = 5").await;
    assert!(cluster.run(0, vacuum).await.contains("; held 1 "));
    assert_eq!(run(&reader, "SELECT sum(n) FROM t").await, "45");
    run(&reader, "COMMIT").await;
    assert!(!cluster.run(0, vacuum).await.contains("; held "));
}
