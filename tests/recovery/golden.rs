//! Databases that earlier releases wrote must open in this one.
//!
//! Those in `golden/` stand for users' data, so never write them again: add one for each new format.
//! Those of format 1 have a compacted file, a checkpoint that holds memtable rows, and a log after
//! it. That of format 2 is one of them, given a user in a checkpoint and a grant in the log.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use tempfile::TempDir;

use super::rig::*;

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
