//! Rows of several columns as one array.

use arrow::array::{Array, ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::coded::Meaning;
use crate::ordinal::{Ordinal, natives, with_native};
use crate::{Column, Rows};

/// Making an array of one column's rows takes about as long as copying this many one by one.
const ROWS_PER_ARRAY: usize = 64;

/// The values of some rows of each column, one after another. There is at least one column, and
/// all have this type.
pub fn gather<'a>(
    parts: impl ExactSizeIterator<Item = (&'a Column, &'a Rows)> + Clone,
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let count: usize = parts.clone().map(|(_, rows)| rows.len()).sum();
    let copied = match count <= parts.len() * ROWS_PER_ARRAY {
        true => with_native!(data_type, N => copy::<N>(parts.clone(), count), _ => None),
        false => None,
    };
    if let Some((values, mut nulls)) = copied {
        let data = ArrayData::builder(data_type.clone()).len(count);
        return Ok(make_array(data.add_buffer(values).nulls(nulls.finish()).build()?));
    }
    let arrays: Vec<_> = parts.map(|(column, rows)| column.take(rows)).collect();
    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())
}

/// `None` if a column is neither plain nor a frame.
fn copy<'a, N: Ordinal>(
    parts: impl Iterator<Item = (&'a Column, &'a Rows)>,
    count: usize,
) -> Option<(Buffer, NullBufferBuilder)> {
    let (mut values, mut nulls) = (Vec::<N>::with_capacity(count), NullBufferBuilder::new(count));
    for (column, rows) in parts {
        if let Column::Plain(array) = column {
            let own = natives::<N>(array);
            rows.for_each(&mut |row| {
                values.push(own[row]);
                nulls.append(array.is_valid(row));
            });
        } else {
            let coded = column.coded()?;
            let Meaning::Frame(frame) = &coded.meaning else { return None };
            rows.for_each(&mut |row| {
                let code = coded.codes.at(row);
                values.push(N::from_ordinal(frame.ordinal(code)));
                nulls.append(code > 0 || !frame.has_nulls);
            });
        }
    }
    Some((Buffer::from_vec(values), nulls))
}
