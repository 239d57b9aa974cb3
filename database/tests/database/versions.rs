//! `system.versions`.

use fulmar_database::Database;

use crate::{Fixture, answer};

const LISTING: &str = "SELECT operation, table_name, rows FROM system.versions \
                       WHERE operation NOT IN ('upkeep', 'access') ORDER BY version";

#[tokio::test(flavor = "multi_thread")]
async fn each_version_is_listed_with_what_it_did() {
    let fixture = Fixture::new().await;
    let ada = fixture.client("ada", "").await;
    // While another handle is open, the log is kept.
    let _reader = Database::open(fixture.folder.path().join("db")).await.unwrap();
    for sql in [
        "CREATE TABLE t (n INT)",
        "CREATE TABLE secret (n INT)",
        "INSERT INTO t VALUES (1), (2), (3)",
        "DELETE FROM t WHERE n = 2",
        "CREATE VIEW v AS SELECT 1",
        "DROP TABLE secret",
        "GRANT READ ON t TO ada",
    ] {
        fixture.run(sql).await;
    }
    assert_eq!(
        fixture.run(LISTING).await,
        "create table t NULL; create table secret NULL; insert t 3; delete t 1; \
         create view v NULL; drop table secret NULL"
    );
    let own = answer(ada.sql(LISTING).await).await.unwrap();
    assert_eq!(own, "create table t NULL; insert t 3; delete t 1");
    let is_whole = "SELECT count(DISTINCT version) = (SELECT version FROM system.nodes), \
                    bool_and(committed_at BETWEEN now() - INTERVAL '1 hour' AND now()) \
                    FROM system.versions";
    assert_eq!(fixture.run(is_whole).await, "true true");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_begins_at_the_oldest_checkpoint_that_is_kept() {
    let fixture = Fixture::new().await;
    for sql in ["CREATE TABLE t AS SELECT 1 AS n", "CHECKPOINT", "VACUUM RETAIN 0 HOURS"] {
        fixture.run(sql).await;
    }
    fixture.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(fixture.run(LISTING).await, "checkpoint NULL NULL; insert t 1");
}
