use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use datafusion::common::{Result, exec_err};
use fulmar_catalog::{ColumnDefinition, ColumnId, Value, Zone};
use fulmar_exec::files::{Footer, ReadRequest, RowTest, ZoneTest};
use fulmar_provider::WriteOptions;
use itertools::Itertools;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::harness::*;

/// The first column lies in this range.
struct Between(RangeInclusive<i128>);

impl ZoneTest for Between {
    fn columns(&self) -> &[ColumnId] {
        &[ColumnId(1)]
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        zones[0].min <= Some(Value::Ordinal(*self.0.end()))
            && zones[0].max.as_ref().is_none_or(|max| *max >= Value::Ordinal(*self.0.start()))
    }
}

/// A column equals a value; with none, the test fails.
struct Equals([ColumnDefinition; 1], Option<i64>);

impl RowTest for Equals {
    fn columns(&self) -> &[ColumnDefinition] {
        &self.0
    }

    fn keep(&self, batch: &RecordBatch, _: &BooleanBuffer) -> Result<BooleanArray> {
        let Some(value) = self.1 else { return exec_err!("the test broke") };
        Ok(eq(batch.column(0), &Int64Array::new_scalar(value))?)
    }
}

/// One file on disk and its copy in a bucket: ids 0 to 999, narrower than the table's, in row
/// groups of 100 and pages of 10.
async fn paged_files() -> Fixture {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..1000));
    let stored = batch([("rest", integers((0..1000).map(|id| id % 300))), ("id", ids)]);
    let table = batch(["id", "rest", "day"].map(|name| (name, integers([]))));
    let fixture = Fixture::with_table(WriteOptions::default(), definition_of(&table)).await;
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(100));
    let properties = properties.set_data_page_row_count_limit(10).set_write_batch_size(10).build();
    save(&fixture.path("day=5/a.parquet"), &stored, properties.clone());
    let bucket = Arc::new(InMemory::new());
    bucket.put(&"day=5/a.parquet".into(), parquet_bytes(&stored, properties).into()).await.unwrap();
    fixture.tables.storage.files.stores().register("s3://made-up", bucket);
    assert_eq!(fixture.add("day=5").await.unwrap() + fixture.add("s3://made-up").await.unwrap(), 2);
    fixture
}

#[tokio::test]
async fn only_the_pages_that_may_match_are_read() {
    let fixture = paged_files().await;
    let cases = [
        (0..1000, Some(95..=212), 90..220),
        (93..215, Some(95..=212), 93..215),
        (250..251, None, 250..251),
        (990..5000, None, 990..1000),
        (0..500, Some(600..=700), 0..0),
    ];
    for (file, (rows, range, expected)) in fixture.files().iter().cartesian_product(cases) {
        let pruning = range.map(|range| Arc::new(Between(range)) as _);
        let read = fixture.read(file, ReadRequest { rows, pruning, ..fixture.request(file) }).await;
        let expected = expected.map(|id| format!("{id} {} 5", id % 300)).collect_vec();
        assert_eq!(read.unwrap().iter().flat_map(lines).collect_vec(), expected);
    }
}

#[tokio::test]
async fn listed_rows_are_intersected_with_the_range_and_the_pruning() {
    let fixture = paged_files().await;
    for file in fixture.files() {
        let only = Some(vec![3..4, 88..92, 99..101, 105..106, 208..212, 950..951]);
        let request = ReadRequest { only, rows: 4..1000, ..fixture.request(&file) };
        let columns = request.columns[..1].to_vec();
        let pruning = Some(Arc::new(Between(95..=205)) as _);
        let read = fixture.read(&file, ReadRequest { columns, pruning, ..request.clone() }).await;
        assert_eq!(read.unwrap().iter().flat_map(lines).join(" "), "90 91 99 100 105 208 209");
        let counted = fixture.read(&file, ReadRequest { columns: Vec::new(), ..request }).await;
        assert_eq!(counted.unwrap()[0].num_rows(), 12);
    }
}

#[tokio::test]
async fn a_row_test_may_use_columns_that_are_not_returned() {
    let fixture = paged_files().await;
    let columns = fixture.table().definition.columns.clone();
    for file in fixture.files() {
        let read = async |wanted: &[ColumnDefinition], tested: usize, value| {
            let filter = Some(Arc::new(Equals([columns[tested].clone()], value)) as _);
            let request = ReadRequest {
                columns: wanted.to_vec(),
                rows: 5..900,
                filter,
                ..fixture.request(&file)
            };
            fixture.read(&file, request).await.map(|all| all.iter().flat_map(lines).collect_vec())
        };
        assert_eq!(read(&columns[..1], 1, Some(4)).await.unwrap(), ["304", "604"]);
        assert_eq!(read(&columns, 0, Some(777)).await.unwrap(), ["777 177 5"]);
        assert_eq!(read(&[], 1, Some(7)).await.unwrap().len(), 3);
        assert_eq!(read(&columns[..1], 2, Some(5)).await.unwrap().len(), 895);
        assert_eq!(read(&columns[..1], 2, Some(6)).await.unwrap().len(), 0);
        let error = read(&columns, 1, None).await.unwrap_err();
        assert_eq!(error.strip_backtrace(), "Execution error: the test broke");
    }
}

fn metadata_of(column: ArrayRef, properties: WriterProperties) -> ParquetMetaData {
    let contents = bytes::Bytes::from(parquet_bytes(&batch([("c", column)]), properties));
    ParquetMetaDataReader::new().parse_and_finish(&contents).unwrap()
}

fn zone_in(metadata: ParquetMetaData) -> Zone {
    let footer = Footer::new(Arc::new(metadata)).unwrap();
    footer.zone(0, footer.fields()[0].data_type())
}

#[test]
fn float_bounds_may_hide_nan_and_cover_both_zeros() {
    let zone =
        zone_in(metadata_of(Arc::new(Float64Array::from(vec![0.0, f64::NAN])), Default::default()));
    let zeros = Zone::of(&Float64Array::from(vec![-0.0, 0.0]));
    assert_eq!(zone, Zone { may_hide_nan: true, ..zeros });
}

#[test]
fn a_file_without_statistics_may_hold_anything() {
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    assert_eq!(zone_in(metadata_of(integers([1]), properties.build())), Zone::UNKNOWN);
}

#[test]
fn unsigned_bounds_count_only_where_the_file_declares_its_order() {
    let column: ArrayRef = Arc::new(UInt32Array::from(vec![1, u32::MAX]));
    let declared = metadata_of(column.clone(), Default::default());
    assert_eq!(zone_in(declared.clone()), Zone::of(&column));
    let file =
        FileMetaData::new(1, 2, None, None, declared.file_metadata().schema_descr_ptr(), None);
    let undeclared = ParquetMetaData::new(file, declared.row_groups().to_vec());
    assert_eq!(zone_in(undeclared), Zone::between(None, None, false));
}
