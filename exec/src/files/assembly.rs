//! Builds the requested columns from a file's fields, its folders and nulls.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use fulmar_catalog::{ColumnDefinition, ColumnSource, DataFile};
use fulmar_functions::with_one_nan;
use itertools::Itertools;

use super::convert::{convert, folder_value};
use super::failure::Failure;
use super::places::Places;
use crate::batch::batch_of;
use crate::row_address::ADDRESS_ID;

/// Where each column of a batch comes from.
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
    /// With that of the file's first row.
    Address(u64),
    Absent,
}

impl Assembly {
    pub(super) fn new(
        file: &DataFile,
        columns: &[ColumnDefinition],
        first_address: u64,
    ) -> Result<Self, Failure> {
        let mut fields = Vec::new();
        let origins =
            columns.iter().map(|column| match file.column(column.id).map(|c| &c.source) {
                Some(ColumnSource::Field(field)) => {
                    fields.push((*field as usize, column.field.clone()));
                    Ok(Origin::Field(*field as usize))
                }
                Some(ColumnSource::Folder(text)) => folder_value(text, column.field.data_type())
                    .map(Origin::Constant)
                    .map_err(|misfit| in_column(&column.field, misfit)),
                None if column.id == ADDRESS_ID => Ok(Origin::Address(first_address)),
                None => match &column.initial {
                    Some(value) => convert(value, column.field.data_type())
                        .map(Origin::Constant)
                        .map_err(|misfit| in_column(&column.field, misfit)),
                    None => Ok(Origin::Absent),
                },
            });
        let origins = origins.try_collect()?;
        fields.sort_by_key(|(field, _)| *field);
        fields.dedup_by_key(|(field, _)| *field);
        let schema = Schema::new(columns.iter().map(|column| column.field.clone()).collect_vec());
        Ok(Self { schema: Arc::new(schema), origins, fields })
    }

    pub(super) fn fields(&self) -> &[(usize, FieldRef)] {
        &self.fields
    }

    /// `decoded` has one array for each of [`Self::fields`].
    pub(super) fn assemble(
        &self,
        decoded: &[ArrayRef],
        places: &Places,
    ) -> Result<RecordBatch, Failure> {
        let rows = places.rows() as usize;
        let columns = self.origins.iter().zip(self.schema.fields()).map(|(origin, column)| {
            let array = match origin {
                Origin::Field(field) => {
                    let position = self.fields.partition_point(|(other, _)| other < field);
                    convert(&decoded[position], column.data_type())
                        .map_err(|misfit| in_column(column, misfit))?
                }
                Origin::Constant(value) => take(value, &UInt32Array::from_value(0, rows), None)
                    .map_err(|error| in_column(column, error))?,
                Origin::Address(first) => {
                    Arc::new(UInt64Array::from_iter_values(places.numbers().map(|row| first + row)))
                }
                Origin::Absent => new_null_array(column.data_type(), rows),
            };
            if !column.is_nullable() && array.null_count() > 0 {
                return Err(in_column(column, "it holds a null, but is declared NOT NULL"));
            }
            Ok(with_one_nan(array))
        });
        batch_of(self.schema.clone(), columns.try_collect()?, rows).map_err(Failure::other)
    }
}

pub(super) fn in_column(column: &Field, problem: impl std::fmt::Display) -> Failure {
    Failure::other(format_args!("column `{}`: {problem}", column.name()))
}
