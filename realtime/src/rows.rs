//! Rows as the log and checkpoints hold them: an Arrow IPC stream of one batch.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;

/// The least that IPC allows. Its default of 64 would double the size of a single row.
const ALIGNMENT: usize = 8;

pub(crate) fn encode(batch: &RecordBatch) -> Result<Bytes, ArrowError> {
    let batch = compact(batch)?;
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    let bytes = Vec::with_capacity(256 * (batch.num_columns() + 1));
    let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch, ArrowError> {
    let batch = StreamReader::try_new(bytes, None)?.next();
    batch.unwrap_or_else(|| Err(ArrowError::IpcError("the stream holds no batch".into())))
}

/// Lets go of the bytes that string views share with rows that are not in the batch.
pub(crate) fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(|column| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => column.clone(),
        }
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns.collect(), &options)
}

/// The bytes of the rows alone. Arrow's own count charges each column for a buffer they all share.
pub(crate) fn size(batch: &RecordBatch) -> Result<usize, ArrowError> {
    fn viewed_bytes(data: &ArrayData) -> usize {
        match data.data_type() {
            DataType::Utf8View | DataType::BinaryView => {
                data.buffers()[1..].iter().map(|buffer| buffer.len()).sum()
            }
            _ => data.child_data().iter().map(viewed_bytes).sum(),
        }
    }
    let columns = batch.columns().iter().map(|column| column.to_data());
    columns.map(|data| Ok(data.get_slice_memory_size()? + viewed_bytes(&data))).sum()
}
