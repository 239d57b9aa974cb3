//! Rows that have left a registered file do not come back when it is added again.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use super::{Fixture, by_hand};

const IDS: &str = "SELECT id FROM t ORDER BY id";

/// A table with the old rows 0 to 2 of `theirs/day=1/a.parquet`, and the statement that adds them.
async fn registered() -> (Fixture, PathBuf, String) {
    let fixture = Fixture::with(by_hand()).await;
    let folder = fixture.folder.path().join("theirs");
    let path = folder.join("day=1/a.parquet");
    fs::create_dir_all(folder.join("day=1")).unwrap();
    let rows = "SELECT value AS id, TIMESTAMP '2001-01-01' AS at FROM range(3)";
    fixture.run(&format!("COPY ({rows}) TO '{}'", path.display())).await;
    let add = format!("ALTER TABLE t ADD FILES '{}'", folder.display());
    fixture.run_each(&format!("CREATE TABLE t (id BIGINT, at TIMESTAMP, day INT); {add}")).await;
    (fixture, path, add)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_file_with_deleted_rows_must_be_dropped_first() {
    let transform = "ALTER TABLE t SET (compact_with = 'SELECT id + 10, at, day FROM rows'); \
                     OPTIMIZE TABLE t";
    let cases = [
        ("DELETE FROM t WHERE id = 1", 1, "0; 1; 2"),
        ("UPDATE t SET id = 11 WHERE id = 1", 1, "0; 1; 2; 11"),
        (transform, 3, "0; 1; 2; 10; 11; 12"),
    ];
    for (change, count, afterwards) in cases {
        let (fixture, path, add) = registered().await;
        fixture.run_each(change).await;
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let error = fixture.refusal(&add).await.to_string();
        assert!(error.contains(&format!("{count} of its rows")), "{error}");
        assert!(error.contains("DROP FILES") && error.contains("brings them back"), "{error}");
        fixture.run_each(&format!("ALTER TABLE t DROP FILES '{}'; {add}", path.display())).await;
        assert_eq!(fixture.run(IDS).await, afterwards);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moved_file_keeps_its_deletes() {
    let (fixture, path, add) = registered().await;
    fixture.run("DELETE FROM t WHERE id = 1").await;
    let renamed = path.with_file_name("b.parquet");
    fs::rename(&path, &renamed).unwrap();
    // Another file takes its name.
    fixture
        .run(&format!(
            "COPY (SELECT 7 AS id) TO '{}'",
            path.with_file_name("new.parquet").display()
        ))
        .await;
    fs::rename(path.with_file_name("new.parquet"), &path).unwrap();
    fixture.run(&add).await;
    assert_eq!(fixture.run(IDS).await, "0; 2; 7");

    let folder = path.parent().unwrap();
    fs::rename(folder, folder.with_file_name("day=2")).unwrap();
    fixture.run(&add).await;
    let fixture = fixture.start_again(by_hand()).await;
    assert_eq!(fixture.run("SELECT id, day FROM t ORDER BY id").await, "0 2; 2 2; 7 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_that_overtakes_the_adding_is_not_lost() {
    let (fixture, path, add) = registered().await;
    let (renamed, other) = (path.with_file_name("b.parquet"), fixture.database.session());
    fs::rename(&path, &renamed).unwrap();
    fixture.run_each(&format!("BEGIN; {add}")).await;
    fs::rename(&renamed, &path).unwrap();
    other.sql("DELETE FROM t WHERE id = 1").await.unwrap();
    fixture.refusal("COMMIT").await;
    assert_eq!(fixture.run(IDS).await, "0; 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_file_stays_registered() {
    let (fixture, path, add) = registered().await;
    fixture.run("ALTER TABLE t SET (time_column = 'at', ttl = '1 day')").await;
    fixture.run_each("DELETE FROM t WHERE id = 1; OPTIMIZE TABLE t; OPTIMIZE TABLE t").await;
    assert_eq!(fixture.run(&add).await, "0");
    assert_eq!(fixture.run("SELECT rows, deleted_rows FROM system.files").await, "0 3");
    let said = fixture.run("VACUUM RETAIN 0 HOURS").await;
    assert!(said.contains("registered 1 ") && said.contains("a.parquet"), "{said}");
    // Its owner may now delete it.
    fs::remove_file(path).unwrap();
    fixture.run_each("OPTIMIZE TABLE t; VACUUM").await;
    assert_eq!(fixture.run(IDS).await, "");
}
