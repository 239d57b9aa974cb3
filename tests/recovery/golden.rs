//! Databases that earlier releases wrote must open in this one.
//!
//! Those in `golden/` stand for users' data, so never write them again: add one for each new format.
//! Those of format 1 have a compacted file, a checkpoint that holds memtable rows, and a log after
//! it. That of format 2 is one of them, given a user in a checkpoint and a grant in the log. That of
//! format 3 has table options, altered columns, deleted rows, keys, jobs and a source, both in its
//! checkpoints and in a log that was never trimmed. That of format 4 has, in the same way, an
//! aggregating table, materialized views, widened and retyped columns, and all its versions.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fulmar_catalog::{Change, ReceiptKey, SourceChange};
use fulmar_realtime::{Store, Transaction};
use object_store::local::LocalFileSystem;
use tempfile::TempDir;

use super::rig::*;
use crate::text::rows_as_text;

fn copy_of(name: &str) -> TempDir {
    fn copy(from: &Path, to: &Path) {
        if from.is_file() {
            fs::copy(from, to).unwrap();
            return;
        }
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy(&entry.path(), &to.join(entry.file_name()));
        }
    }
    let folder = TempDir::new().unwrap();
    copy(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recovery/golden").join(name),
        folder.path(),
    );
    folder
}

async fn check(place: Place) {
    let rig = Rig::open(&place, by_hand()).await;
    let snapshot = rig.store.current();
    assert_eq!(snapshot.catalog.table_named("t").unwrap().definition.layout, sorted());
    assert_eq!(snapshot.catalog.view("v"), Some("SELECT n FROM t"));
    assert_eq!(rig.numbers().await, Vec::from_iter(1..=9));
    rig.insert([10]).await;
    rig.upkeep.optimize(TABLE).await.unwrap();
    assert_eq!(Rig::open(&place, by_hand()).await.numbers().await, Vec::from_iter(1..=10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_format_1_opens() {
    let copy = copy_of("format-1-folder");
    check(Place::Folder(copy.path().into())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bucket_in_format_1_opens() {
    let copy = copy_of("format-1-bucket");
    check(Place::Bucket(Arc::new(LocalFileSystem::new_with_prefix(copy.path()).unwrap()))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_format_2_opens() {
    let copy = copy_of("format-2-folder");
    let database = fulmar::Database::open(copy.path()).await.unwrap();
    let user = database.users().check_password("ann", "golden").await.unwrap();
    let session = database.session_for(fulmar::Client { user, protocol: "test", address: None });
    session.sql("INSERT INTO t SELECT * FROM t WHERE false").await.unwrap();
    database.close().await.unwrap();
    check(Place::Folder(copy.path().into())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_format_3_opens_from_its_checkpoint_and_from_its_log() {
    for has_checkpoints in [true, false] {
        let copy = copy_of("format-3-folder");
        if !has_checkpoints {
            fs::remove_dir_all(copy.path().join("checkpoints")).unwrap();
        }
        let store = Store::open_folder(copy.path(), Default::default()).await.unwrap();
        let snapshot = store.current();
        let written_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_891_764);
        for (table, key, rows) in [("t", "first", 20), ("u", "last", 1)] {
            let key = ReceiptKey::new(snapshot.catalog.table_named(table).unwrap().id, key);
            assert_eq!(snapshot.receipts.find(key, written_at).unwrap().rows, rows);
        }
        let options = &snapshot.catalog.table_named("t").unwrap().definition.options;
        assert_eq!(options.ttl.as_ref().unwrap().text, "100000 days");
        assert!(options.new_columns && options.compact_with.is_some());
        let source = snapshot.catalog.source_named("s").unwrap();
        assert_eq!((source.position.offsets[&0], source.counts.dead_letters), (3, 1));
        // Or the database would look for its broker.
        let drop_source = Change::Source(SourceChange::Drop(source.id));
        store.commit(Transaction::change(drop_source)).await.unwrap();
        store.close().await.unwrap();

        let database = fulmar::Database::open(copy.path()).await.unwrap();
        let cases = [
            ("SELECT count(*), sum(n), sum(passes) FROM t", "19 207 19"),
            ("SELECT n FROM t WHERE array_has(tags, 3) OR array_has(tags, 4)", "4"),
            ("SELECT n, label FROM u ORDER BY n", "1 early 6 late 7 late 20 early"),
            ("SELECT sum(n) FROM clicks", "3"),
        ];
        check_answers(&database, &["OPTIMIZE TABLE t", "VACUUM"], &cases).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_format_4_opens_from_its_checkpoint_and_from_its_log() {
    let postgres = std::env::var("FULMAR_TEST_POSTGRES").ok();
    for (has_checkpoints, moves_log) in [(true, false), (false, false), (true, true)] {
        let copy = copy_of("format-4-folder");
        if !has_checkpoints {
            fs::remove_dir_all(copy.path().join("checkpoints")).unwrap();
        }
        let mut options = fulmar::Options::default();
        if moves_log {
            let Some(url) = &postgres else { continue };
            options.set("fulmar.log", url).unwrap();
        }
        let database = fulmar::Database::open_with(copy.path(), options).await.unwrap();
        let coverage =
            "SELECT view_name, covered_rows, uncovered_rows FROM system.views ORDER BY 1";
        check_answers(&database, &[], &[(coverage, "by_value 13 1 daily 13 1")]).await;
        let cases = [
            ("SELECT * FROM totals ORDER BY k", "1 15 9 a g 2 7 1 b f 3 50 1 e e"),
            ("SELECT * FROM totals VERSION AS OF 6 ORDER BY k", "1 3 5 a c 2 10 1 b b"),
            ("SELECT plays FROM totals VERSION AS OF 33 ORDER BY k", "7 7 100"),
            (
                "SELECT k, sum(n), sum(total) FROM daily GROUP BY 1 ORDER BY 1",
                "0 6 5000000028 1 8 1136",
            ),
            ("SELECT spread FROM daily WHERE k = 0 AND total = 18", "1.0"),
            ("SELECT v FROM by_value WHERE v > 9 ORDER BY v", "11 100 1000"),
            ("SELECT count(*), sum(v), sum(number) FROM events", "14 5000001164 179"),
            ("SELECT count(*), sum(v), max(code) FROM events VERSION AS OF 9", "12 66 9"),
            ("SELECT count(*), sum(v), max(code) FROM events VERSION AS OF 16", "13 166 100"),
            ("SELECT sum(total) FROM daily VERSION AS OF 19", "164"),
            ("SELECT n FROM late", "1"),
            ("SELECT count(*) FROM early VERSION AS OF 31", "0"),
            ("SELECT retention FROM system.history", "36500 days"),
            (
                "SELECT committed_at FROM system.versions WHERE version = 6",
                "2027-01-02T15:30:16.792065Z",
            ),
        ];
        check_answers(&database, &["OPTIMIZE TABLE totals", "OPTIMIZE TABLE events"], &cases).await;
    }
}

/// Each query must give these values at first, and after each statement of `upkeep`.
async fn check_answers(database: &fulmar::Database, upkeep: &[&str], cases: &[(&str, &str)]) {
    let session = database.session();
    let run = async |sql: &str| session.sql(sql).await.unwrap().into_batches().await.unwrap();
    for upkeep in ["SELECT 1"].iter().chain(upkeep) {
        run(upkeep).await;
        for (sql, expected) in cases {
            let found = rows_as_text(&run(sql).await).concat().join(" ");
            assert_eq!(found, *expected, "{sql}, after {upkeep}");
        }
        let report = database.verify(fulmar::Thoroughness::Contents).await.unwrap();
        assert!(report.is_sound(), "{report}");
    }
}
