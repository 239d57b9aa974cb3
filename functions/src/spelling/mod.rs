//! Respells values so that Arrow's cast reads them as SQL means them.
//!
//! ```text
//! value                  bound for    Arrow would                 so it becomes
//! '\x00ff'               BYTEA        take the six characters     two bytes
//! '{1,2}'                INT[]        make a list of one text     ['1', '2']
//! '2024-01-01 10:00'     TIMESTAMP    fail                        '2024-01-01 10:00:00'
//! '1E+5'                 DECIMAL      fail                        '100000'
//! the float 19.99        DECIMAL      make 19.98999999999999737   '19.99'
//! noon in Paris, 1900    TEXT         round the zone's +00:09:21  '1900-01-01T11:50:39Z'
//! ```

mod casts;
mod text;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, ListBuilder, MapArray, StringArray,
    StringBuilder, StructArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{FieldRef, Fields, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;

pub(crate) use casts::functions;
pub use casts::{respell_cast, respelt};
pub use text::{array_items, bytea, with_seconds};

/// Places after the point beyond these are cut off, since Arrow overflows on parsing many more.
const FLOAT_PLACES_MAX: i8 = 60;

type Result<T> = std::result::Result<T, ArrowError>;

/// The same values, ready to be cast to `to`.
pub fn respell(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    respell_or_null(array, to, false)
}

/// The type of what [`respell`] gives. `None` if it would leave every value alone.
fn respelt_type(from: &DataType, to: &DataType) -> Option<DataType> {
    match (from, to) {
        (Dictionary(_, from), _) => respelt_type(from, to),
        (_, Dictionary(_, to)) => respelt_type(from, to),
        (
            Float32 | Float64,
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale),
        ) => (0..FLOAT_PLACES_MAX).contains(scale).then_some(Utf8),
        (Timestamp(_, Some(zone)), _) if to.is_string() => {
            (zone.as_ref() != "UTC" && !zone.starts_with(['+', '-'])).then_some(Utf8)
        }
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) if to.is_string() => {
            Some(DataType::new_list(respelt_type(item.data_type(), to)?, true))
        }
        (Struct(from), Struct(to)) => {
            let respelt = |field: &FieldRef| respelt_type(field.data_type(), namesake(field, to)?);
            let fields = from.iter().map(|field| match respelt(field) {
                Some(respelt) => retyped(field, respelt),
                None => field.clone(),
            });
            from.iter().any(|field| respelt(field).is_some()).then(|| Struct(fields.collect()))
        }
        (Map(from, is_sorted), Map(to, _)) => {
            Some(Map(retyped(from, respelt_type(from.data_type(), to.data_type())?), *is_sorted))
        }
        _ if !from.is_string() => {
            Some(DataType::new_list(respelt_type(item_of(from)?, item_of(to)?)?, true))
        }
        _ if to.is_binary() => Some(Binary),
        _ if rewriter(to).is_some() => Some(from.clone()),
        _ => Some(DataType::new_list(respelt_type(&Utf8, item_of(to)?).unwrap_or(Utf8), true)),
    }
}

/// With `is_lenient`, text that is malformed becomes null.
fn respell_or_null(array: &ArrayRef, to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    let Some(respelt) = respelt_type(array.data_type(), to) else { return Ok(array.clone()) };
    let part = |array: &ArrayRef, to: &DataType| respell_or_null(array, to, is_lenient);
    Ok(match (array.data_type(), to, respelt) {
        (Dictionary(_, values), ..) => part(&cast(array, values)?, to)?,
        (_, Dictionary(_, values), _) => part(array, values)?,
        (Float32 | Float64, ..) => digits_of_floats(array),
        (Timestamp(..), ..) => match fulmar_formats::exact_instants(array)? {
            Some(texts) => Arc::new(texts),
            None => cast(array, &Utf8)?,
        },
        (Struct(_), Struct(to), Struct(fields)) => {
            let columns = array.as_struct().columns().iter().zip(&fields);
            let columns = columns.map(|(column, field)| match namesake(field, to) {
                Some(to) => part(column, to),
                None => Ok(column.clone()),
            });
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields, columns, array.nulls().cloned())?)
        }
        (Map(..), Map(to, _), Map(entry, _)) => {
            let (_, offsets, pairs, nulls, is_sorted) = array.as_map().clone().into_parts();
            let pairs = part(&(Arc::new(pairs) as ArrayRef), to.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry, offsets, pairs, nulls, is_sorted)?)
        }
        (from, _, List(item)) => {
            let lists = match item_of(from) {
                Some(given) => cast(array, &DataType::new_list(given.clone(), true))?,
                None => lists_of(&cast(array, &Utf8View)?, is_lenient)?,
            };
            let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
            let items = part(&items, item_of(to).unwrap_or(to))?;
            Arc::new(ListArray::try_new(item, offsets, items, nulls)?)
        }
        _ => match rewriter(to) {
            Some(rewrite) => rewritten(array, rewrite)?,
            None => bytes_of(&cast(array, &Utf8View)?, is_lenient)?,
        },
    })
}

type Rewriter = fn(&str) -> Cow<'_, str>;

/// For a type that Arrow reads from text, what gives that text its usual form.
fn rewriter(to: &DataType) -> Option<Rewriter> {
    match to {
        Timestamp(..) | Date32 | Date64 => Some(with_seconds),
        _ if to.is_decimal() => Some(text::without_exponent),
        _ => None,
    }
}

fn rewritten(array: &ArrayRef, rewrite: Rewriter) -> Result<ArrayRef> {
    let texts = cast(array, &Utf8View)?;
    let texts = || texts.as_string_view().iter().map(|text| text.map(rewrite));
    if texts().flatten().all(|text| matches!(text, Cow::Borrowed(_))) {
        return Ok(array.clone());
    }
    cast(&texts().collect::<StringArray>(), array.data_type())
}

fn bytes_of(texts: &ArrayRef, is_lenient: bool) -> Result<ArrayRef> {
    let remedy = r"bytes; write \x and then two hexadecimal digits for each, or double a backslash";
    let bytes = texts.as_string_view().iter().map(|text| read(text, bytea, remedy, is_lenient));
    Ok(Arc::new(bytes.collect::<Result<BinaryArray>>()?))
}

fn lists_of(texts: &ArrayRef, is_lenient: bool) -> Result<ArrayRef> {
    let remedy = "an array of one dimension; write '{1,2}', or ARRAY[1, 2]";
    let mut lists = ListBuilder::new(StringBuilder::new());
    for text in texts.as_string_view() {
        lists.append_option(read(text, array_items, remedy, is_lenient)?);
    }
    Ok(Arc::new(lists.finish()))
}

fn read<T>(
    text: Option<&str>,
    parse: fn(&str) -> Option<T>,
    expected: &str,
    is_lenient: bool,
) -> Result<Option<T>> {
    match (text, text.and_then(parse)) {
        (Some(text), None) if !is_lenient => {
            Err(ArrowError::ParseError(format!("`{text:.80}` is not {expected}")))
        }
        (_, value) => Ok(value),
    }
}

/// The shortest text that reads back as each 32-bit or 64-bit float, never with an exponent.
pub fn digits_of_floats(floats: &dyn Array) -> ArrayRef {
    let texts: StringArray = match floats.as_primitive_opt::<Float32Type>() {
        Some(narrow) => narrow.iter().map(|float| float.map(digits)).collect(),
        None => floats.as_primitive::<Float64Type>().iter().map(|it| it.map(digits)).collect(),
    };
    Arc::new(texts)
}

fn digits(float: impl ToString) -> String {
    let mut text = float.to_string();
    let end = text.find('.').map(|point| point + 1 + FLOAT_PLACES_MAX as usize);
    if let Some(end) = end.filter(|&end| end < text.len()) {
        // One digit stands for the rest, so that the number does not look exact.
        text.replace_range(end.., "1");
    }
    text
}

fn item_of(list: &DataType) -> Option<&DataType> {
    match list {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

fn namesake<'a>(field: &FieldRef, among: &'a Fields) -> Option<&'a DataType> {
    let alike = || among.iter().find(|it| it.name().eq_ignore_ascii_case(field.name()));
    among.find(field.name()).map(|(_, exact)| exact).or_else(alike).map(|it| it.data_type())
}

fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
