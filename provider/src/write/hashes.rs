//! Hashes of values that do not depend on how Arrow lays them out.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

/// No value has this hash.
const NULL: u64 = 0;

/// One for each row. Another release may give others.
pub fn value_hashes(array: &ArrayRef) -> Result<Vec<u64>> {
    let state = RandomState::default();
    let mut hashes = vec![NULL; array.len()];
    match array.data_type() {
        Null => return Ok(hashes),
        Dictionary(_, values) => return value_hashes(&cast(array, values)?),
        RunEndEncoded(_, values) => return value_hashes(&cast(array, values.data_type())?),
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => {
            return value_hashes(&cast(array, &Int64)?);
        }
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            return value_hashes(&cast(array, &List(item.clone()))?);
        }
        Union(members, _) => {
            let union = array.as_union();
            for (id, _) in members.iter() {
                let member = value_hashes(union.child(id))?;
                for row in (0..union.len()).filter(|row| union.type_id(*row) == id) {
                    hashes[row] = member[union.value_offset(row)];
                }
            }
            return Ok(hashes);
        }
        Utf8 | LargeUtf8 | Utf8View => {
            let texts = cast(array, &Utf8View)?;
            hashes = texts.as_string_view().iter().map(|text| state.hash_one(text)).collect();
        }
        Binary | LargeBinary | BinaryView => {
            let bytes = cast(array, &BinaryView)?;
            hashes = bytes.as_binary_view().iter().map(|bytes| state.hash_one(bytes)).collect();
        }
        List(_) => {
            let lists = array.as_list::<i32>();
            hashes = of_lists(lists.value_offsets(), lists.values().as_ref())?;
        }
        Map(..) => hashes = of_lists(array.as_map().value_offsets(), array.as_map().entries())?,
        // A field that is left out of a struct is null.
        Struct(fields) => {
            for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                let pairs = hashes.iter_mut().zip(value_hashes(child)?);
                for (sum, value) in pairs.filter(|(_, value)| *value != NULL) {
                    *sum = sum.wrapping_add(state.hash_one((field.name(), value)));
                }
            }
        }
        _ => _ = create_hashes([array], &state, &mut hashes)?,
    }
    for (row, hash) in hashes.iter_mut().enumerate() {
        *hash = if array.is_null(row) { NULL } else { *hash | 1 };
    }
    Ok(hashes)
}

fn of_lists(offsets: &[i32], items: &dyn Array) -> Result<Vec<u64>> {
    let (state, place) = (RandomState::default(), |offset: i32| (offset - offsets[0]) as usize);
    let items = value_hashes(&items.slice(offsets[0] as usize, place(offsets[offsets.len() - 1])))?;
    let lists = offsets.windows(2).map(|ends| &items[place(ends[0])..place(ends[1])]);
    Ok(lists.map(|list| state.hash_one(list)).collect())
}
