//! Rows that arrive as bytes or as batches are added all together, or not at all.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use datafusion::parquet::arrow::ArrowWriter;
use fulmar_database::{Cause, Error, ErrorKind, Ingest, Result, Session, WriteMode};
use futures::{StreamExt, stream};

use crate::Fixture;

async fn with_table() -> (Fixture, Session) {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE t (n BIGINT, s TEXT DEFAULT 'none')").await;
    let client = fixture.client("ada", "").await;
    fixture.run("GRANT WRITE ON t TO ada").await;
    (fixture, client)
}

fn into_t(format: &str) -> Ingest {
    let options = vec![("format".to_owned(), format.to_owned())];
    Ingest { table: "t".to_owned(), options, ..Ingest::default() }
}

async fn send(session: &Session, ingest: Ingest, bytes: &[u8]) -> Result<u64> {
    let pieces = bytes.chunks(bytes.len() / 7 + 1).map(|piece| Ok(Bytes::copy_from_slice(piece)));
    Ok(session.ingest(ingest, stream::iter(pieces)).await?.rows)
}

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    RecordBatch::try_from_iter([("n", column)]).unwrap()
}

fn arrow_stream(batch: &RecordBatch) -> Vec<u8> {
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD));
    let writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options.unwrap());
    let mut writer = writer.unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn parquet_file(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_format_is_read() {
    let (fixture, client) = with_table().await;
    let mut listed = into_t("csv");
    listed.columns = vec!["s".to_owned(), "n".to_owned()];
    listed.options.push(("header".to_owned(), "false".to_owned()));
    let bodies = [
        (into_t("jsonl"), b"{\"n\": 1, \"s\": \"a\"}\n".to_vec()),
        (into_t("json"), b"[{\"n\": 2}]".to_vec()),
        (into_t("csv"), b"s,n\nc,3\n".to_vec()),
        (listed, b"d,4\n".to_vec()),
        (into_t("arrow"), arrow_stream(&numbers([5]))),
        (into_t("parquet"), parquet_file(&numbers([6]))),
    ];
    for (ingest, bytes) in bodies {
        assert_eq!(send(&client, ingest, &bytes).await.unwrap(), 1);
    }
    assert_eq!(fixture.run("FROM t ORDER BY n").await, "1 a; 2 none; 3 c; 4 d; 5 none; 6 none");
    assert_eq!(send(&client, into_t("arrow"), &arrow_stream(&numbers([]))).await.unwrap(), 0);
    assert_eq!(send(&client, into_t("jsonl"), b"").await.unwrap(), 0);
    assert_eq!(fixture.metric("rows_written"), 6.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_at_the_end_of_a_large_body_adds_nothing() {
    let (fixture, client) = with_table().await;
    let good = format!("n,s\n{}", format!("1,{}\n", "x".repeat(1000)).repeat(20_000));
    let error =
        send(&client, into_t("csv"), format!("{good}oops,x\n").as_bytes()).await.unwrap_err();
    assert!(error.to_string().contains("line 20002"), "{error}");
    let broken = [Ok(Bytes::from(good.clone())), Err(Error::invalid("the connection broke"))];
    let error = client.ingest(into_t("csv"), stream::iter(broken)).await.unwrap_err();
    assert_eq!(error.to_string(), "the connection broke");
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "0");
    assert_eq!(send(&client, into_t("csv"), good.as_bytes()).await.unwrap(), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_bodies_are_refused() {
    let (fixture, client) = with_table().await;
    let (stream, file) = (arrow_stream(&numbers([7; 1000])), parquet_file(&numbers([7])));
    // The length that the compressed numbers are said to have.
    let (mut boasting, claim) = (stream.clone(), 8000_i64.to_le_bytes());
    let at = stream.windows(8).rposition(|bytes| bytes == claim).unwrap();
    boasting[at + 5] = 1;
    let bodies: [(_, &[u8], _); 7] = [
        ("arrow", &stream[..stream.len() - 20], "ends in the middle"),
        ("arrow", &stream.repeat(2), "more follows"),
        ("arrow", &boasting, "256 MiB"),
        ("arrow", b"n\n1\n2\n", "Arrow IPC stream"),
        ("parquet", &file[..file.len() - 3], "the data"),
        ("parquet", b"", "empty"),
        ("csv", b"\x1f\x8b\x08", "gzip"),
    ];
    for (format, bytes, problem) in bodies {
        let error = send(&client, into_t(format), bytes).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(problem),
            "{error}"
        );
    }
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sender_that_never_finishes_times_out() {
    let (fixture, client) = with_table().await;
    client.set("statement_timeout", "50").unwrap();
    let batches = stream::iter([Ok(numbers([1]))]).chain(stream::pending());
    assert_eq!(client.insert_stream("t", batches).await.unwrap_err().cause(), Cause::TimedOut);
    let error = client.ingest(into_t("csv"), stream::pending()).await.unwrap_err();
    assert_eq!(error.cause(), Cause::TimedOut);
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_create_extend_or_replace_a_table() {
    let fixture = Fixture::new().await;
    let steps = [
        (WriteMode::Append, Err(Cause::NoSuchTable)),
        (WriteMode::Create, Ok("1")),
        (WriteMode::Create, Err(Cause::AlreadyExists)),
        (WriteMode::CreateOrAppend, Ok("1; 3")),
        (WriteMode::Replace, Ok("4")),
    ];
    for (value, (mode, wanted)) in (0..).zip(steps) {
        let batch = numbers([value]);
        let write =
            fixture.session.write_table("u", batch.schema(), mode, stream::iter([Ok(batch)]));
        match write.await {
            Ok(_) => assert_eq!(Ok(fixture.run("FROM u ORDER BY n").await.as_str()), wanted),
            Err(error) => assert_eq!(Err(error.cause()), wanted),
        }
    }
    fixture.run("CREATE VIEW a AS SELECT n + 0.5 AS x FROM u").await;
    let tables = fixture.session.tables().await.unwrap();
    let listed = tables
        .iter()
        .map(|it| format!("{} {} {}", it.name, it.schema.field(0).data_type(), it.rows));
    assert_eq!(listed.collect::<Vec<_>>(), ["a Float64 0", "u Int64 1"]);
}
