//! Converts arrays to a column's type exactly, or says which row does not fit.
//!
//! Arrow's casts round, truncate and pair struct fields by position. Here nested types are taken
//! apart by name, and a cast that could lose something is checked by casting back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, FixedSizeListArray, GenericListArray,
    Int32Array, Int64Array, IntervalMonthDayNanoArray, MapArray, OffsetSizeTrait, StringArray,
    StructArray, UInt64Array, UnionArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, can_cast_types, cast_with_options, interleave, nullif, take};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    FieldRef, Fields, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit, UnionFields,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use fulmar_functions::{digits_of_floats, respell};

use super::types::{Unpaired, digits, interval_fields, item_of, pair_fields, widens};

/// A value is quoted in a message up to this length.
const QUOTE_CHARACTERS_MAX: usize = 80;

/// Why an array does not convert.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Misfit {
    /// The first row at fault, unless the type itself is.
    pub row: Option<usize>,
    pub problem: String,
}

/// The same values in the type `to`. The only rounding is to the nearest 32-bit float.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    convert_all(array, to).map_err(|_| {
        let from = array.data_type();
        if let Err(cause) = convert_all(&array.slice(0, 0), to) {
            let detail = match cause {
                ArrowError::SchemaError(detail) => format!(": {detail}"),
                _ => String::new(),
            };
            return Misfit { row: None, problem: format!("{from} does not fit {to}{detail}") };
        }
        let (mut row, mut rows) = (0, array.len());
        while rows > 1 {
            let half = rows / 2;
            let fits = convert_all(&array.slice(row, half), to).is_ok();
            (row, rows) = if fits { (row + half, rows - half) } else { (row, half) };
        }
        let mut value = array.slice(row, 1);
        while let Some(member) = value.as_union_opt().map(|union| union.value(0)) {
            value = member;
        }
        let value = array_value_to_string(&value, 0).unwrap_or_else(|_| from.to_string());
        let value: String = value.chars().take(QUOTE_CHARACTERS_MAX).collect();
        Misfit { row: Some(row), problem: format!("the value `{value}` does not fit {to}") }
    })
}

/// The value that a Hive-style folder's text stands for, as an array of one row.
pub fn folder_value(text: &str, to: &DataType) -> Result<ArrayRef, Misfit> {
    convert(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), to)
}

type Converted = Result<ArrayRef, ArrowError>;

fn convert_all(array: &ArrayRef, to: &DataType) -> Converted {
    let from = array.data_type();
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(_, values), _) => convert_all(&cast(array, values)?, to),
        (RunEndEncoded(_, values), _) => convert_all(&cast(array, values.data_type())?, to),
        (Union(members, _), _) => convert_union(array.as_union(), members, to),
        (_, Dictionary(_, values)) => cast(&convert_all(array, values)?, to),
        (Interval(IntervalUnit::MonthDayNano), Struct(fields)) if *fields == interval_fields() => {
            split_intervals(array.as_primitive::<IntervalMonthDayNanoType>())
        }
        (Struct(fields), Interval(IntervalUnit::MonthDayNano)) if *fields == interval_fields() => {
            Ok(join_intervals(array.as_struct()))
        }
        (FixedSizeBinary(12), Interval(IntervalUnit::MonthDayNano)) => {
            Ok(parquet_intervals(array.as_fixed_size_binary()))
        }
        (Struct(_), Struct(fields)) => convert_struct(array.as_struct(), fields),
        (Map(..), Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted),
        (List(_), List(item)) => convert_list(array.as_list::<i32>(), item),
        (LargeList(_), LargeList(item)) => convert_list(array.as_list::<i64>(), item),
        (FixedSizeList(_, have), FixedSizeList(item, length)) if have == length => {
            let lists = array.as_fixed_size_list();
            let nulls = lists.nulls().map(|nulls| nulls.expand(*length as usize));
            let values = convert_all(&hide(lists.values(), nulls.as_ref())?, item.data_type())?;
            let nulls = lists.nulls().cloned();
            Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), *length, values, nulls)?))
        }
        _ => match (item_of(from), to) {
            // The kind of list changes first, and then its items.
            (Some(item), List(_)) => convert_all(&cast(array, &List(item.clone()))?, to),
            (Some(item), LargeList(_)) => convert_all(&cast(array, &LargeList(item.clone()))?, to),
            (Some(item), FixedSizeList(_, length)) => {
                let item = Arc::new(item.as_ref().clone().with_nullable(true));
                let lists = cast(array, &LargeList(item.clone()))?;
                convert_all(&cast(&lists, &FixedSizeList(item, *length))?, to)
            }
            _ => convert_leaf(array, to),
        },
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Converted {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
}

fn refused() -> ArrowError {
    ArrowError::CastError("a value does not fit".into())
}

fn convert_leaf(array: &ArrayRef, to: &DataType) -> Converted {
    let from = array.data_type();
    // A bare number does not say whether it counts days, seconds or nanoseconds.
    let lacks_unit = from.is_numeric() && to.is_temporal() || from.is_temporal() && to.is_numeric();
    if from.is_nested() || to.is_nested() || lacks_unit || !can_cast_types(from, to) {
        return Err(refused());
    }
    if from.is_string() {
        return convert_text(array, to);
    }
    if matches!(from, Float32 | Float64) && to.is_decimal() {
        return floats_as_decimals(array, to);
    }
    if let (Date32, Timestamp(unit, _)) = (from, to)
        && *unit != TimeUnit::Second
    {
        // Arrow checks for overflow between timestamps, but not from a date.
        return convert_all(&cast(array, &Timestamp(TimeUnit::Second, None))?, to);
    }
    if let (Timestamp(have, None), Timestamp(unit, Some(_))) = (from, to)
        && have != unit
    {
        // Gaining a zone keeps the clock reading, which casting back does not undo.
        return cast(&convert_all(array, &Timestamp(*unit, None))?, to);
    }
    let converted = cast(array, to)?;
    let is_exact = match (from, to) {
        (Float64, Float32) => {
            let (wide, narrow) =
                (array.as_primitive::<Float64Type>(), converted.as_primitive::<Float32Type>());
            let mut pairs = wide.iter().flatten().zip(narrow.iter().flatten());
            pairs.all(|(wide, narrow)| wide.is_finite() == narrow.is_finite())
        }
        _ if to.is_string() || widens(from, to) && *from != Date64 => true,
        _ => same_values(array, &cast(&converted, from)?)?,
    };
    // Some casts turn an overflow into a null even when told not to.
    let is_exact = is_exact && converted.null_count() == array.null_count();
    if is_exact { Ok(converted) } else { Err(refused()) }
}

fn convert_text(texts: &ArrayRef, to: &DataType) -> Converted {
    // Files often mark bytes as text, so no escape is read in those.
    let texts = if to.is_binary() { texts.clone() } else { respell(texts, to)? };
    if let Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) =
        *to
    {
        let places = |text: &str| Some(text.trim().split_once('.')?.1.trim_end_matches('0').len());
        let texts = cast(&texts, &Utf8View)?;
        let most = texts.as_string_view().iter().filter_map(|text| places(text?)).max();
        if most.is_some_and(|places| places > scale.max(0) as usize) {
            return Err(refused());
        }
    }
    // Arrow would take a bare number for nanoseconds or months.
    let lacks_unit = |text: &str| text.trim().parse::<f64>().is_ok_and(|number| number != 0.0);
    if matches!(to, Time32(_) | Time64(_) | Interval(_))
        && cast(&texts, &Utf8View)?.as_string_view().iter().flatten().any(lacks_unit)
    {
        return Err(refused());
    }
    let converted = match finest_like(to) {
        Some(finest) => convert_all(&cast(&texts, &finest)?, to)?,
        None => cast(&texts, to)?,
    };
    if to.is_floating() && overflowed(&texts, &converted)? { Err(refused()) } else { Ok(converted) }
}

/// Whether digits have been read as infinity.
fn overflowed(texts: &ArrayRef, floats: &ArrayRef) -> Result<bool, ArrowError> {
    let (texts, floats) = (cast(texts, &Utf8View)?, cast(floats, &Float64)?);
    let mut pairs = floats.as_primitive::<Float64Type>().iter().zip(texts.as_string_view());
    Ok(pairs.any(|(float, text)| {
        float.is_some_and(f64::is_infinite)
            && text.is_some_and(|text| text.bytes().any(|byte| byte.is_ascii_digit()))
    }))
}

/// A float stands for the digits that it prints as.
fn floats_as_decimals(floats: &ArrayRef, to: &DataType) -> Converted {
    let decimals = convert_all(&digits_of_floats(floats), to)?;
    let back = cast(&cast(&decimals, &Utf8)?, floats.data_type())?;
    if same_values(floats, &back)? { Ok(decimals) } else { Err(refused()) }
}

fn same_values(before: &ArrayRef, after: &ArrayRef) -> Result<bool, ArrowError> {
    if before.data_type().is_floating() {
        // Arrow tells -0.0 from 0.0, which are one integer.
        let (before, after) = (cast(before, &Float64)?, cast(after, &Float64)?);
        let after = after.as_primitive::<Float64Type>();
        let mut pairs = before.as_primitive::<Float64Type>().iter().zip(after);
        return Ok(
            pairs.all(|(a, b)| a == b || a.zip(b).is_some_and(|(a, b)| a.is_nan() && b.is_nan()))
        );
    }
    Ok(distinct(before, after)?.true_count() == 0)
}

/// Parsing text straight into `to` would drop digits, so it is parsed into this and narrowed.
fn finest_like(to: &DataType) -> Option<DataType> {
    match to {
        Date32 | Date64 => Some(Timestamp(TimeUnit::Microsecond, None)),
        Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            Some(Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        Time32(_) | Time64(TimeUnit::Microsecond) => Some(Time64(TimeUnit::Nanosecond)),
        _ if to.is_integer() => None,
        _ => digits(to).map(|(whole, _)| Decimal256(76, (76 - whole.clamp(0, 76)) as i8)),
    }
}

/// What lies under a parent's null is not a value, so it must not fail a conversion.
fn hide(values: &ArrayRef, nulls: Option<&NullBuffer>) -> Converted {
    match nulls {
        Some(nulls)
            if nulls.null_count() > 0 && !matches!(values.data_type(), Null | Union(..)) =>
        {
            nullif(values, &(!nulls.inner()).into())
        }
        _ => Ok(values.clone()),
    }
}

/// Each value is converted from its own type.
fn convert_union(union: &UnionArray, members: &UnionFields, to: &DataType) -> Converted {
    let (mut parts, mut places) = (Vec::new(), vec![(0, 0); union.len()]);
    for (id, _) in members.iter() {
        let mut offsets = Vec::new();
        for row in (0..union.len()).filter(|row| union.type_id(*row) == id) {
            places[row] = (parts.len(), offsets.len());
            offsets.push(union.value_offset(row) as u64);
        }
        if !offsets.is_empty() {
            parts
                .push(convert_all(&take(union.child(id), &UInt64Array::from(offsets), None)?, to)?);
        }
    }
    match &parts[..] {
        [] => Ok(new_null_array(to, 0)),
        [only] => Ok(only.clone()),
        _ => interleave(&Vec::from_iter(parts.iter().map(|part| part.as_ref())), &places),
    }
}

fn convert_struct(structs: &StructArray, to: &Fields) -> Converted {
    let sources = pair_fields(structs.fields(), to).map_err(|unpaired| {
        ArrowError::SchemaError(match unpaired {
            Unpaired::Unknown(name) => format!("the column has no field `{name}`"),
            Unpaired::Repeated(name) => format!("the field `{name}` is given twice"),
        })
    })?;
    let children = sources.iter().zip(to).map(|(source, field)| match source {
        Some(source) if structs.column(*source).data_type() == field.data_type() => {
            Ok(structs.column(*source).clone())
        }
        Some(source) => {
            convert_all(&hide(structs.column(*source), structs.nulls())?, field.data_type())
        }
        None => Ok(new_null_array(field.data_type(), structs.len())),
    });
    let (children, nulls) = (children.collect::<Result<_, _>>()?, structs.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(to.clone(), children, nulls, structs.len())?))
}

/// The offsets from zero and the items of only the lists that are not null.
fn live_items<O: OffsetSizeTrait>(
    offsets: &OffsetBuffer<O>,
    nulls: Option<&NullBuffer>,
    items: &dyn Array,
) -> Result<(OffsetBuffer<O>, ArrayRef), ArrowError> {
    let spans = || {
        offsets.windows(2).enumerate().map(|(row, ends)| {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            ends[0].as_usize()..ends[usize::from(!is_null)].as_usize()
        })
    };
    let live = OffsetBuffer::<O>::from_lengths(spans().map(|span| span.len()));
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    if live[live.len() - 1].as_usize() == end - start {
        return Ok((live, items.slice(start, end - start)));
    }
    let positions = UInt64Array::from_iter_values(spans().flatten().map(|item| item as u64));
    Ok((live, take(items, &positions, None)?))
}

fn convert_list<O: OffsetSizeTrait>(lists: &GenericListArray<O>, item: &FieldRef) -> Converted {
    let (offsets, items) = live_items(lists.offsets(), lists.nulls(), lists.values())?;
    let items = convert_all(&items, item.data_type())?;
    Ok(Arc::new(GenericListArray::try_new(item.clone(), offsets, items, lists.nulls().cloned())?))
}

/// Writers disagree on what a map's keys and values are called, so they pair by position.
fn convert_map(maps: &MapArray, entries: &FieldRef, sorted: bool) -> Converted {
    let Struct(fields) = entries.data_type() else { return Err(refused()) };
    let (offsets, pairs) = live_items(maps.offsets(), maps.nulls(), maps.entries())?;
    let sides = pairs.as_struct().columns().iter().zip(fields);
    let sides = sides.map(|(side, field)| convert_all(side, field.data_type()));
    let pairs = StructArray::try_new(fields.clone(), sides.collect::<Result<_, _>>()?, None)?;
    let nulls = maps.nulls().cloned();
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, sorted)?))
}

fn split_intervals(intervals: &IntervalMonthDayNanoArray) -> Converted {
    let values = || intervals.values().iter();
    let parts: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from_iter_values(values().map(|value| value.months))),
        Arc::new(Int32Array::from_iter_values(values().map(|value| value.days))),
        Arc::new(Int64Array::from_iter_values(values().map(|value| value.nanoseconds))),
    ];
    Ok(Arc::new(StructArray::try_new(interval_fields(), parts, intervals.nulls().cloned())?))
}

fn join_intervals(parts: &StructArray) -> ArrayRef {
    let [months, days] = [0, 1].map(|part| parts.column(part).as_primitive::<Int32Type>().values());
    let nanoseconds = parts.column(2).as_primitive::<Int64Type>().values();
    let values = (0..parts.len())
        .map(|row| IntervalMonthDayNano::new(months[row], days[row], nanoseconds[row]));
    Arc::new(IntervalMonthDayNanoArray::new(values.collect(), parts.nulls().cloned()))
}

/// Parquet's own intervals are months, days and milliseconds, each in four bytes.
fn parquet_intervals(encoded: &FixedSizeBinaryArray) -> ArrayRef {
    let intervals = encoded.iter().map(|bytes| {
        let &[months, days, milliseconds] = bytes?.as_chunks().0 else { return None };
        let nanoseconds = i64::from(u32::from_le_bytes(milliseconds)) * 1_000_000;
        Some(IntervalMonthDayNano::new(
            i32::from_le_bytes(months),
            i32::from_le_bytes(days),
            nanoseconds,
        ))
    });
    Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
}
