//! Takes Arrow data from Python objects, through the Arrow PyCapsule interface.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::DataType;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, future, stream};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::mpsc;

use crate::c_data::{StreamReader, import};
use crate::error::{invalid, raise};

type Reader = Box<dyn RecordBatchReader + Send>;

pub(crate) fn array(object: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        object.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: capsules of these names hold these structs, and outlive this call. The array is
    // moved out, which leaves its capsule nothing to release.
    unsafe {
        let data_type = DataType::try_from(schema.as_ref()).map_err(raise)?;
        import(FFI_ArrowArray::from_raw(array.as_ptr()), data_type).map_err(raise)
    }
}

pub(crate) fn reader(object: &Bound<'_, PyAny>) -> PyResult<Reader> {
    if let Some(export) = object.getattr_opt("__arrow_c_stream__")? {
        let capsule = export.call0()?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`, which this moves out.
        let reader =
            unsafe { StreamReader::new(FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr())) };
        return Ok(Box::new(reader.map_err(|error| not_rows(&error.to_string()))?));
    }
    if !object.hasattr("__arrow_c_array__")? {
        return Err(PyTypeError::new_err(format!(
            "{} does not export Arrow; pass a pyarrow, pandas or Polars table, a dict, or a list of \
             dicts or of tuples",
            object.get_type().name()?
        )));
    }
    let array = array(object)?;
    let rows = array.as_struct_opt().filter(|_| array.null_count() == 0);
    let batch = RecordBatch::from(rows.ok_or_else(|| not_rows("it is a single column"))?);
    let schema = batch.schema();
    Ok(Box::new(RecordBatchIterator::new([Ok(batch)], schema)))
}

fn not_rows(cause: &str) -> PyErr {
    invalid(format!("the data is not a table ({cause}); pass a table or a data frame"))
}

/// The reader's batches as a stream, and the future that feeds it.
///
/// Reading may run Python code that is tied to the calling thread, such as a `sqlite3` cursor,
/// so it stays in a future of its own, wherever the stream is polled.
pub(crate) fn stream(
    reader: Reader,
) -> PyResult<(impl Future<Output = ()> + Send + use<>, SendableRecordBatchStream)> {
    // pandas exports the unnamed index of a filtered or sorted frame as a column.
    let schema = reader.schema();
    let is_data = |&column: &usize| !schema.field(column).name().starts_with("__index_level_");
    let columns: Vec<_> = (0..schema.fields().len()).filter(is_data).collect();
    let schema = Arc::new(schema.project(&columns).map_err(raise)?);

    let (sender, mut receiver) = mpsc::channel(1);
    let producer = async move {
        let batches = reader.map(|batch| Ok(Some(batch?.project(&columns)?)));
        for batch in batches.chain([Ok(None)]) {
            let has_failed = batch.is_err();
            if sender.send(batch).await.is_err() || has_failed {
                break;
            }
        }
    };
    // Only `Ok(None)` ends the stream well, so that a cancelled insert adds nothing.
    let cancelled = || Err(DataFusionError::Execution("the insert was cancelled".to_owned()));
    let batches = stream::poll_fn(move |context| receiver.poll_recv(context))
        .chain(stream::once(future::lazy(move |_| cancelled())))
        .scan((), |(), batch| future::ready(batch.transpose()));
    Ok((producer, Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
}
