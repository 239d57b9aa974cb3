//! Writes lists as arrays, and what an array cannot hold as JSON.

use std::ops::Range;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use bytes::{BufMut, BytesMut};

use super::columns::{Write, cast, plainer};
use super::{Column, Format, postgres_type};
use crate::postgres::fault::Result;

fn items_of(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub fn array(lists: &ListArray, format: Format, zone: Tz) -> Result<Write> {
    let (offsets, items) = (lists.offsets().clone(), Column::new(lists.values(), format, zone)?);
    if format == Format::Text {
        return Ok(Box::new(move |row, out| {
            separated(*b"{}", items_of(&offsets, row), out, |item, out| {
                write_item(&items, item, out)
            })
        }));
    }
    let oid = postgres_type(lists.values().data_type()).oid();
    Ok(Box::new(move |row, out| {
        let mut range = items_of(&offsets, row);
        out.put_i32((!range.is_empty()).into());
        out.put_i32(range.clone().any(|item| items.is_null(item)).into());
        out.put_u32(oid);
        if !range.is_empty() {
            out.put_i32(range.len() as i32);
            out.put_i32(1);
        }
        range.try_for_each(|item| items.write_with_length(item, out))
    }))
}

fn write_item(items: &Column, item: usize, out: &mut BytesMut) -> Result<()> {
    if items.is_null(item) {
        out.extend_from_slice(b"NULL");
        return Ok(());
    }
    let start = out.len();
    items.write(item, out)?;
    let text = &out[start..];
    let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte);
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        let text = text.to_vec();
        out.truncate(start);
        out.put_u8(b'"');
        for byte in text {
            out.put_bytes(b'\\', matches!(byte, b'"' | b'\\').into());
            out.put_u8(byte);
        }
        out.put_u8(b'"');
    }
    Ok(())
}

/// As Postgres's `to_json` does, it puts NaN and the infinities in quotes.
pub fn json(array: &ArrayRef, zone: Tz) -> Result<Write> {
    if let Some(plainer) = plainer(array.data_type()) {
        return json(&cast(array, &plainer)?, zone);
    }
    let part = |array: &ArrayRef| json(array, zone).map(|write| Column::with(array, write));
    Ok(match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let (offsets, items) = (lists.offsets().clone(), part(lists.values())?);
            Box::new(move |row, out| {
                separated(*b"[]", items_of(&offsets, row), out, |item, out| {
                    write_json(&items, item, out)
                })
            })
        }
        DataType::Struct(fields) => {
            let fields = fields.clone();
            let values: Vec<_> =
                array.as_struct().columns().iter().map(part).collect::<Result<_>>()?;
            Box::new(move |row, out| {
                separated(*b"{}", 0..fields.len(), out, |index, out| {
                    write_string(fields[index].name(), out);
                    out.put_u8(b':');
                    write_json(&values[index], row, out)
                })
            })
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let keys = Column::new(maps.keys(), Format::Text, zone)?;
            let (offsets, values) = (maps.offsets().clone(), part(maps.values())?);
            Box::new(move |row, out| {
                separated(*b"{}", items_of(&offsets, row), out, |entry, out| {
                    write_quoted(&keys, entry, out, |_| true)?;
                    out.put_u8(b':');
                    write_json(&values, entry, out)
                })
            })
        }
        DataType::Boolean => json_of_text(&cast(array, &DataType::Utf8)?, zone, |_| false)?,
        number if number.is_numeric() => {
            json_of_text(array, zone, |text| !text.last().is_some_and(u8::is_ascii_digit))?
        }
        _ => json_of_text(array, zone, |_| true)?,
    })
}

fn json_of_text(array: &ArrayRef, zone: Tz, needs_quotes: fn(&[u8]) -> bool) -> Result<Write> {
    let values = Column::new(array, Format::Text, zone)?;
    Ok(Box::new(move |row, out| write_quoted(&values, row, out, needs_quotes)))
}

fn write_quoted(
    values: &Column,
    row: usize,
    out: &mut BytesMut,
    needs_quotes: fn(&[u8]) -> bool,
) -> Result<()> {
    let start = out.len();
    values.write(row, out)?;
    if needs_quotes(&out[start..]) {
        let text = String::from_utf8_lossy(&out[start..]).into_owned();
        out.truncate(start);
        write_string(&text, out);
    }
    Ok(())
}

fn write_string(text: &str, out: &mut BytesMut) {
    serde_json::to_writer(out.writer(), text).expect("the buffer grows");
}

fn write_json(values: &Column, row: usize, out: &mut BytesMut) -> Result<()> {
    if values.is_null(row) {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    values.write(row, out)
}

fn separated(
    [open, close]: [u8; 2],
    range: Range<usize>,
    out: &mut BytesMut,
    write: impl Fn(usize, &mut BytesMut) -> Result<()>,
) -> Result<()> {
    out.put_u8(open);
    for index in range.clone() {
        out.put_bytes(b',', (index > range.start).into());
        write(index, out)?;
    }
    out.put_u8(close);
    Ok(())
}
