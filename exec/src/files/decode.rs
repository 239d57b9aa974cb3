//! Decodes the selected rows of a file into batches of the requested columns.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use fulmar_catalog::{ColumnDefinition, ColumnSource, DataFile};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{
    ArrowReaderBuilder, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::ConvertedType;

use super::convert::{convert, folder_value};
use super::footer::Footer;
use super::object::{Failure, Object};
use super::selection::Selection;
use super::types::map_leaves;

pub(super) type Decoded = BoxStream<'static, Result<RecordBatch, Failure>>;

/// Builds the requested columns from a file's fields, its folders and nulls.
pub(super) struct Assembly {
    schema: SchemaRef,
    origins: Vec<Origin>,
    /// The fields to decode, in file order, each with the column that it fills.
    fields: Vec<(usize, FieldRef)>,
}

enum Origin {
    Field(usize),
    /// One value, for every row.
    Constant(ArrayRef),
    Absent,
}

impl Assembly {
    pub(super) fn new(file: &DataFile, columns: &[ColumnDefinition]) -> Result<Self, Failure> {
        let mut fields = Vec::new();
        let origins = columns.iter().map(|column| match file.column(column.id).map(|c| &c.source) {
            Some(ColumnSource::Field(field)) => {
                fields.push((*field as usize, column.field.clone()));
                Ok(Origin::Field(*field as usize))
            }
            Some(ColumnSource::Folder(text)) => folder_value(text, column.field.data_type())
                .map(Origin::Constant)
                .map_err(|misfit| in_column(&column.field, misfit)),
            None => Ok(Origin::Absent),
        });
        let origins = origins.try_collect()?;
        fields.sort_by_key(|(field, _)| *field);
        fields.dedup_by_key(|(field, _)| *field);
        let schema = Schema::new(columns.iter().map(|column| column.field.clone()).collect_vec());
        Ok(Self { schema: Arc::new(schema), origins, fields })
    }

    /// Whether any column comes from inside the file.
    pub(super) fn needs_contents(&self) -> bool {
        !self.fields.is_empty()
    }

    /// `rows` rows, made without opening the file.
    pub(super) fn repeat(self, rows: u64, batch_rows: usize) -> Decoded {
        let starts = (0..rows).step_by(batch_rows);
        let sizes = starts.map(move |start| (rows - start).min(batch_rows as u64) as usize);
        stream::iter(sizes.map(move |rows| self.assemble(&[], rows))).boxed()
    }

    pub(super) async fn decode(
        self,
        object: Object,
        footer: &Footer,
        selection: &Selection,
        batch_rows: usize,
    ) -> Result<Decoded, Failure> {
        if self.fields.iter().any(|(field, _)| *field >= footer.fields().len()) {
            return Err(Failure::other("it has fewer columns than when it was added"));
        }
        let read = |fields| decode_fields(object.clone(), footer, fields, selection, batch_rows);
        for (field, column) in self.fields.iter().filter(|(field, _)| footer.has_int96(*field)) {
            // The decoder lets nanoseconds overflow, but seconds cannot, so those are tried first.
            if let Some(DataType::Timestamp(TimeUnit::Nanosecond, _)) = finest_timestamp(column) {
                let seconds = DataType::Timestamp(TimeUnit::Second, None);
                let nanoseconds = footer.fields()[*field].data_type();
                let mut batches = read(vec![(*field, footer.type_with_int96_as(*field, &seconds))])?;
                while let Some(batch) = batches.try_next().await? {
                    convert(batch.column(0), nanoseconds).map_err(|misfit| {
                        in_column(column, format_args!("{misfit}; declare it TIMESTAMP(6)"))
                    })?;
                }
            }
        }
        let fields = self.fields.iter();
        let fields = fields.map(|(field, column)| (*field, decoded_type(footer, *field, column)));
        let batches = read(fields.collect())?.map(move |batch| {
            batch.and_then(|batch| self.assemble(batch.columns(), batch.num_rows()))
        });
        Ok(batches.boxed())
    }

    fn assemble(&self, decoded: &[ArrayRef], rows: usize) -> Result<RecordBatch, Failure> {
        let columns = self.origins.iter().zip(self.schema.fields()).map(|(origin, column)| {
            let array = match origin {
                Origin::Field(field) => {
                    let position = self.fields.partition_point(|(other, _)| other < field);
                    convert(&decoded[position], column.data_type())
                        .map_err(|misfit| in_column(column, misfit))?
                }
                Origin::Constant(value) => take(value, &UInt32Array::from_value(0, rows), None)
                    .map_err(|error| in_column(column, error))?,
                Origin::Absent => new_null_array(column.data_type(), rows),
            };
            if !column.is_nullable() && array.null_count() > 0 {
                return Err(in_column(column, "it holds a null, but is declared NOT NULL"));
            }
            Ok(array)
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.try_collect()?, &options)
            .map_err(Failure::other)
    }
}

fn in_column(column: &Field, problem: impl std::fmt::Display) -> Failure {
    Failure::other(format_args!("column `{}`: {problem}", column.name()))
}

fn finest_timestamp(column: &Field) -> Option<DataType> {
    let mut finest = None;
    map_leaves(column.data_type(), &mut |leaf| {
        if matches!(leaf, DataType::Timestamp(..)) {
            finest = finest.take().max(Some(leaf.clone()));
        }
        leaf.clone()
    });
    finest
}

/// The type to ask of the decoder: the column's own where it can give that directly.
fn decoded_type(footer: &Footer, field: usize, column: &Field) -> DataType {
    use DataType::*;
    if footer.has_int96(field)
        && let Some(Timestamp(unit, zone)) = finest_timestamp(column)
    {
        return footer.type_with_int96_as(field, &Timestamp(unit.max(TimeUnit::Microsecond), zone));
    }
    let (own, wanted) = (footer.fields()[field].data_type(), column.data_type());
    let values = |data_type: &DataType| match data_type {
        Dictionary(_, values) => values.as_ref().clone(),
        plain => plain.clone(),
    };
    let leaf = footer.arrow.parquet_schema().column(footer.leaves(field).start);
    // The decoder checks that bytes are UTF-8 only where the file calls them so.
    let is_text = leaf.converted_type() == ConvertedType::UTF8;
    match (values(own), wanted) {
        (own, Utf8 | LargeUtf8 | Utf8View) if own.is_string() && is_text => wanted.clone(),
        (own, Dictionary(_, text)) if own.is_string() && is_text && **text == Utf8 => wanted.clone(),
        (own, _) if own.is_string() && !is_text => Binary,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => wanted.clone(),
        // The keys that the writer chose may be too narrow for a batch that spans row groups.
        (own, _) => own,
    }
}

/// Batches of some of the file's fields, which are given in order, each with its type.
fn decode_fields(
    object: Object,
    footer: &Footer,
    fields: Vec<(usize, DataType)>,
    selection: &Selection,
    batch_rows: usize,
) -> Result<Decoded, Failure> {
    let leaves = fields.iter().flat_map(|(field, _)| footer.leaves(*field));
    let mask = ProjectionMask::leaves(footer.arrow.parquet_schema(), leaves);
    let mut schema = footer.fields().to_vec();
    for (field, data_type) in fields {
        if *schema[field].data_type() != data_type {
            schema[field] = Arc::new(schema[field].as_ref().clone().with_data_type(data_type));
        }
    }
    let metadata = footer.decoding_to(schema)?;
    let (batches, local) = match object {
        Object::Local(file) => {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata);
            let batches = narrow(builder, mask, selection, batch_rows).build()?;
            (stream::iter(batches).map_err(Failure::other).boxed(), Some(file))
        }
        Object::Remote(file) => {
            let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(file, metadata);
            (narrow(builder, mask, selection, batch_rows).build()?.err_into().boxed(), None)
        }
    };
    let batches = AssertUnwindSafe(batches).catch_unwind();
    let checked = stream::try_unfold((batches, selection.rows()), move |(mut batches, left)| {
        let local = local.clone();
        async move {
            let batch = batches.next().await;
            // A change to the file explains any failure, so it is reported first.
            local.map_or(Ok(()), |file| file.check_unchanged())?;
            let batch = batch.transpose().map_err(Failure::panicked)?.transpose()?;
            match (batch.as_ref().map(|batch| left.checked_sub(batch.num_rows() as u64)), left) {
                (Some(Some(left)), _) => Ok(batch.map(|batch| (batch, (batches, left)))),
                (None, 0) => Ok(None),
                _ => Err(Failure::other("the file is damaged: its footer miscounts its rows")),
            }
        }
    });
    Ok(checked.boxed())
}

fn narrow<T>(
    builder: ArrowReaderBuilder<T>,
    mask: ProjectionMask,
    selection: &Selection,
    batch_rows: usize,
) -> ArrowReaderBuilder<T> {
    let builder = builder.with_projection(mask).with_row_groups(selection.row_groups());
    let builder = builder.with_batch_size(batch_rows);
    if !selection.is_partial() {
        return builder;
    }
    let builder = builder.with_row_selection_policy(RowSelectionPolicy::Selectors);
    builder.with_row_selection(selection.within_row_groups())
}
