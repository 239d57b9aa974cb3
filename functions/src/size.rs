//! How much memory rows take. Arrow's own figures count whole buffers, however little of them a
//! slice uses.

use datafusion::arrow::array::{
    Array, AsArray, GenericByteViewArray, OffsetSizeTrait, RecordBatch,
};
use datafusion::arrow::datatypes::ByteViewType;
use datafusion::arrow::datatypes::DataType::*;

const VIEW_BYTES: usize = 16;

pub fn batch_bytes(batch: &RecordBatch) -> usize {
    // The extra byte makes rows of nothing but nulls count too.
    batch.num_rows() + batch.columns().iter().map(|column| array_bytes(column)).sum::<usize>()
}

pub fn array_bytes(array: &dyn Array) -> usize {
    let rows = array.len();
    match array.data_type() {
        Utf8View => view_bytes(array.as_string_view()),
        BinaryView => view_bytes(array.as_binary_view()),
        List(_) => list_bytes(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        LargeList(_) => {
            list_bytes(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())
        }
        Map(..) => list_bytes(array.as_map().offsets(), array.as_map().entries()),
        FixedSizeList(..) => array_bytes(array.as_fixed_size_list().values()),
        Struct(_) => array.as_struct().columns().iter().map(|field| array_bytes(field)).sum(),
        other => match other.primitive_width() {
            Some(width) => rows * width,
            None => array.to_data().get_slice_memory_size().unwrap_or(0),
        },
    }
}

fn view_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    let has_long_values = !array.data_buffers().is_empty();
    array.len() * VIEW_BYTES + if has_long_values { array.total_buffer_bytes_used() } else { 0 }
}

fn list_bytes<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    size_of_val(offsets) + array_bytes(&items.slice(start, end - start))
}
