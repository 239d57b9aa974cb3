//! Arrays of every shape that an encoding treats specially.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, StringArray,
    StructArray, UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, TimeUnit};
use rand::Rng;
use rand::rngs::StdRng;

/// More than a block, and not a whole number of words.
const ROWS: usize = 8192 + 1100;

pub fn all(random: &mut StdRng) -> Vec<ArrayRef> {
    let mut arrays: Vec<ArrayRef> = Vec::new();
    for bits in [0, 1, 7, 8, 13, 16, 24, 32, 33, 40, 48, 55] {
        let mut values =
            Vec::from_iter((0..ROWS).map(|_| random.random_range(0..1i64 << bits) * 3 - 99));
        if bits % 3 == 1 {
            values.chunks_mut(4000).for_each(<[_]>::sort_unstable);
        }
        arrays.push(Arc::new(Int64Array::from(values)));
    }
    let as_type = |array: &ArrayRef, to: DataType| cast(array, &to).unwrap();
    let (few, many) = (arrays[2].clone(), arrays[6].clone());
    let words = as_type(&few, DataType::Utf8);
    let floats = [f64::NAN, -f64::NAN, f64::INFINITY, -0.0, 0.0, 1.5, -2.5];
    let lengths = (0..900).map(|row| row % 5);
    let item = Arc::new(Field::new_list_field(DataType::Int64, true));
    arrays.extend([
        as_type(&few, DataType::Int16),
        as_type(&few, DataType::Boolean),
        as_type(&many, DataType::Float32),
        as_type(&many, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        as_type(&words, DataType::Utf8View),
        as_type(&words, DataType::LargeBinary),
        as_type(&as_type(&many, DataType::Utf8), DataType::Utf8View),
        Arc::new(StringArray::from_iter_values((0..300).map(|n| "é\0".repeat(n % 40)))),
        Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX, 0, i64::MAX])),
        Arc::new(Int64Array::from(vec![None, None, None])),
        Arc::new(UInt64Array::from(vec![5, u64::MAX, u64::MAX - 1, 1])),
        Arc::new(Decimal128Array::from(vec![1, -(10i128.pow(37)), 10i128.pow(37), 5])),
        Arc::new(Float64Array::from_iter_values(floats.into_iter().cycle().take(100))),
        Arc::new(ListArray::new(
            item.clone(),
            OffsetBuffer::from_lengths(lengths),
            many.clone(),
            None,
        )),
        Arc::new(StructArray::from(vec![(item, few)])),
    ]);
    let with_nulls = |array: &ArrayRef| {
        let hidden = BooleanArray::from_iter((0..array.len()).map(|row| Some(row % 7 == 2)));
        nullif(array, &hidden).unwrap().slice(1, array.len() - 1)
    };
    arrays.iter().flat_map(|array| [array.clone(), with_nulls(array)]).collect()
}
