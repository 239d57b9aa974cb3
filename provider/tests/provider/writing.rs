use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, StringArray, TimestampSecondArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field};
use datafusion::common::exec_err;
use fulmar_catalog::{ColumnId, Definition, Partitioner, SortKey, Transform, Value, Zone};
use fulmar_exec::files::convert;
use fulmar_provider::{Matching, WriteOptions, checked_definition};
use futures::{StreamExt, stream};
use itertools::Itertools;
use parquet::basic::Encoding;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};

use crate::harness::*;

/// A value, and the types in which it is stored.
const TYPES: &[(&str, &[&str])] = &[
    ("true", &["Boolean"]),
    ("-7", &["Int8", "Int16", "Int32", "Int64", "Float16", "Float32", "Float64"]),
    ("200", &["UInt8", "UInt16", "UInt32"]),
    ("18446744073709551615", &["UInt64"]),
    ("'-1.5'", &["Decimal32(5, 1)", "Decimal64(12, 1)", "Decimal128(4, 1)", "Decimal128(38, 9)"]),
    ("'-1.5'", &["Decimal256(60, 1)", "Decimal256(5, 1)"]),
    ("'a string that no view holds inline'", &["Utf8", "LargeUtf8", "Utf8View"]),
    ("X'00ff'", &["Binary", "LargeBinary", "BinaryView", "FixedSizeBinary(2)"]),
    ("'1969-07-20'", &["Date32", "Timestamp(s)", "Timestamp(s, \"Asia/Tokyo\")", "Timestamp(ms)"]),
    ("'1969-07-20'", &["Timestamp(µs, \"UTC\")", "Timestamp(ns, \"+05:30\")"]),
    ("'10:11:12'", &["Time32(s)", "Time32(ms)", "Time64(µs)", "Time64(ns)"]),
    ("arrow_cast(-5, 'Duration(s)')", &["Duration(s)", "Duration(ns)"]),
    ("INTERVAL '-1 month 2 days 3 nanoseconds'", &["Interval(MonthDayNano)"]),
    ("[INTERVAL '1 day', NULL]", &["List(Interval(MonthDayNano))"]),
    ("[1, NULL]", &["List(Int8)", "LargeList(Int64)", "FixedSizeList(2 x Float32)"]),
    ("[['a'], [], NULL]", &["List(List(Utf8View))"]),
    ("{at: '2020-01-01', tags: ['x']}", &["Struct(\"at\": Timestamp(s), \"tags\": List(Utf8))"]),
    ("NULL", &["Null"]),
];

#[tokio::test]
async fn every_type_comes_back_from_a_file_with_its_exact_zone() {
    let mut values = vec![evaluate("SELECT MAP {'k': [1, 2]}").await.column(0).clone()];
    for (value, types) in TYPES {
        let value = evaluate(&format!("SELECT {value}")).await.column(0).clone();
        values.extend(types.iter().map(|to| convert(&value, &to.parse().unwrap()).expect(to)));
    }
    let names = values.iter().map(|value| value.data_type().to_string()).collect_vec();
    let with_null =
        |value: &ArrayRef| concat(&[value, &new_null_array(value.data_type(), 1), value]);
    let given =
        batch(names.iter().zip(&values).map(|(name, v)| (name.as_str(), with_null(v).unwrap())));
    let fixture = Fixture::with_table(small_files(100), definition_of(&given)).await;
    fixture.insert(given.clone()).await.unwrap();

    let files = fixture.files();
    let found = fixture.contents(&files).await;
    for (position, column) in files[0].columns.iter().enumerate() {
        assert_eq!(found.column(position), given.column(position), "{}", names[position]);
        if !given.column(position).data_type().is_null() {
            assert_eq!(column.zone, Zone::of(given.column(position)), "{}", names[position]);
        }
    }
}

#[test]
fn what_files_cannot_hold_is_refused_at_creation() {
    let of = |data_type: DataType| Definition::new([Arc::new(Field::new("c", data_type, true))]);
    let deep = (0..40).fold(DataType::Int8, |item, _| DataType::new_list(item, true));
    for data_type in [DataType::Struct(Default::default()), DataType::Decimal128(5, -2), deep] {
        assert_fails(checked_definition(of(data_type)), &["column `c` cannot be stored"]);
    }
    let mut by_day = of(DataType::Int64);
    by_day.layout.partition_by =
        vec![Partitioner { column: ColumnId(1), transform: Transform::Day }];
    assert_fails(checked_definition(by_day), &["`c`", "date or timestamp"]);
    let dictionary = of("Dictionary(Int8, Utf8)".parse().unwrap());
    assert_eq!(checked_definition(dictionary).unwrap(), of(DataType::Utf8));
}

fn people() -> Definition {
    let fields = [
        ("id", DataType::Int16, false),
        ("name", DataType::Utf8, true),
        ("at", DataType::Date32, false),
    ];
    let mut definition =
        Definition::new(fields.map(|(n, t, null)| Arc::new(Field::new(n, t, null))));
    definition.columns[2].default =
        Some("CASE WHEN now() IS NOT NULL THEN '2020-02-03' END".into());
    definition
}

#[tokio::test]
async fn small_writes_go_to_the_log_by_name_and_with_defaults() {
    let fixture = Fixture::with_table(WriteOptions::default(), people()).await;
    let name = Arc::new(StringArray::from(vec!["Ada"]));
    fixture.insert(batch([("NAME", name as ArrayRef), ("id", integers([1]))])).await.unwrap();
    fixture.insert(batch([("id", integers([2]))])).await.unwrap();
    assert_eq!(fixture.query("INSERT INTO t (id) VALUES (3)").await, "1");
    let expected = "1 Ada 2020-02-03; 2 NULL 2020-02-03; 3 NULL 2020-02-03";
    assert_eq!(fixture.query("SELECT * FROM t ORDER BY id").await, expected);
    assert_eq!(fixture.files_on_disk(), 0);

    assert_eq!(
        fixture.query("INSERT OVERWRITE t SELECT id + 1, name, at FROM t WHERE id > 1").await,
        "2"
    );
    assert_eq!(fixture.query("SELECT id FROM t ORDER BY id").await, "3; 4");
}

#[tokio::test]
async fn a_bad_row_is_named_and_leaves_nothing() {
    let fixture = Fixture::with_table(small_files(10), people()).await;
    let table = fixture.table();
    let after_good_rows = |bad| batches([batch([("id", integers(0..100))]), bad]);
    let cases = [
        (batch([("id", integers([1, 70_000]))]), vec!["column `id` of `t`, row 102", "70000"]),
        (batch([("id", new_null_array(&DataType::Int8, 1))]), vec!["row 101", "NOT NULL"]),
        (batch([("di", integers([1]))]), vec!["no column `di`"]),
        (batch([("name", integers([1]))]), vec!["lack column `id`"]),
        (batch([("id", integers([1])), ("ID", integers([1]))]), vec!["twice"]),
    ];
    for (bad, phrases) in cases {
        let outcome = fixture.tables.insert(&table, after_good_rows(bad), Matching::ByName).await;
        assert_fails(outcome, &phrases);
        assert_eq!((fixture.files().len(), fixture.files_on_disk()), (0, 0));
    }
}

#[tokio::test]
async fn values_that_a_flush_could_not_write_are_refused() {
    let too_long = Decimal128Array::from(vec![1, 1 << 40]).with_precision_and_scale(4, 0).unwrap();
    let too_late = TimestampSecondArray::from(vec![0, i64::MAX]);
    for column in [Arc::new(too_long) as ArrayRef, Arc::new(too_late)] {
        let given = batch([("c", column)]);
        let fixture = Fixture::with_table(WriteOptions::default(), definition_of(&given)).await;
        assert_fails(fixture.insert(given).await, &["column `c`", "row 2"]);
    }
}

#[tokio::test]
async fn a_failed_creation_leaves_no_table() {
    let fixture = Fixture::new(small_files(10)).await;
    let given = batch([("id", integers(0..100))]);
    let rows =
        batches([given.clone()]).chain(stream::once(async { exec_err!("the source broke") }));
    let outcome =
        fixture.tables.create_table("t", definition_of(&given), Some(rows.boxed()), None).await;
    assert_fails(outcome, &["the source broke"]);
    assert!(fixture.tables.store.current().catalog.table_named("t").is_none());
    assert_eq!(fixture.files_on_disk(), 0);
}

#[tokio::test]
async fn a_refused_commit_removes_its_files() {
    let given = batch([("id", integers(0..100))]);
    let fixture = Fixture::with_table(small_files(10), definition_of(&given)).await;
    let old = fixture.table();
    fixture.tables.create_table("t", definition_of(&given), None, Some(old.id)).await.unwrap();
    assert_fails(
        fixture.tables.insert(&old, batches([given]), Matching::ByName).await,
        &["dropped"],
    );
    assert_eq!(fixture.files_on_disk(), 0);
}

#[tokio::test]
async fn files_are_sorted_partitioned_and_describe_themselves() {
    const DAY: i64 = 86_400;
    let times = TimestampSecondArray::from(vec![
        Some(31 * DAY),
        Some(-1),
        None,
        Some(0),
        Some(31 * DAY - 1),
    ]);
    let given = batch([("at", Arc::new(times) as ArrayRef), ("n", integers(1..6))]);
    let mut definition = definition_of(&given);
    definition.layout.partition_by =
        vec![Partitioner { column: ColumnId(1), transform: Transform::Month }];
    definition.layout.sort_by = vec![SortKey { column: ColumnId(2), descending: true }];
    let fixture = Fixture::with_table(small_files(100), definition).await;
    fixture.insert(given).await.unwrap();

    let files = fixture.files();
    let months = files.iter().map(|file| file.partition[0].clone()).collect_vec();
    assert_eq!(months, [None, Some(-1), Some(0), Some(1)].map(|month| month.map(Value::Ordinal)));
    assert_eq!(fixture.contents(&files).await.column(1), &integers([3, 2, 5, 4, 1]));

    let file = std::fs::File::open(fixture.path("db").join(files[2].name())).unwrap();
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
    let footer = reader.parse_and_finish(&file).unwrap();
    let order = &footer.row_group(0).sorting_columns().unwrap()[0];
    assert_eq!((order.column_idx, order.descending, order.nulls_first), (1, true, true));
    assert_eq!(
        footer.file_metadata().schema_descr().column(1).self_type().get_basic_info().id(),
        2
    );
    assert!(footer.column_index().is_some());
}

#[tokio::test]
async fn a_key_with_too_many_values_is_refused() {
    let given = batch([("id", integers(0..20_001))]);
    let mut definition = definition_of(&given);
    definition.layout.partition_by =
        vec![Partitioner { column: ColumnId(1), transform: Transform::Identity }];
    let fixture = Fixture::with_table(WriteOptions::default(), definition).await;
    assert_fails(fixture.insert(given).await, &["more than 20000 partitions"]);
}

#[tokio::test]
async fn one_large_batch_is_written_in_bounded_chunks_and_in_order() {
    let given = batch([("id", integers(0..1000))]);
    let options = WriteOptions { buffer_bytes_max: 900, ..small_files(1000) };
    let fixture = Fixture::with_table(options, definition_of(&given)).await;
    fixture.insert(given.clone()).await.unwrap();
    assert_eq!(fixture.files().iter().map(|file| file.rows).collect_vec(), [100; 10]);
    assert_eq!(fixture.contents(&fixture.files()).await, given);
}

#[tokio::test]
async fn integers_that_seldom_repeat_are_stored_as_deltas() {
    let scattered = (0..40_000_i64).map(|row| row.wrapping_mul(0x61C8_8646_80B5_83EB));
    let given =
        batch([("id", integers(scattered)), ("kind", integers((0..40_000).map(|row| row % 7)))]);
    let options = WriteOptions { logged_bytes_max: 0, ..Default::default() };
    let fixture = Fixture::with_table(options, definition_of(&given)).await;
    fixture.insert(given.clone()).await.unwrap();

    let files = fixture.files();
    let file = std::fs::File::open(fixture.path("db").join(files[0].name())).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let columns = footer.row_group(0).columns().iter();
    let has_deltas =
        columns.map(|column| column.encodings().contains(&Encoding::DELTA_BINARY_PACKED));
    assert_eq!(has_deltas.collect_vec(), [true, false]);
    assert_eq!(fixture.contents(&files).await, given);
}
