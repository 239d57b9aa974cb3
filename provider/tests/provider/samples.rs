//! The Apache Parquet project's test files, from many writers, in the folder that
//! `FULMAR_PARQUET_SAMPLES` names.

use std::path::PathBuf;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use fulmar_catalog::{ColumnId, Definition, Value, Zone};
use fulmar_exec::files::{ReadRequest, ZoneTest};
use fulmar_provider::WriteOptions;
use itertools::Itertools;
use std::sync::Arc;

use crate::harness::*;

fn folder() -> Option<PathBuf> {
    let folder = std::env::var_os("FULMAR_PARQUET_SAMPLES");
    if folder.is_none() {
        eprintln!(
            "skipped: set FULMAR_PARQUET_SAMPLES to a folder of apache/parquet-testing's files"
        );
    }
    folder.map(PathBuf::from)
}

/// A table made for the file, with the file registered.
async fn registered(path: PathBuf) -> Fixture {
    let (fixture, name) = (Fixture::new(small_files(1 << 20)).await, path.display().to_string());
    let found = fixture.tables.find_files(std::slice::from_ref(&name)).await.unwrap();
    let schema = fixture.tables.parquet_files(found).await.unwrap().schema();
    let definition = Definition::new(schema.fields().iter().cloned());
    fixture.tables.create_table("t", definition, None, None).await.unwrap();
    fixture.add(&name).await.unwrap();
    fixture
}

fn holds(zone: &Zone, column: &ArrayRef, row: usize) -> bool {
    if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        return zone.may_hold_nulls;
    }
    let is_nan =
        column.data_type().is_floating() && lines(&batch([("", column.slice(row, 1))])) == ["NaN"];
    let value = Value::at(column, row);
    let is_inside = zone.min <= value && (zone.max.is_none() || value <= zone.max);
    zone.may_hold_values && (is_inside || is_nan && zone.may_hide_nan)
}

/// A column holds the value of an array's first row.
struct Holds([ColumnId; 1], ArrayRef);

impl ZoneTest for Holds {
    fn columns(&self) -> &[ColumnId] {
        &self.0
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        holds(zones[0], &self.1, 0)
    }
}

#[tokio::test]
async fn every_sample_reads_within_its_zones_and_survives_rewriting() {
    let Some(folder) = folder() else { return };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|ending| ending == "parquet")) {
        let fixture = registered(path.clone()).await;
        let (files, columns) = (fixture.files(), fixture.table().definition.columns.clone());
        let (file, rows) = (&files[0], fixture.contents(&files).await);
        assert_eq!(rows.num_rows() as u64, file.rows, "{path:?}");
        for (column, values) in columns.iter().zip(rows.columns()) {
            let place = format!("{path:?}, {}", column.field.name());
            assert!(
                (0..values.len()).all(|row| holds(file.zone(column.id), values, row)),
                "{place}"
            );
            for row in (0..values.len()).step_by(values.len() / 4 + 1) {
                let request = ReadRequest {
                    columns: vec![column.clone()],
                    rows: row as u64..row as u64 + 1,
                    pruning: Some(Arc::new(Holds([column.id], values.slice(row, 1)))),
                    ..fixture.request(file)
                };
                let found = fixture.read(file, request).await.unwrap();
                let found = found.iter().map(|batch| batch.column(0).clone()).collect_vec();
                assert_eq!(found, [values.slice(row, 1)], "{place}, row {row}");
            }
        }
        fixture.insert(rows.clone()).await.unwrap();
        assert_eq!(fixture.contents(&fixture.files()[1..]).await, rows, "{path:?}");
    }
}

#[tokio::test]
async fn a_footer_that_counts_no_rows_hides_none() {
    let Some(folder) = folder() else { return };
    let fixture = registered(folder.join("repeated_no_annotation.parquet")).await;
    assert_eq!(fixture.query("SELECT count(*), sum(id) FROM t").await, "6 21");
}

#[tokio::test]
async fn int96_timestamps_never_wrap() {
    let Some(path) = folder().map(|folder| folder.join("int96_from_spark.parquet")) else { return };
    let fixture = registered(path.clone()).await;
    let rows: RecordBatch = fixture.contents(&fixture.files()).await;
    let year_9999 = rows.column(0).as_primitive::<TimestampMicrosecondType>().value(2);
    assert_eq!(year_9999, 253_402_225_200_000_000);

    let nanoseconds: DataType = "Timestamp(ns)".parse().unwrap();
    let table = batch([("a", arrow::array::new_empty_array(&nanoseconds))]);
    let fixture = Fixture::with_table(WriteOptions::default(), definition_of(&table)).await;
    fixture.add(&path.display().to_string()).await.unwrap();
    assert_fails(fixture.try_query("SELECT a FROM t").await, &["9999-12-31", "TIMESTAMP(6)"]);
}
