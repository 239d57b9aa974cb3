//! Reads Arrow's C data interface, mending what the `arrow` crate's own import gets wrong.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, RecordBatchReader, make_array,
};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::{ArrowError, Result};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;

/// # Safety
///
/// `array` must be a valid array of `data_type`.
pub(crate) unsafe fn import(mut array: FFI_ArrowArray, data_type: DataType) -> Result<ArrayRef> {
    // SAFETY: the caller vouches for the array.
    let data = unsafe {
        drop_buffers_of_nulls(&mut array, &data_type);
        from_ffi_and_data_type(array, data_type)?
    };
    Ok(make_array(window(&data, 0, data.len())))
}

/// Polars gives an array of the null type one buffer, where there should be none.
///
/// # Safety
///
/// As for [`import`].
unsafe fn drop_buffers_of_nulls(array: &mut FFI_ArrowArray, data_type: &DataType) {
    let fields = match data_type {
        Null => return array.n_buffers = 0,
        Struct(fields) => fields.as_ref(),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            std::slice::from_ref(item)
        }
        _ => return,
    };
    for (index, field) in fields.iter().enumerate().take(array.num_children()) {
        // SAFETY: a valid array has this many valid children, which its consumer owns.
        unsafe { drop_buffers_of_nulls(&mut **array.children.add(index), field.data_type()) };
    }
}

/// These rows, with the offsets of structs and fixed-size lists moved down to their children.
/// `make_array` would apply them twice to a child that is a struct.
fn window(data: &ArrayData, start: usize, rows: usize) -> ArrayData {
    let offset = data.offset() + start;
    let values_per_row = match data.data_type() {
        Struct(_) => Some(1),
        FixedSizeList(_, length) => Some(*length as usize),
        _ if data.child_data().is_empty() => return data.slice(start, rows),
        _ => None,
    };
    let children = data.child_data().iter().map(|child| match values_per_row {
        Some(values) => window(child, offset * values, rows * values),
        None => window(child, 0, child.len()),
    });
    let builder = ArrayData::builder(data.data_type().clone())
        .len(rows)
        .offset(if values_per_row.is_some() { 0 } else { offset })
        .nulls(data.nulls().map(|nulls| nulls.slice(start, rows)))
        .buffers(data.buffers().to_vec())
        .child_data(children.collect());
    // SAFETY: these are rows of a valid array, and `slice` has checked that the leaves hold them.
    unsafe { builder.build_unchecked() }
}

/// The batches of a C stream.
pub(crate) struct StreamReader {
    stream: FFI_ArrowArrayStream,
    schema: SchemaRef,
}

impl StreamReader {
    /// # Safety
    ///
    /// `stream` must be a valid stream, or a released one.
    pub unsafe fn new(mut stream: FFI_ArrowArrayStream) -> Result<Self> {
        let get_schema = stream.release.and(stream.get_schema).ok_or_else(already_read)?;
        let mut schema = FFI_ArrowSchema::empty();
        // SAFETY: the stream is valid.
        let code = unsafe { get_schema(&mut stream, &mut schema) };
        check(&mut stream, code)?;
        Ok(Self { stream, schema: Arc::new(Schema::try_from(&schema)?) })
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        let get_next = self.stream.get_next.ok_or_else(already_read)?;
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: the stream is valid.
        let code = unsafe { get_next(&mut self.stream, &mut array) };
        check(&mut self.stream, code)?;
        if array.is_released() {
            return Ok(None);
        }
        // SAFETY: a valid stream gives arrays of its schema.
        let rows = unsafe { import(array, Struct(self.schema.fields().clone()))? };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let columns = rows.as_struct().columns().to_vec();
        RecordBatch::try_new_with_options(self.schema(), columns, &options).map(Some)
    }
}

fn already_read() -> ArrowError {
    ArrowError::CDataInterface("the stream has already been read".to_owned())
}

/// The error that a call on the stream ended with, if any.
fn check(stream: &mut FFI_ArrowArrayStream, code: c_int) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: after a failed call, a stream gives null or a C string that lasts until the next.
    let message = stream.get_last_error.and_then(|get| unsafe {
        let text = get(stream);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    });
    Err(ArrowError::CDataInterface(message.unwrap_or_else(|| format!("error {code}"))))
}

impl Iterator for StreamReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl RecordBatchReader for StreamReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
