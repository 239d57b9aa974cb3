//! What a statement is said to take and give is what it takes and gives.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use fulmar_database::{Cause, Command, ErrorKind, Outcome, Prepared, ScalarValue, Transfer};
use itertools::Itertools;

use crate::{Fixture, answer};

async fn with_table() -> Fixture {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (n INT NOT NULL, x DOUBLE, day DATE, tags INT[])").await;
    fixture
}

fn columns(schema: &Schema) -> String {
    schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", ")
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_take_their_types_from_where_they_stand() {
    let Fixture { session, folder: _folder, .. } = with_table().await;
    let cases = [
        ("SELECT x FROM t WHERE day > $2 AND n = $1", "Int32 Date32"),
        (
            "SELECT sum(n), avg(x) FROM t WHERE n IN (?, ?) AND x BETWEEN ? AND 1",
            "Int32 Int32 Float64",
        ),
        ("SELECT $1, $3::DATE", "Utf8 Utf8 Date32"),
        ("SELECT n FROM t ORDER BY n LIMIT $1 OFFSET $2", "Int64 Int64"),
        ("SELECT repeat('a', $1)", "Int64"),
        ("SELECT n FROM t WHERE n = ANY($1) OR $2 = ANY(tags)", "List(Int32) Int32"),
        ("SELECT n FROM t WHERE n IN (SELECT n FROM t WHERE x < $1)", "Float64"),
        ("SELECT CASE WHEN n > 0 THEN x ELSE $1 END, n + $2 FROM t", "Float64 Int32"),
        ("SELECT n FROM t UNION ALL SELECT x FROM t WHERE $1", "Boolean"),
        ("SELECT * FROM range($1)", "Int64"),
        ("SELECT * FROM generate_series(1, $1::BIGINT + 1, 2) WHERE value > $2", "Int64 Int64"),
        ("INSERT INTO t VALUES (1, $1, $2, $3)", "Float64 Date32 List(Int32)"),
        (
            "INSERT INTO t (day, n) VALUES ($1, 1), (DEFAULT, coalesce($2::SMALLINT, 1))",
            "Date32 Int16",
        ),
        ("INSERT INTO t (x, n) SELECT $1, n FROM t WHERE day = $2", "Float64 Date32"),
        ("EXPLAIN SELECT n FROM t WHERE x = $1", "Float64"),
        ("SHOW timezone", ""),
        ("CHECKPOINT", ""),
        ("CREATE TOKEN mine FOR ada", ""),
    ];
    session.sql("CREATE USER ada").await.unwrap();
    let mut faults = Vec::new();
    for (sql, wanted) in cases {
        let check = async {
            let statement = Prepared::new(sql)?;
            let told = session.describe(&statement, &[]).await?;
            let values = told.parameters.iter().map(|of| ScalarValue::new_default(of).unwrap());
            let rows = session.execute(&statement, values.collect_vec()).await?;
            assert_eq!(told.command.returns_rows(), rows.outcome() == Outcome::Rows, "{sql}");
            if told.command.returns_rows() {
                assert_eq!(columns(&told.schema), columns(&rows.schema()), "{sql}");
            }
            Ok::<_, fulmar_database::Error>(told.parameters.iter().join(" "))
        };
        match check.await {
            Ok(found) if found == wanted => {}
            other => faults.push(format!("{sql}: {other:?}")),
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_description_follows_hints_and_is_kept_until_it_would_be_stale() {
    let fixture = with_table().await;
    let (session, statement) =
        (&fixture.session, Prepared::new("SELECT n + $1 AS m FROM t").unwrap());
    let hinted = session.describe(&statement, &[Some(DataType::Float64)]).await.unwrap();
    assert_eq!(columns(&hinted.schema), "m Float64");

    let first = session.describe(&statement, &[]).await.unwrap();
    fixture.run("INSERT INTO t (n) VALUES (1)").await;
    let again = fixture.database.session().describe(&statement, &[]).await.unwrap();
    assert!(Arc::ptr_eq(&first, &again));
    assert_eq!(
        answer(session.execute(&statement, vec![ScalarValue::from(2)]).await).await.unwrap(),
        "3"
    );

    fixture.run("CREATE OR REPLACE TABLE t (n BIGINT)").await;
    assert_eq!(columns(&session.describe(&statement, &[]).await.unwrap().schema), "m Int64");

    let client = fixture.client("ada", "").await;
    fixture.run("GRANT READ ON t TO ada").await;
    client.describe(&statement, &[]).await.unwrap();
    fixture.run("REVOKE READ ON t FROM ada").await;
    session.describe(&statement, &[]).await.unwrap();
    assert_eq!(client.describe(&statement, &[]).await.unwrap_err().kind(), ErrorKind::Forbidden);
}

#[test]
fn a_statement_is_known_by_its_first_words() {
    let cases = [
        ("/* hello */ (select 1)", Command::Select),
        ("create or replace view v as select 1", Command::CreateView),
        ("create or replace materialized view v as select 1", Command::CreateMaterializedView),
        ("ALTER TABLE files ADD FILES 'x'", Command::AlterFiles),
        ("ALTER TABLE files ADD COLUMN n INT", Command::AlterTable),
        ("start transaction", Command::Begin),
        ("", Command::Unknown),
    ];
    for (sql, command) in cases {
        assert_eq!(Prepared::new(sql).unwrap().command(), command, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_name_their_cause() {
    let fixture = with_table().await;
    let cases = [
        ("SELEKT", Cause::Syntax),
        ("SELECT * FROM u", Cause::NoSuchTable),
        ("SELECT m FROM t", Cause::NoSuchColumn),
        ("SELECT nosuch(1)", Cause::NoSuchFunction),
        ("SET nosuch = 1", Cause::NoSuchSetting),
        ("CREATE TABLE t (n INT)", Cause::AlreadyExists),
        ("SELECT 1 / 0", Cause::DivisionByZero),
        ("SELECT 2 * 9223372036854775807", Cause::OutOfRange),
        ("SELECT 'x'::INT", Cause::BadValue),
        ("INSERT INTO t (n) VALUES ('x')", Cause::BadValue),
        ("INSERT INTO t (n) VALUES (NULL)", Cause::NotNull),
        ("INSERT INTO t (x) VALUES (1)", Cause::NotNull),
        ("SELECT $99999999", Cause::TooLarge),
    ];
    for (sql, cause) in cases {
        assert_eq!(fixture.refusal(sql).await.cause(), cause, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn copying_to_and_from_the_client_is_left_to_a_protocol_that_can() {
    let fixture = with_table().await;
    let copy_in = "COPY t (x, n) FROM STDIN WITH CSV HEADER DELIMITER AS ';'";
    assert_eq!(fixture.refusal(copy_in).await.kind(), ErrorKind::Unsupported);
    fixture.session.allow_transfers();
    let spelled = |options: &[(String, String)]| {
        options.iter().map(|(name, value)| format!("{name}={value}")).join(" ")
    };

    let rows = fixture.session.sql(copy_in).await.unwrap();
    let Some(Transfer::In(ingest)) = rows.transfer() else { panic!("{rows:?}") };
    assert_eq!(columns(&rows.schema()), "x Float64, n Int32");
    assert_eq!(spelled(&ingest.options), "format=csv header=true delimiter=;");

    let rows = fixture.session.sql("COPY (SELECT 7) TO STDOUT").await.unwrap();
    let Some(Transfer::Out(options)) = rows.transfer() else { panic!("{rows:?}") };
    assert_eq!(spelled(options), "format=text");
    assert_eq!(answer(Ok(rows)).await.unwrap(), "7");
}
