//! A database whose log and checkpoints are gone is not taken for a new one.

use std::fs;

use fulmar_database::{Database, ErrorKind, Options, Thoroughness};

use super::Fixture;

#[tokio::test(flavor = "multi_thread")]
async fn data_files_without_a_history_are_damage() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT 1 AS n").await;
    fixture.run("CHECKPOINT").await;
    let file = fixture.run("SELECT path FROM system.files").await;
    fixture.database.close().await.unwrap();
    let (root, options) = (fixture.folder.path().join("db"), Options::default());
    for folder in ["log", "checkpoints"] {
        fs::remove_dir_all(root.join(folder)).unwrap();
    }
    let report = Database::verify_at(&root, &options, Thoroughness::Quick).await.unwrap();
    assert_eq!((report.damaged, report.version), (1, None));
    let error = Database::open_with(&root, options.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains("its log and checkpoints are gone"), "{error}");

    fs::rename(&file, root.join("data/saved.parquet")).unwrap();
    Database::open_with(&root, options).await.unwrap().close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_before_the_first_commit_leaves_a_database_that_opens() {
    let mut options = Options::default();
    options.write.logged_bytes_max = 0;
    let fixture = Fixture::with(options).await;
    fixture.run("BEGIN").await;
    fixture.run("CREATE TABLE t AS SELECT value FROM range(1000)").await;
    // What is stored now is what a crash would leave.
    let root = fixture.folder.path().join("db");
    assert_eq!(fs::read_dir(root.join("data")).unwrap().count(), 1);
    let report = fixture.database.verify(Thoroughness::Quick).await.unwrap();
    assert_eq!((report.is_sound(), report.uncommitted), (true, 1));
    Database::open_with(&root, Options::default()).await.unwrap().close().await.unwrap();
    fixture.run("COMMIT").await;
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "1000");
}
