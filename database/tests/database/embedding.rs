use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use fulmar_database::{Database, Error, ErrorKind, LoadOptions, Options, Outcome};
use futures::StreamExt;
use parking_lot::Mutex;

use crate::{Fixture, answer, text};

async fn foreign_answer(context: &SessionContext, sql: &str) -> Result<String, Error> {
    Ok(text(&context.sql(sql).await?.collect().await?))
}

#[tokio::test(flavor = "multi_thread")]
async fn definitions_and_rows_outlive_the_handle() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (n BIGINT, s VARCHAR, d INT DEFAULT 6 * 7)").await;
    fixture.run("CREATE VIEW v AS SELECT s, n + d FROM t").await;
    fixture.database.close().await.unwrap();
    assert_eq!(fixture.refusal("SELECT * FROM t").await.kind(), ErrorKind::Closed);

    let database = Database::open(fixture.folder.path().join("db")).await.unwrap();
    let strings: ArrayRef = Arc::new(StringArray::from(vec!["a"]));
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let batch = RecordBatch::try_from_iter([("s", strings), ("n", numbers)]).unwrap();
    assert_eq!(database.insert("T", [batch]).await.unwrap(), 1);
    assert_eq!(answer(database.session().sql("FROM v").await).await.unwrap(), "a 43");
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_say_what_to_do_next() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (s VARCHAR) AS VALUES ('x')").await;
    let cases = [
        ("", ErrorKind::Invalid, "the statement is empty"),
        ("SELECT 'open", ErrorKind::Invalid, "syntax error: Unterminated string"),
        ("SELECT z FROM t", ErrorKind::Invalid, "No field named z"),
        ("SELECT CAST(s AS INT) FROM t", ErrorKind::Invalid, "Cannot cast string 'x'"),
        ("SELECT 2 * 9223372036854775807", ErrorKind::Invalid, "arithmetic overflow in Int64"),
        ("MERGE INTO t", ErrorKind::Unsupported, "MERGE is not supported"),
    ];
    for (sql, kind, start) in cases {
        let error = fixture.refusal(sql).await;
        assert!(error.kind() == kind && error.to_string().starts_with(start), "{sql}: {error:?}");
    }

    let second = Database::open(fixture.folder.path().join("db")).await.unwrap().session();
    assert_eq!(answer(second.sql("FROM t").await).await.unwrap(), "x");
    let error = second.sql("INSERT INTO t VALUES ('y')").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Locked, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_have_their_own_settings_and_each_statement_its_own_time() {
    let mut options = Options::default();
    options.set("timezone", "+01:00").unwrap();
    assert!(options.set("fulmar.cache_size", "plenty").is_err());
    assert!(options.set("fulmar.colour", "red").is_err());
    let fixture = Fixture::with(options).await;

    let sql = "SELECT TIMESTAMPTZ '2025-01-01T00:00:00Z'";
    fixture.run("SET TIME ZONE '-05:00'").await;
    assert_eq!(fixture.run(sql).await, "2024-12-31T19:00:00-05:00");
    let other = answer(fixture.database.session().sql(sql).await).await;
    assert_eq!(other.unwrap(), "2025-01-01T01:00:00+01:00");
    assert_ne!(fixture.run("SELECT now()").await, fixture.run("SELECT now()").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_is_made_at_once_and_a_query_streams() {
    let fixture = Fixture::new().await;
    let created = fixture.session.sql("CREATE TABLE t (n BIGINT)").await.unwrap();
    let inserted = fixture.session.sql("INSERT INTO t VALUES (1), (2)").await.unwrap();
    assert_eq!((created.outcome(), inserted.outcome()), (Outcome::Done, Outcome::Count(2)));
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "2");

    // This would never end.
    let mut rows = fixture.session.sql("FROM generate_series(1, 1000000000000000)").await.unwrap();
    assert_eq!(rows.schema().field(0).name(), "value");
    assert!(rows.next().await.unwrap().unwrap().num_rows() > 0);

    let endless = fixture.session.sql("INSERT INTO t FROM generate_series(1, 1000000000000000)");
    assert!(tokio::time::timeout(Duration::from_millis(50), endless).await.is_err());
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn of_many_who_create_if_not_exists_none_fails() {
    let fixture = Fixture::new().await;
    let creations = (0..8).map(|_| fixture.run("CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS n"));
    futures::future::join_all(creations).await;
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_creates_its_table_and_reports_progress() {
    let fixture = Fixture::new().await;
    let file = |name: &str, contents: &str| {
        let path = fixture.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    };
    let good = [file("a.csv", "id,score\n1,NA\n2,5\n"), file("b.csv", "score,id\n7,3\n")];
    let progress = Arc::new(Mutex::new(Vec::new()));
    let reports = progress.clone();
    let options = |sort_by: &str| {
        let reports = reports.clone();
        LoadOptions {
            format: vec![("null".into(), "NA".into())],
            table: vec![("sort_by".into(), sort_by.into())],
            on_progress: Some(Arc::new(move |progress| reports.lock().push(progress))),
        }
    };

    let bad = [good[0].clone(), file("c.csv", "id,score\n4,1,extra\n")];
    let error = fixture.database.load("scores", &bad, options("id")).await.unwrap_err();
    assert!(error.to_string().contains("c.csv"), "{error}");
    assert_eq!(fixture.run("SHOW TABLES").await, "");

    assert_eq!(fixture.database.load("Scores", &good, options("id")).await.unwrap(), 3);
    let last = progress.lock().pop().unwrap();
    assert_eq!((last.rows, last.bytes_read, last.bytes_total), (3, 31, 31));
    assert_eq!(fixture.database.load("scores", &good, options("id")).await.unwrap(), 3);
    assert!(fixture.database.load("scores", &good, options("score")).await.is_err());
    assert_eq!(fixture.run("SELECT count(*), sum(score) FROM scores").await, "6 24");
    assert_eq!(fixture.run("SELECT sort_by FROM system.tables").await, "id");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_installs_on_a_foreign_session() {
    let Fixture { folder: _folder, database, session } = Fixture::new().await;
    session.sql("CREATE TABLE t (n BIGINT) AS VALUES (9223372036854775807)").await.unwrap();
    session.sql("CREATE VIEW v AS SELECT count(*) AS n FROM t").await.unwrap();

    let plain = SessionContext::new();
    plain.register_table("t", database.table("t").await.unwrap()).unwrap();
    let builder = SessionStateBuilder::new_with_default_features;
    let beside = SessionContext::new_with_state(database.install(builder()).build());
    let config = SessionConfig::new().with_default_catalog_and_schema("fulmar", "public");
    let within = database.install(builder().with_config(config)).build();
    let within = SessionContext::new_with_state(within);
    drop((database, session));

    assert_eq!(foreign_answer(&within, "INSERT INTO t VALUES (1)").await.unwrap(), "1");
    assert_eq!(foreign_answer(&plain, "SELECT count(*) FROM t").await.unwrap(), "2");
    foreign_answer(&beside, "CREATE TABLE own AS SELECT 2 AS n").await.unwrap();
    let joined = "SELECT n FROM own JOIN fulmar.public.v USING (n)";
    assert_eq!(foreign_answer(&beside, joined).await.unwrap(), "2");
    foreign_answer(&within, "SET fulmar.zone_maps = false").await.unwrap();
    for sql in ["SELECT sum(n) FROM t", "SELECT * FROM t WHERE n + 1 < 0"] {
        let error = foreign_answer(&within, sql).await.unwrap_err();
        assert!(error.to_string().contains("overflow"), "{error}");
    }
    // DataFusion's own DDL would make things that vanish with the session.
    for sql in ["CREATE TABLE u (n INT)", "CREATE VIEW u AS SELECT 1", "CREATE SCHEMA u"] {
        assert!(foreign_answer(&within, sql).await.is_err(), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn overwriting_a_table_from_itself_loses_no_new_row() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT 1 AS n").await;
    let state = fixture.database.install(SessionStateBuilder::new_with_default_features());
    let context = SessionContext::new_with_state(state.build());
    let sql = "INSERT OVERWRITE fulmar.public.t \
               SELECT n FROM fulmar.public.t UNION ALL SELECT max(value) FROM range(3000000)";
    let mut running = context.sql(sql).await.unwrap().execute_stream().await.unwrap();
    assert!(futures::poll!(running.next()).is_pending());
    fixture.run("INSERT INTO t VALUES (2)").await;
    let error = Error::from(running.next().await.unwrap().unwrap_err());
    assert_eq!(error.cause(), fulmar_database::Cause::Conflict);
    assert_eq!(fixture.run("SELECT sum(n) FROM t").await, "3");
}
