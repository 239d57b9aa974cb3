//! Which types hold which, and how columns find each other by name.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields, IntervalUnit, TimeUnit};

/// Where `name` stands among `fields`. SQL lowers the case of names, so if none is spelt exactly
/// so, the only one that differs just in case is meant.
pub fn position_of(fields: &Fields, name: &str) -> Option<usize> {
    let names = || fields.iter().map(|field| field.name()).enumerate();
    names().find(|(_, known)| *known == name).map(|(position, _)| position).or_else(|| {
        let mut alike = names().filter(|(_, known)| known.eq_ignore_ascii_case(name));
        alike.next().filter(|_| alike.next().is_none()).map(|(position, _)| position)
    })
}

/// The name of a field that fills nothing.
#[derive(Debug)]
pub enum Unpaired<'a> {
    Unknown(&'a str),
    Repeated(&'a str),
}

/// For each of `to`, the one of `from` that fills it.
pub fn pair_fields<'a>(from: &'a Fields, to: &Fields) -> Result<Vec<Option<usize>>, Unpaired<'a>> {
    let mut sources = vec![None; to.len()];
    for (source, field) in from.iter().enumerate() {
        // Fields are usually in the same order, and that also tells twins apart.
        let in_place = to.get(source).is_some_and(|other| other.name() == field.name());
        let target = if in_place { Some(source) } else { position_of(to, field.name()) };
        if sources[target.ok_or(Unpaired::Unknown(field.name()))?].replace(source).is_some() {
            return Err(Unpaired::Repeated(field.name()));
        }
    }
    Ok(sources)
}

/// The type with each type that is not a list, struct or map replaced, from first to last.
pub fn map_leaves(
    data_type: &DataType,
    replace: &mut dyn FnMut(&DataType) -> DataType,
) -> DataType {
    let mut child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(map_leaves(field.data_type(), replace)))
    };
    match data_type {
        List(item) => List(child(item)),
        LargeList(item) => LargeList(child(item)),
        FixedSizeList(item, length) => FixedSizeList(child(item), *length),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        leaf => replace(leaf),
    }
}

/// The type in which files hold a column, where Parquet lacks the column's own.
pub fn stored_type(data_type: &DataType) -> DataType {
    map_leaves(data_type, &mut |leaf| match leaf {
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        Interval(IntervalUnit::MonthDayNano) => Struct(interval_fields()),
        other => other.clone(),
    })
}

/// Parquet's own interval type has neither signs nor nanoseconds.
pub(super) fn interval_fields() -> Fields {
    let parts = [("months", Int32), ("days", Int32), ("nanoseconds", Int64)];
    parts.into_iter().map(|(name, data_type)| Field::new(name, data_type, false)).collect()
}

pub(super) fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item),
        ListView(item) | LargeListView(item) => Some(item),
        _ => None,
    }
}

pub(super) fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, Binary | LargeBinary | BinaryView)
}

/// Whether `to` is as precise as `from`, so that no value is rounded on its way there. A value may
/// still be out of range, as the year 3000 is for nanoseconds, or not be text.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    if let Some((from, to)) = item_of(from).zip(item_of(to)) {
        return widens(from.data_type(), to.data_type());
    }
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Dictionary(_, values), _) => widens(values, to),
        (_, Dictionary(_, values)) => widens(from, values),
        (Struct(from), Struct(to)) => pair_fields(from, to).is_ok_and(|sources| {
            sources.iter().zip(to).all(|(source, to)| match source {
                Some(source) => widens(from[*source].data_type(), to.data_type()),
                None => to.is_nullable(),
            })
        }),
        (Map(from, _), Map(to, _)) => match (from.data_type(), to.data_type()) {
            (Struct(from), Struct(to)) => {
                from.iter().zip(to).all(|(from, to)| widens(from.data_type(), to.data_type()))
            }
            _ => false,
        },
        (FixedSizeBinary(_), Binary | LargeBinary | BinaryView) => true,
        _ if is_bytes(from) => is_bytes(to),
        (Float16, Float32 | Float64) | (Float32, Float64) => true,
        (Int8 | Int16 | UInt8 | UInt16, Float32 | Float64) | (Int32 | UInt32, Float64) => true,
        (Date32 | Date64, Date32 | Date64 | Timestamp(..)) => from == &Date32 || to == &Date32,
        (Timestamp(from, _), Timestamp(to, _)) | (Duration(from), Duration(to)) => from <= to,
        (Time32(from) | Time64(from), Time32(to) | Time64(to)) => from <= to,
        (Interval(_), Interval(IntervalUnit::MonthDayNano)) => true,
        _ if from.is_integer() && to.is_integer() => {
            let keeps_sign = from.is_unsigned_integer() || to.is_signed_integer();
            keeps_sign && from.primitive_width() < to.primitive_width()
        }
        _ => match (digits(from), digits(to)) {
            (Some(from), Some(wide)) if !to.is_integer() => from.0 <= wide.0 && from.1 <= wide.1,
            _ => false,
        },
    }
}

/// How many digits an exact number has before and after its point.
pub(super) fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    Some(match *data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(precision) - i16::from(scale), scale.into()),
        _ => return None,
    })
}
