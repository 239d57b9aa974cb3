//! Old versions: who may read them, what keeps them, and how they are listed.

use fulmar_database::{Cause, Database, ErrorKind, Options, Prepared, ScalarValue, Session};

use crate::{Fixture, answer};

const LISTING: &str = "SELECT operation, table_name, rows FROM system.versions \
                       WHERE operation NOT IN ('upkeep', 'access') ORDER BY version";

#[tokio::test(flavor = "multi_thread")]
async fn each_version_is_listed_with_what_it_did() {
    let fixture = Fixture::new().await;
    let ada = fixture.client("ada", "").await;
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
async fn the_listing_has_just_the_versions_that_can_be_read() {
    let fixture = Fixture::new().await;
    for sql in ["CREATE TABLE t AS SELECT 1 AS n", "CHECKPOINT", "VACUUM RETAIN 0 HOURS"] {
        fixture.run(sql).await;
    }
    fixture.run("INSERT INTO t VALUES (2)").await;
    fixture.run("ALTER DATABASE SET (retention = '0 seconds')").await;
    let listed = "SELECT DISTINCT version FROM system.versions ORDER BY 1";
    for is_past_its_checkpoint in [false, true] {
        if is_past_its_checkpoint {
            fixture.run("CREATE TABLE large AS SELECT 1 AS n").await;
            fixture.run("OPTIMIZE TABLE large").await;
            fixture.run("DROP TABLE large").await;
            fixture.database.close().await.unwrap();
        }
        let session = reopened(&fixture).await.session();
        let mut readable = Vec::new();
        for version in 1..30 {
            let query = format!("FROM t VERSION AS OF {version}");
            readable.extend(run(&session, &query).await.ok().map(|_| version.to_string()));
        }
        assert!(readable.len() > 1 && readable[0] != "1");
        assert_eq!(run(&session, listed).await.unwrap(), readable.join("; "));
    }
}

async fn run(session: &Session, sql: &str) -> fulmar_database::Result<String> {
    answer(session.sql(sql).await).await
}

async fn newest(fixture: &Fixture) -> u64 {
    fixture.session.sql("SELECT 1").await.unwrap().version().unwrap()
}

async fn reopened(fixture: &Fixture) -> Database {
    Database::open(fixture.folder.path().join("db")).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_keeps_its_answer_through_upkeep_and_restarts() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (k INT, n INT)").await;
    fixture.run("CREATE TABLE totals (k INT, n INT) WITH (key = 'k', merge = 'n sum')").await;
    fixture.run("CREATE MATERIALIZED VIEW sums AS SELECT k, sum(n) AS n FROM t GROUP BY k").await;
    let query = "SELECT 1, k, n FROM t @ UNION ALL SELECT 2, k, n FROM totals @ UNION ALL \
                 SELECT 3, k, n FROM sums @ ORDER BY 1, 2, 3";
    let mut seen = Vec::new();
    for sql in [
        "INSERT INTO t VALUES (1, 1), (2, 2), (2, 3)",
        "INSERT INTO totals FROM t",
        "INSERT INTO totals FROM t",
        "REFRESH MATERIALIZED VIEW sums",
        "UPDATE t SET n = n * 10 WHERE k = 2",
        "CHECKPOINT",
        "DELETE FROM totals WHERE k = 1",
        "ALTER TABLE t ALTER COLUMN n TYPE BIGINT",
        "INSERT INTO t VALUES (3, 4)",
        "ALTER TABLE t ALTER COLUMN n TYPE INT USING n + 1",
        "INSERT INTO totals FROM t",
        "OPTIMIZE TABLE totals",
        "TRUNCATE t",
        "VACUUM",
    ] {
        fixture.run(sql).await;
        let rows = fixture.session.sql(&query.replace('@', "")).await.unwrap();
        seen.push((rows.version().unwrap(), answer(Ok(rows)).await.unwrap()));
    }
    let check = async |session: &Session| {
        for (version, expected) in &seen {
            let as_of = query.replace('@', &format!("VERSION AS OF {version}"));
            assert_eq!(&run(session, &as_of).await.unwrap(), expected, "{as_of}");
            let pinned = run(&session.at_version(*version), &query.replace('@', "")).await;
            assert_eq!(&pinned.unwrap(), expected, "at {version}");
        }
    };
    check(&fixture.session).await;
    fixture.database.close().await.unwrap();
    check(&reopened(&fixture).await.session()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_are_todays() {
    let fixture = Fixture::new().await;
    let ada = fixture.client("ada", "").await;
    for name in ["revoked", "dropped", "reused", "granted"] {
        fixture.run(&format!("CREATE TABLE {name} AS SELECT 1 AS n")).await;
    }
    fixture.run("CREATE VIEW replaced AS SELECT 'secret' AS s").await;
    fixture.run("GRANT READ ON revoked, dropped TO ada").await;
    let version = newest(&fixture).await;
    let as_of = |name: &str| format!("SELECT * FROM {name} VERSION AS OF {version}");
    // So often that the plan is kept.
    for _ in 0..3 {
        assert_eq!(run(&ada, &as_of("revoked")).await.unwrap(), "1");
    }
    for sql in [
        "REVOKE READ ON revoked FROM ada",
        "DROP TABLE dropped",
        "CREATE OR REPLACE TABLE reused AS SELECT 2 AS n",
        "CREATE OR REPLACE VIEW replaced AS SELECT 'open' AS s",
        "GRANT READ ON reused, granted, replaced TO ada",
    ] {
        fixture.run(sql).await;
    }
    let then = ada.at_version(version);
    for name in ["revoked", "dropped", "reused", "replaced"] {
        for outcome in [run(&ada, &as_of(name)).await, run(&then, &format!("FROM {name}")).await] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Forbidden, "{name}");
        }
    }
    assert_eq!(run(&ada, &as_of("granted")).await.unwrap(), "1");
    assert_eq!(run(&then, "SELECT table_name FROM system.tables").await.unwrap(), "granted");
    assert_eq!(run(&then, "SHOW GRANTS").await.unwrap(), run(&ada, "SHOW GRANTS").await.unwrap());
    let refusal = run(&ada, "ALTER DATABASE SET (retention = '0 seconds')").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Forbidden);
    fixture.run("GRANT READ ON ALL TABLES TO ada").await;
    assert_eq!(run(&ada, &as_of("dropped")).await.unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_plan_serves_an_old_version_until_that_expires() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT value AS n FROM range(10)").await;
    let version = newest(&fixture).await;
    fixture.run("DELETE FROM t WHERE n < 8").await;
    let statement = Prepared::new("SELECT count(*) FROM t VERSION AS OF $1 WHERE n < $2").unwrap();
    let told = fixture.session.describe(&statement, &[]).await.unwrap();
    assert!(told.parameters.iter().all(|it| it.is_integer()), "{told:?}");
    let count = async |version: u64, below: i64| {
        let values = vec![ScalarValue::from(version as i64), below.into()];
        answer(fixture.session.execute(&statement, values).await).await
    };
    for below in 0..10 {
        assert_eq!(count(version, below).await.unwrap(), below.to_string());
        assert_eq!(count(version + 1, below).await.unwrap(), (below - 8).max(0).to_string());
    }
    let hits = "SELECT hits > 12 FROM system.caches WHERE name = 'plans'";
    assert_eq!(fixture.run(hits).await, "true");
    fixture.run("VACUUM RETAIN 0 HOURS").await;
    assert_eq!(count(version, 3).await.unwrap_err().cause(), Cause::VersionExpired);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_holds_the_files_of_a_version_that_expires_under_it() {
    let fixture = Fixture::with(Options { cache_bytes: 0, ..Options::default() }).await;
    fixture.run("CREATE TABLE t AS SELECT 7 AS n").await;
    let version = fixture.run("CHECKPOINT").await;
    fixture.run("DROP TABLE t").await;
    let unread = fixture.session.sql(&format!("FROM t VERSION AS OF {version}")).await;
    let pinned = fixture.database.session();
    run(&pinned, &format!("SET fulmar.version = {version}")).await.unwrap();
    assert!(fixture.run("VACUUM RETAIN 0 HOURS").await.contains("held 1"));
    assert_eq!(answer(unread).await.unwrap(), "7");
    assert!(fixture.run("VACUUM RETAIN 0 HOURS").await.contains("deleted 1"));
    assert_eq!(run(&pinned, "SELECT 1").await.unwrap_err().cause(), Cause::VersionExpired);
    run(&pinned, "RESET fulmar.version").await.unwrap();
    assert_eq!(run(&pinned, "SELECT 1").await.unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_retention_holds_for_every_handle() {
    let fixture = Fixture::new().await;
    fixture.run("ALTER DATABASE SET (retention = '7 days')").await;
    for sql in ["CREATE TABLE t AS SELECT 1 AS n", "CHECKPOINT", "DROP TABLE t"] {
        fixture.run(sql).await;
    }
    fixture.database.close().await.unwrap();
    let session = reopened(&fixture).await.session();
    let history = "SELECT retention, oldest_version, replaced_files FROM system.history";
    for sql in ["CHECKPOINT", "VACUUM", "VACUUM RETAIN 1 HOUR"] {
        run(&session, sql).await.unwrap();
        assert_eq!(run(&session, history).await.unwrap(), "7 days 0 1");
    }
    run(&session, "ALTER DATABASE SET (retention = '0 seconds')").await.unwrap();
    run(&session, "CHECKPOINT").await.unwrap();
    assert_eq!(run(&session, "SELECT replaced_files FROM system.history").await.unwrap(), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_limited_in_size_unless_a_retention_is_set() {
    for is_set in [false, true] {
        let mut options = Options::default();
        options.upkeep.history_bytes_max = 1 << 20;
        let fixture = Fixture::with(options).await;
        if is_set {
            fixture.run("ALTER DATABASE SET (retention = '1 hour')").await;
        }
        // Each round leaves 160 kB of log and, in the next, about as much in a replaced file.
        let mut versions = Vec::new();
        for _ in 0..8 {
            fixture.run("CREATE OR REPLACE TABLE t (x DOUBLE)").await;
            fixture.run("INSERT INTO t SELECT random() FROM range(20000)").await;
            versions.push(fixture.run("CHECKPOINT").await);
        }
        let count = async |at: usize| {
            fixture.try_run(&format!("SELECT count(x) FROM t VERSION AS OF {}", versions[at])).await
        };
        assert_eq!(count(6).await.unwrap(), "20000");
        assert_eq!(
            count(0).await.err().map(|error| error.cause()),
            (!is_set).then_some(Cause::VersionExpired)
        );
        let files = walkdir::WalkDir::new(fixture.folder.path().join("db")).into_iter().flatten();
        let files =
            files.filter(|file| file.file_type().is_file() && file.file_name() != "reserve");
        let bytes: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
        assert_eq!(bytes > 2 << 20, is_set, "{bytes}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_holds_only_so_many_rebuilt_rows() {
    let mut options = Options::default();
    options.store.memtable_bytes_max = 256 << 10;
    let fixture = Fixture::with(options).await;
    fixture.run("CREATE TABLE t (x DOUBLE)").await;
    let mut counts = Vec::new();
    for _ in 0..10 {
        // Each version has 80 kB of rows that no other has in memory.
        fixture.run("INSERT INTO t SELECT random() FROM range(10000)").await;
        counts.push(format!("SELECT count(*) FROM t VERSION AS OF {}", newest(&fixture).await));
        fixture.run("TRUNCATE t").await;
    }
    let refusal = fixture.refusal(&counts.join(" UNION ")).await;
    assert_eq!(refusal.kind(), ErrorKind::Exhausted, "{refusal}");
    assert_eq!(fixture.run(&counts[..4].join(" UNION ")).await, "10000");
    assert_eq!(fixture.run(&[counts[0].as_str(); 10].join(" UNION ")).await, "10000");
}
