//! Results in the types that every Flight client reads.
//!
//! Many cannot read views of strings, and a slice of one would be sent with all its buffers, which
//! makes messages larger than clients accept.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::{IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use fulmar_database::{Result, batch_of};

pub(crate) fn schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new_with_metadata(fields(schema.fields()), schema.metadata().clone()))
}

/// As FlightInfo and the like hold a schema.
pub(super) fn schema_bytes(original: &Schema) -> Result<Bytes> {
    let options = IpcWriteOptions::default();
    Ok(IpcMessage::try_from(SchemaAsIpc::new(&schema(original), &options))?.0)
}

pub(crate) fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let pairs = batch.columns().iter().zip(schema.fields());
    let columns = pairs.map(|(column, field)| cast(column, field.data_type()));
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(batch_of(schema.clone(), columns, batch.num_rows())?)
}

fn fields(fields: &Fields) -> Fields {
    fields.iter().map(field).collect()
}

fn field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type(field.data_type())))
}

fn data_type(original: &DataType) -> DataType {
    match original {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => data_type(values),
        DataType::List(item) => DataType::List(field(item)),
        DataType::LargeList(item) => DataType::LargeList(field(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(field(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        DataType::Struct(members) => DataType::Struct(fields(members)),
        other => other.clone(),
    }
}
