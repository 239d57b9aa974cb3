//! Encodes rows as one Parquet file with its indexes, and describes it for the catalog.
//!
//! It goes a column at a time, because picking rows out of order is quickest from one column that
//! stays in the CPU's cache.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::{io, thread};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{FieldRef, Schema};
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_catalog::{
    ColumnDefinition, ColumnSource, Definition, FileColumn, FileId, Seal, Value, Zone,
};
use fulmar_exec::files::{Footer, convert, seal, stored_type};
use fulmar_exec::{indexes_of, is_indexed};
use fulmar_functions::array_bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::WriterProperties;

use super::unordered::{Order, Parts, Piece};

/// The version of our conventions for a data file, which its footer records.
const FORMAT_VERSION: &str = "1";
/// A row group is what a read from a bucket holds in memory at once.
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;
/// Rows are gathered and encoded this many at a time, so that they stay in the CPU's cache.
const STEP_ROWS: usize = 8192;
/// A delta encoder takes a megabyte however few its rows, too much for thousands of columns.
const DELTA_ROWS_MIN: usize = 1 << 15;
const SAMPLE_ROWS: usize = 512;
/// Less than this is not worth a thread.
const THREAD_BYTES_MIN: usize = 16 << 20;

pub(super) struct Encoded {
    pub(super) contents: Bytes,
    pub(super) seal: Seal,
    pub(super) columns: Vec<FileColumn>,
    pub(super) decoded_bytes: u64,
    /// The path and contents of each inverted index.
    pub(super) indexes: Vec<(String, Bytes)>,
}

struct EncodedColumn {
    /// For each row group, those of the column's leaves.
    chunks: Vec<Vec<ArrowColumnChunk>>,
    /// Only where the footer cannot tell it.
    zone: Option<Zone>,
    decoded_bytes: usize,
    indexes: Vec<(String, Bytes)>,
}

pub(super) fn encode(
    file: FileId,
    definition: &Definition,
    Piece { columns, rows, row_bytes }: Piece,
    group_rows_max: usize,
    threads_max: usize,
) -> Result<Encoded> {
    let group_rows_max = group_rows_max.min(ROW_GROUP_BYTES_MAX / row_bytes).max(1);
    let groups = rows.len().div_ceil(group_rows_max);
    let group_rows = rows.len().div_ceil(groups);
    let mut work = definition.columns.iter().zip(columns).enumerate().collect_vec();
    // The slowest go first, so that the threads end together.
    work.sort_by_key(|(_, (column, _))| {
        let data_type = column.field.data_type();
        Reverse((data_type.is_nested(), !data_type.is_primitive()))
    });
    let threads = threads_max.min(rows.len() * row_bytes / THREAD_BYTES_MIN);
    let mut encoded = on_threads(threads, work, |(position, (column, parts))| {
        (position, encode_column(file, column, parts, &rows, group_rows))
    });
    encoded.sort_by_key(|(position, _)| *position);
    let mut encoded: Vec<_> = encoded.into_iter().map(|(_, column)| column).try_collect()?;

    let schema = Schema::new(definition.columns.iter().map(stored_field).collect_vec());
    let properties = file_properties(definition, &schema)?;
    let writer = ArrowWriter::try_new(Vec::new(), Arc::new(schema), Some(properties))?;
    let (mut writer, _) = writer.into_serialized_writer()?;
    for group in 0..rows.len().div_ceil(group_rows) {
        let mut group_writer = writer.next_row_group()?;
        for chunk in encoded.iter_mut().flat_map(|it| std::mem::take(&mut it.chunks[group])) {
            chunk.append_to_row_group(&mut group_writer)?;
        }
        group_writer.close()?;
    }
    let footer = Footer::new(Arc::new(writer.finish()?))?;
    let (mut columns, mut indexes, mut decoded_bytes) = (Vec::new(), Vec::new(), rows.len());
    for (field, (column, encoded)) in definition.columns.iter().zip(encoded).enumerate() {
        let zone = encoded.zone.unwrap_or_else(|| footer.zone(field, column.field.data_type()));
        columns.push(FileColumn { id: column.id, source: ColumnSource::Field(field as u32), zone });
        indexes.extend(encoded.indexes);
        decoded_bytes += encoded.decoded_bytes;
    }
    columns.sort_by_key(|column| column.id);
    let mut contents = std::mem::take(writer.inner_mut());
    let (seal, decoded_bytes) = (seal(&mut contents)?, decoded_bytes as u64);
    Ok(Encoded { contents: contents.into(), seal, columns, decoded_bytes, indexes })
}

/// The results come in any order. The caller's thread is one of those that work.
fn on_threads<T: Send, R: Send>(
    threads: usize,
    work: Vec<T>,
    each: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let work = Mutex::new(work.into_iter());
    let take_turns = || std::iter::from_fn(|| work.lock().next()).map(&each).collect_vec();
    thread::scope(|scope| {
        let others = (1..threads).map(|_| scope.spawn(take_turns)).collect_vec();
        let own = take_turns();
        let others = others.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        others.flatten().chain(own).collect()
    })
}

fn encode_column(
    file: FileId,
    column: &ColumnDefinition,
    mut parts: Parts,
    rows: &Order,
    group_rows: usize,
) -> Result<EncodedColumn> {
    let (mut values, mut rows, mut indexes) = (parts.join()?, rows.clone(), Vec::new());
    drop(parts);
    let (field, data_type) = (stored_field(column), column.field.data_type());
    if is_indexed(data_type) {
        values = rows.of(&values)?;
        rows = Order::Consecutive { start: 0, rows: values.len() };
        indexes = indexes_of(file, column.id, &values);
    }
    let schema = Schema::new(vec![field.clone()]);
    let sample = rows.sample(SAMPLE_ROWS).of(&values)?;
    let properties = column_properties(&schema, &sample, group_rows)?;
    let writer = ArrowWriter::try_new(io::sink(), Arc::new(schema), Some(properties))?;
    let (_, factory) = writer.into_serialized_writer()?;

    // Statistics leave out NaN and say nothing of a list's nulls, so those zones come from the rows.
    let is_inexact = field.data_type().is_floating() || field.data_type().is_nested();
    let mut zone = is_inexact.then_some(Zone { may_hold_nulls: false, ..Zone::NULLS });
    let (mut chunks, mut decoded_bytes) = (Vec::new(), 0);
    for (number, group) in rows.chunks(group_rows).enumerate() {
        let mut writers = factory.create_column_writers(number)?;
        for step in group.chunks(STEP_ROWS) {
            let step = step.of(&values)?;
            decoded_bytes += array_bytes(&step);
            zone = zone.map(|zone| zone.union(&Zone::of(&step)));
            let stored = convert(&step, field.data_type())
                .map_err(|misfit| internal_datafusion_err!("`{}`: {misfit}", field.name()))?;
            for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&field, &stored)?) {
                writer.write(&leaf)?;
            }
        }
        chunks.push(writers.into_iter().map(|writer| writer.close()).try_collect()?);
    }
    Ok(EncodedColumn { chunks, zone, decoded_bytes, indexes })
}

fn stored_field(column: &ColumnDefinition) -> FieldRef {
    let stored = stored_type(column.field.data_type());
    let mut field = column.field.as_ref().clone().with_data_type(stored);
    field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
    Arc::new(field)
}

fn file_properties(definition: &Definition, schema: &Schema) -> Result<WriterProperties> {
    let leaves = ArrowSchemaConverter::new().convert(schema)?;
    // Parquet can state an order only by plain columns, so it gets the keys before the first other.
    let sorting = definition.layout.sort_by.iter().map_while(|key| {
        let field = definition.position(key.column)?;
        let leaf = (0..leaves.num_columns()).find(|&it| leaves.get_column_root_idx(it) == field)?;
        let column = SortingColumn {
            column_idx: leaf as i32,
            descending: key.descending,
            nulls_first: true,
        };
        (!schema.field(field).data_type().is_nested()).then_some(column)
    });
    let sorting: Vec<_> = sorting.collect();
    let version = KeyValue::new("fulmar.format".to_owned(), FORMAT_VERSION.to_owned());
    let properties = WriterProperties::builder()
        .set_key_value_metadata(Some(vec![version]))
        .set_sorting_columns((!sorting.is_empty()).then_some(sorting));
    Ok(properties.build())
}

/// For a schema of one field.
fn column_properties(
    schema: &Schema,
    sample: &ArrayRef,
    group_rows: usize,
) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_write_batch_size(STEP_ROWS / 2);
    for column in ArrowSchemaConverter::new().convert(schema)?.columns() {
        let is_integer =
            matches!(column.physical_type(), PhysicalType::INT32 | PhysicalType::INT64);
        let is_float = matches!(column.physical_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE);
        // Hashing a number costs more than packing it, and pays only where few are distinct.
        if (is_integer || is_float) && !repeats_often(sample) {
            let has_deltas = is_integer && group_rows >= DELTA_ROWS_MIN;
            let encoding = if has_deltas { Encoding::DELTA_BINARY_PACKED } else { Encoding::PLAIN };
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), encoding);
        }
    }
    Ok(properties.build())
}

fn repeats_often(sample: &ArrayRef) -> bool {
    let values: Vec<_> = (0..sample.len()).filter_map(|row| Value::at(sample, row)).collect();
    values.iter().collect::<HashSet<_>>().len() < values.len() / 2
}
