//! Files that Arrow's own writer never makes.

use std::sync::Arc;

use datafusion::common::Result;
use fulmar_provider::WriteOptions;
use futures::TryStreamExt;
use itertools::Itertools;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, FixedLenByteArrayType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::harness::*;

/// A file of the one column that `column` declares, with `values` in it.
fn file_of<T: DataType>(column: &str, values: &[T::T]) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {column} }}")).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut chunk = group.next_column().unwrap().unwrap();
    chunk.typed::<T>().write_batch(values, None, None).unwrap();
    chunk.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

async fn read(contents: Vec<u8>) -> Result<String> {
    let fixture = Fixture::new(WriteOptions::default()).await;
    std::fs::write(fixture.path("a.parquet"), contents).unwrap();
    let found = fixture.tables.find_files(&fixture.pattern("a.parquet")).await?;
    let batches: Vec<_> =
        fixture.tables.parquet_files(found).await?.batches().try_collect().await?;
    Ok(batches.iter().flat_map(lines).join("; "))
}

#[tokio::test]
async fn an_interval_keeps_its_months() {
    let interval = ByteArray::from([1_u32, 2, 3000].map(u32::to_le_bytes).concat());
    let column = "required fixed_len_byte_array(12) i (INTERVAL);";
    let found = read(file_of::<FixedLenByteArrayType>(column, &[interval.into()])).await;
    assert_eq!(found.unwrap(), "1 mons 2 days 3.000000000 secs");
}

#[tokio::test]
async fn json_is_a_string_and_must_be_utf8() {
    let json =
        |bytes: &[u8]| file_of::<ByteArrayType>("required binary j (JSON);", &[bytes.into()]);
    assert_eq!(read(json(b"[1]")).await.unwrap(), "[1]");
    assert_fails(read(json(b"\xff")).await, &["a.parquet", "UTF-8"]);
}

#[tokio::test]
async fn endless_nesting_is_refused() {
    const LEVELS: usize = 20_000;
    let column = "required group g {".repeat(LEVELS) + "required binary b;" + &"}".repeat(LEVELS);
    let writer = std::thread::Builder::new().stack_size(1 << 30);
    let contents = writer.spawn(move || file_of::<ByteArrayType>(&column, &[])).unwrap().join();
    assert_fails(read(contents.unwrap()).await, &["a.parquet", "nested more than"]);
}
