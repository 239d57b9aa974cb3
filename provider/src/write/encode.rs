//! Encodes sorted rows as one Parquet file, and describes it for the catalog.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use fulmar_catalog::{ColumnSource, Definition, FileColumn, FileId, Seal, Value, Zone};
use fulmar_exec::files::{Footer, convert, seal, stored_type};
use fulmar_exec::{indexes_of, is_indexed};
use fulmar_functions::batch_bytes;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::WriterProperties;

/// The version of our conventions for a data file, which its footer records.
const FORMAT_VERSION: &str = "1";
/// A row group is what a read from a bucket holds in memory at once.
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;
/// Rows are gathered and encoded this many at a time, so that they stay in the CPU's cache.
const STEP_ROWS: usize = 8192;
/// A delta encoder takes a megabyte however few its rows, too much for thousands of columns.
const DELTA_ROWS_MIN: usize = 1 << 15;
const SAMPLE_ROWS: usize = 512;

/// Some rows of a batch, in the order in which they are to be written.
pub(super) struct Piece {
    pub(super) batch: RecordBatch,
    /// `None` is every row, as it stands.
    pub(super) order: Option<UInt32Array>,
    /// The mean size of the batch's rows.
    pub(super) row_bytes: usize,
}

pub(super) struct Encoded {
    pub(super) contents: Bytes,
    pub(super) seal: Seal,
    pub(super) columns: Vec<FileColumn>,
    pub(super) decoded_bytes: u64,
}

impl Piece {
    pub(super) fn rows(&self) -> usize {
        self.order.as_ref().map_or(self.batch.num_rows(), Array::len)
    }

    pub(super) fn slice(&self, start: usize, rows: usize) -> Self {
        let (batch, order) = match &self.order {
            Some(order) => (self.batch.clone(), Some(order.slice(start, rows))),
            None => (self.batch.slice(start, rows), None),
        };
        Self { batch, order, row_bytes: self.row_bytes }
    }

    fn gathered(&self) -> Result<RecordBatch> {
        match &self.order {
            Some(order) => Ok(take_record_batch(&self.batch, order)?),
            None => Ok(self.batch.clone()),
        }
    }

    /// Rows from all through the piece.
    fn sample(&self) -> Result<RecordBatch> {
        let rows = (0..self.rows()).step_by(self.rows().div_ceil(SAMPLE_ROWS));
        let rows = rows.map(|row| self.order.as_ref().map_or(row as u32, |order| order.value(row)));
        Ok(take_record_batch(&self.batch, &UInt32Array::from_iter_values(rows))?)
    }
}

pub(super) fn encode(
    definition: &Definition,
    piece: &Piece,
    group_rows_max: usize,
) -> Result<Encoded> {
    let (schema, rows) = (file_schema(definition), piece.rows());
    let group_rows_max = group_rows_max.min(ROW_GROUP_BYTES_MAX / piece.row_bytes).max(1);
    let group_rows = rows.div_ceil(rows.div_ceil(group_rows_max));
    let properties = properties(definition, &schema, &piece.sample()?, group_rows)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?;

    // Statistics leave out NaN and say nothing of a list's nulls, so those zones come from the rows.
    let seen = schema.fields().iter().map(|field| {
        let is_inexact = field.data_type().is_floating() || field.data_type().is_nested();
        is_inexact.then_some(Zone { may_hold_nulls: false, ..Zone::NULLS })
    });
    let (mut seen, mut decoded_bytes): (Vec<_>, _) = (seen.collect(), 0);
    for start in (0..rows).step_by(STEP_ROWS) {
        let step = piece.slice(start, STEP_ROWS.min(rows - start)).gathered()?;
        decoded_bytes += batch_bytes(&step) as u64;
        for (zone, column) in seen.iter_mut().zip(step.columns()) {
            *zone = zone.as_ref().map(|zone| zone.union(&Zone::of(column)));
        }
        let stored = step.columns().iter().zip(schema.fields()).map(|(column, field)| {
            let stored = convert(column, field.data_type());
            stored.map_err(|misfit| internal_datafusion_err!("`{}`: {misfit}", field.name()))
        });
        writer.write(&RecordBatch::try_new(schema.clone(), stored.collect::<Result<_>>()?)?)?;
    }
    let footer = Footer::new(Arc::new(writer.finish()?))?;
    let columns = definition.columns.iter().zip(seen).enumerate().map(|(field, (column, seen))| {
        let zone = seen.unwrap_or_else(|| footer.zone(field, column.field.data_type()));
        FileColumn { id: column.id, source: ColumnSource::Field(field as u32), zone }
    });
    let mut columns: Vec<_> = columns.collect();
    columns.sort_by_key(|column| column.id);
    let mut contents = std::mem::take(writer.inner_mut());
    let seal = seal(&mut contents)?;
    Ok(Encoded { contents: contents.into(), seal, columns, decoded_bytes })
}

/// The path and contents of each inverted index of the piece's file.
pub(super) fn indexes(
    file: FileId,
    definition: &Definition,
    piece: &Piece,
) -> Result<Vec<(String, Bytes)>> {
    let mut indexes = Vec::new();
    for (position, column) in definition.columns.iter().enumerate() {
        if is_indexed(column.field.data_type()) {
            let batch = piece.batch.project(&[position])?;
            let lists = Piece { batch, order: piece.order.clone(), ..*piece }.gathered()?;
            indexes.extend(indexes_of(file, column.id, lists.column(0)));
        }
    }
    Ok(indexes)
}

fn file_schema(definition: &Definition) -> SchemaRef {
    let fields = definition.columns.iter().map(|column| {
        let stored = stored_type(column.field.data_type());
        let mut field = column.field.as_ref().clone().with_data_type(stored);
        field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string());
        field
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn properties(
    definition: &Definition,
    schema: &Schema,
    sample: &RecordBatch,
    group_rows: usize,
) -> Result<WriterProperties> {
    let leaves = ArrowSchemaConverter::new().convert(schema)?;
    let field_of = |leaf| leaves.get_column_root_idx(leaf);
    // Parquet can state an order only by plain columns, so it gets the keys before the first other.
    let sorting = definition.layout.sort_by.iter().map_while(|key| {
        let field = definition.position(key.column)?;
        let leaf = (0..leaves.num_columns()).find(|&leaf| field_of(leaf) == field)?;
        let column = SortingColumn {
            column_idx: leaf as i32,
            descending: key.descending,
            nulls_first: true,
        };
        (!schema.field(field).data_type().is_nested()).then_some(column)
    });
    let sorting: Vec<_> = sorting.collect();
    let version = KeyValue::new("fulmar.format".to_owned(), FORMAT_VERSION.to_owned());
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(group_rows))
        .set_write_batch_size(STEP_ROWS / 2)
        .set_key_value_metadata(Some(vec![version]))
        .set_sorting_columns((!sorting.is_empty()).then_some(sorting));
    for (leaf, column) in leaves.columns().iter().enumerate() {
        let is_integer =
            matches!(column.physical_type(), PhysicalType::INT32 | PhysicalType::INT64);
        let is_float = matches!(column.physical_type(), PhysicalType::FLOAT | PhysicalType::DOUBLE);
        // Hashing a number costs more than packing it, and pays only where few are distinct.
        if (is_integer || is_float) && !repeats_often(sample.column(field_of(leaf))) {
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
