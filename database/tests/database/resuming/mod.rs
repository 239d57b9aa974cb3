//! Resume tokens.

mod random;
mod refusals;

use fulmar_database::{
    Database, ParamValues, Prepared, Result, Resume, ScalarValue, Session, resume_token,
};
use futures::TryStreamExt;

use crate::{Fixture, text};

/// A result's rows as text, and each token with the number of rows that come before it.
#[derive(Debug, Default)]
struct Read {
    rows: Vec<String>,
    tokens: Vec<(usize, String)>,
}

async fn read_with(
    session: &Session,
    sql: &str,
    values: Vec<ScalarValue>,
    from: Resume,
) -> Result<Read> {
    let (query, values) = (Prepared::new(sql)?, ParamValues::from(values));
    let mut rows = session.execute_resumable(&query, values, from).await?;
    let mut read = Read::default();
    while let Some(batch) = rows.try_next().await? {
        read.rows.extend((0..batch.num_rows()).map(|row| text(&[batch.slice(row, 1)])));
        read.tokens.push((read.rows.len(), resume_token(&batch).unwrap().to_owned()));
    }
    Ok(read)
}

async fn start(session: &Session, sql: &str) -> Read {
    let read = read_with(session, sql, Vec::new(), Resume::Start).await;
    read.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

async fn after(session: &Session, sql: &str, token: &str) -> Result<Read> {
    read_with(session, sql, Vec::new(), Resume::After(token.to_owned())).await
}

/// A session whose results have a token for every few rows.
fn in_batches_of(database: &Database, rows: usize) -> Session {
    let session = database.session();
    session.set("datafusion.execution.batch_size", &rows.to_string()).unwrap();
    session
}

/// Continues from each token, and gives the whole result.
async fn check_every_token(session: &Session, sql: &str) -> Read {
    let whole = start(session, sql).await;
    assert!(whole.tokens.len() > 2, "{sql}");
    for (before, token) in &whole.tokens {
        let rest = after(session, sql, token).await;
        let rest = rest.unwrap_or_else(|error| panic!("{sql} after {before}: {error}"));
        assert_eq!(rest.rows, whole.rows[*before..], "{sql} after {before}");
    }
    whole
}

async fn with_numbers() -> (Fixture, Session) {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t AS SELECT value AS n, value % 4 AS tie FROM range(20)").await;
    let session = in_batches_of(&fixture.database, 4);
    (fixture, session)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_outlives_the_process_and_keeps_its_version_and_instant() {
    let (fixture, session) = with_numbers().await;
    let sql = "SELECT n, now() FROM t ORDER BY tie DESC";
    let whole = start(&session, sql).await;
    for change in ["DELETE FROM t WHERE n < 15", "OPTIMIZE TABLE t", "ALTER TABLE t DROP tie"] {
        fixture.run(change).await;
    }
    fixture.database.close().await.unwrap();
    let reopened = Database::open(fixture.folder.path().join("db")).await.unwrap();
    let (before, token) = &whole.tokens[1];
    assert_eq!(after(&reopened.session(), sql, token).await.unwrap().rows, whole.rows[*before..]);
}

#[tokio::test(flavor = "multi_thread")]
async fn continuing_reads_no_file_that_lies_before_the_token() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (part INT, n INT, s TEXT) WITH (partition_by = 'part')").await;
    let rows = "SELECT value / 10, value, concat(value / 10, repeat('é', 5000)) FROM range(30)";
    fixture.run(&format!("INSERT INTO t {rows}")).await;
    fixture.run("CHECKPOINT").await;
    let (session, mut results) = (in_batches_of(&fixture.database, 4), Vec::new());
    for sql in [
        "SELECT n FROM t ORDER BY n",
        "SELECT n FROM t ORDER BY part NULLS FIRST, n DESC LIMIT 25",
        "SELECT n, s FROM t ORDER BY s",
        "SELECT n, sum(n * 0.1) FROM t GROUP BY n ORDER BY n",
    ] {
        results.push((sql, start(&session, sql).await));
    }
    let files = fixture.run("SELECT path FROM system.files").await;
    let mut first = None;
    for file in files.split("; ") {
        let copy = fixture.folder.path().join("copy.parquet");
        std::fs::copy(fixture.folder.path().join("db").join(file), &copy).unwrap();
        if fixture.run(&format!("SELECT max(part) FROM '{}'", copy.display())).await == "0" {
            first = Some(fixture.folder.path().join("db").join(file));
        }
    }
    fixture.database.close().await.unwrap();
    std::fs::write(first.unwrap(), "spoilt").unwrap();
    let session = Database::open(fixture.folder.path().join("db")).await.unwrap().session();
    for (sql, whole) in results {
        assert!(after(&session, sql, &whole.tokens[0].1).await.is_err(), "{sql}");
        let (before, token) = &whole.tokens[3];
        let rest = after(&session, sql, token).await.unwrap_or_else(|e| panic!("{sql}: {e}"));
        assert_eq!(rest.rows, whole.rows[*before..], "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_stays_small_however_wide_the_rows_and_keys() {
    let (_fixture, session) = with_numbers().await;
    let wide = "(SELECT n, tie, concat(tie, repeat('ø', 3000), n) AS s FROM t)";
    session.sql(&format!("CREATE TABLE w AS SELECT *, s::BYTEA AS b FROM {wide}")).await.unwrap();
    for order in ["s", "s DESC", "b", "tie, b DESC", "tie, tie, tie, tie, tie, tie, tie, s, n"] {
        let whole = check_every_token(&session, &format!("SELECT * FROM w ORDER BY {order}")).await;
        assert!(whole.tokens.iter().all(|(_, token)| token.len() < 520), "{order}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_not_computed_for_rows_that_the_query_leaves_out() {
    let (_fixture, session) = with_numbers().await;
    let others = "(SELECT n FROM t WHERE tie > 0) u";
    check_every_token(
        &session,
        &format!("SELECT t.n FROM t JOIN {others} USING (n) ORDER BY 12 / tie"),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_keeps_the_first_rows_of_the_whole_order() {
    let (_fixture, session) = with_numbers().await;
    let zeros = "CASE WHEN value < 50 THEN '0.0' ELSE '-0.0' END::DOUBLE";
    let lists = "[1, CASE WHEN value >= 50 THEN 2 END]";
    for key in [zeros, lists] {
        let sql = format!("SELECT value FROM range(100) ORDER BY {key}");
        let first = check_every_token(&session, &format!("{sql} LIMIT 13")).await;
        assert_eq!(first.rows, start(&session, &sql).await.rows[..13], "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn distinct_on_continues_in_its_own_order() {
    let (fixture, session) = with_numbers().await;
    for sql in [
        "SELECT DISTINCT ON (n % 13) n AS last, tie FROM t ORDER BY n % 13 DESC, n DESC",
        "SELECT DISTINCT ON (tie, n) n, n AS again FROM t ORDER BY tie, n LIMIT 14 OFFSET 1",
    ] {
        assert_eq!(check_every_token(&session, sql).await.rows.join("; "), fixture.run(sql).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn aggregating_tables_views_and_earlier_versions_continue_too() {
    let (fixture, session) = with_numbers().await;
    let version = fixture.run("CHECKPOINT").await;
    for statement in [
        "CREATE TABLE totals (n BIGINT, kg DOUBLE) WITH (key = 'n', merge = 'kg sum')",
        "INSERT INTO totals SELECT n, n * 0.5 FROM t",
        "INSERT INTO totals SELECT n, 1 FROM t",
        "CREATE VIEW odd AS SELECT * FROM t WHERE tie % 2 = 1 OR n < 9",
        "CREATE MATERIALIZED VIEW counts AS SELECT n, count(*) AS rows FROM t GROUP BY n",
        "REFRESH MATERIALIZED VIEW counts",
        "INSERT INTO t VALUES (3, 3), (99, 1)",
    ] {
        fixture.run(statement).await;
    }
    for sql in [
        "SELECT * FROM totals ORDER BY n DESC",
        "SELECT * FROM totals ORDER BY kg",
        "SELECT * FROM odd ORDER BY tie",
        "SELECT * FROM counts ORDER BY rows, n",
        "SELECT n, count(*) FROM t GROUP BY n ORDER BY n",
        &format!("SELECT * FROM t VERSION AS OF {version} ORDER BY tie"),
    ] {
        check_every_token(&session, sql).await;
    }
}

#[test]
fn the_text_tells_how_long_an_ordered_result_can_be() {
    for (sql, most) in [
        ("SELECT * FROM t ORDER BY n", Some(u64::MAX)),
        ("SELECT * FROM t ORDER BY n LIMIT 10 OFFSET 3;", Some(10)),
        ("SELECT * FROM t ORDER BY n LIMIT 10 * 10000", Some(u64::MAX)),
        ("SELECT * FROM (SELECT * FROM t LIMIT 1) ORDER BY n", Some(u64::MAX)),
        ("SELECT rank() OVER (ORDER BY n), 'ORDER BY' FROM t LIMIT 1", None),
        ("INSERT INTO t SELECT * FROM t ORDER BY n", None),
    ] {
        assert_eq!(Prepared::new(sql).unwrap().ordered_rows_max(), most, "{sql}");
    }
}
