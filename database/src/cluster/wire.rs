//! Values and rows as bytes, for another node. They are never stored.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use fulmar_realtime::compact_batch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result, ScalarValue};

pub(crate) fn encode(message: &impl Serialize) -> Result<Bytes> {
    rmp_serde::to_vec(message).map(Bytes::from).map_err(unfit)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(unfit)
}

pub(crate) fn unfit(cause: impl std::fmt::Display) -> Error {
    let message = format!("nodes do not understand each other ({cause}); run one release on all");
    Error::new(ErrorKind::Internal, message)
}

/// A whole Arrow IPC stream.
pub(super) fn encode_rows(schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batches.iter().try_for_each(|batch| writer.write(&compact_batch(batch)?))?;
    Ok(writer.into_inner()?.into())
}

pub(super) fn decode_rows(bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let reader = StreamReader::try_new(bytes, None)?;
    Ok((reader.schema(), reader.collect::<Result<_, _>>()?))
}

/// One row with a column for each value, or nothing if there are none.
pub(super) fn encode_values(values: &[ScalarValue]) -> Result<Bytes> {
    if values.is_empty() {
        return Ok(Bytes::new());
    }
    let columns = values.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    encode_rows(&schema, &[RecordBatch::try_new(schema.clone(), columns)?])
}

pub(super) fn decode_values(bytes: &[u8]) -> Result<Vec<ScalarValue>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let (_, batches) = decode_rows(bytes)?;
    let columns = batches.iter().flat_map(RecordBatch::columns);
    columns.map(|column| Ok(ScalarValue::try_from_array(column, 0)?)).collect()
}
