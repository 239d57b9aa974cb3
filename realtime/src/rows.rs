//! Rows as the log and checkpoints hold them: an Arrow IPC stream of one batch.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array, make_array,
};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use fulmar_functions::batch_bytes;

/// Enough for any array to be read in place. The default of 64 would double a single row's size.
const ALIGNMENT: usize = 16;

pub(crate) fn encode(batch: &RecordBatch) -> Result<Bytes, ArrowError> {
    let batch = compact(batch)?;
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    // Each array has a header, and a bit a row for nulls even if it has none.
    let rows_bytes = batch_bytes(&batch);
    let bytes = Vec::with_capacity(256 * (batch.num_columns() + 1) + rows_bytes + rows_bytes / 16);
    let mut writer = StreamWriter::try_new_with_options(bytes, batch.schema_ref(), options)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

/// The arrays share the bytes.
pub(crate) fn decode(bytes: &Bytes) -> Result<RecordBatch, ArrowError> {
    let batch = StreamDecoder::new().decode(&mut bytes.clone().into())?;
    batch.ok_or_else(|| ArrowError::IpcError("the stream holds no batch".into()))
}

/// Lets go of the bytes that string views share with rows that are not in the batch, which may have
/// been deleted.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(|column| {
        if column.data_type().is_nested() && has_views(&column.to_data()) {
            // A slice of lists still has the items of the others.
            let all = UInt64Array::from_iter_values(0..column.len() as u64);
            return compact_views(&take(column, &all, None)?);
        }
        compact_views(column)
    });
    let columns = columns.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options)
}

fn has_views(data: &ArrayData) -> bool {
    matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView)
        || data.child_data().iter().any(has_views)
}

fn compact_views(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() && has_views(&array.to_data()) => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| make_array(child.clone()));
            let children = children.map(|child| Ok(compact_views(&child)?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
