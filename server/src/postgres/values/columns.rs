//! Writes the values of an array. The type is looked at once, not for each value.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use bytes::{BufMut, BytesMut};
use pgwire::api::Type;

use super::types::item_type;
use super::{Format, nested, numeric, postgres_type, time};
use crate::postgres::fault::Result;
use crate::postgres::wire::with_length;

pub(super) type Write = Box<dyn Fn(usize, &mut BytesMut) -> Result<()> + Send + Sync>;

/// An array, ready to be written in one format.
pub struct Column {
    nulls: Option<NullBuffer>,
    write: Write,
}

impl Column {
    /// `zone` is the one in which text shows a `timestamptz`.
    pub fn new(array: &ArrayRef, format: Format, zone: Tz) -> Result<Self> {
        Ok(Self::with(array, writer(array, format, zone)?))
    }

    pub(super) fn with(array: &ArrayRef, write: Write) -> Self {
        Self { nulls: array.logical_nulls(), write }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Writes a value that is not null.
    #[inline]
    pub fn write(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        (self.write)(row, out)
    }

    /// Writes a value after its length, or -1 for null.
    #[inline]
    pub fn write_with_length(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        if self.is_null(row) {
            out.extend_from_slice(&(-1_i32).to_be_bytes());
            return Ok(());
        }
        with_length(out, 0, |out| self.write(row, out))
    }
}

/// The simpler type with the same values, for the types that have no writer of their own.
pub(super) fn plainer(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        LargeUtf8 | Null => Utf8View,
        Binary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        Date64 => Date32,
        Time32(_) | Time64(TimeUnit::Nanosecond) => Time64(TimeUnit::Microsecond),
        Interval(IntervalUnit::YearMonth | IntervalUnit::DayTime) => {
            Interval(IntervalUnit::MonthDayNano)
        }
        Dictionary(_, values) => values.as_ref().clone(),
        RunEndEncoded(_, values) => values.data_type().clone(),
        List(_) => return None,
        other => DataType::new_list(item_type(other)?.clone(), true),
    })
}

pub(super) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn writer(array: &ArrayRef, format: Format, zone: Tz) -> Result<Write> {
    use DataType::*;
    use Format::{Binary as Bits, Text};
    if let Some(plainer) = plainer(array.data_type()) {
        return writer(&cast(array, &plainer)?, format, zone);
    }
    Ok(match (array.data_type(), format) {
        (Boolean, _) => {
            let (values, bytes) = (array.as_boolean().clone(), [*b"ft", [0, 1]][format as usize]);
            infallible(move |row, out| out.put_u8(bytes[usize::from(values.value(row))]))
        }
        (Int16, Text) => each::<Int16Type>(array, write_integer),
        (Int32, Text) => each::<Int32Type>(array, write_integer),
        (Int64, Text) => each::<Int64Type>(array, write_integer),
        (UInt64, Text) => each::<UInt64Type>(array, write_integer),
        (Float32, Text) => each::<Float32Type>(array, numeric::write_float),
        (Float64, Text) => each::<Float64Type>(array, numeric::write_float),
        (Int16, Bits) => each::<Int16Type>(array, |value, out| out.put_i16(value)),
        (Int32, Bits) => each::<Int32Type>(array, |value, out| out.put_i32(value)),
        (Int64, Bits) => each::<Int64Type>(array, |value, out| out.put_i64(value)),
        (UInt64, Bits) => writer(&cast(array, &Decimal128(20, 0))?, format, zone)?,
        (Float32, Bits) => each::<Float32Type>(array, |value, out| out.put_f32(value)),
        (Float64, Bits) => each::<Float64Type>(array, |value, out| out.put_f64(value)),
        (&Decimal128(_, scale), _) => each::<Decimal128Type>(array, move |value, out| {
            numeric::write_decimal(itoa::Buffer::new().format(value), scale, format, out);
        }),
        (&Decimal256(_, scale), _) => each::<Decimal256Type>(array, move |value, out| {
            numeric::write_decimal(&value.to_string(), scale, format, out);
        }),
        (Utf8, _) => {
            let values = array.as_string::<i32>().clone();
            infallible(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        (Utf8View, _) => {
            let values = array.as_string_view().clone();
            infallible(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        (LargeBinary, _) => {
            let values = array.as_binary::<i64>().clone();
            infallible(move |row, out| match format {
                Bits => out.extend_from_slice(values.value(row)),
                Text => {
                    out.extend_from_slice(b"\\x");
                    out.extend_from_slice(hex::encode(values.value(row)).as_bytes());
                }
            })
        }
        (Date32, _) => {
            try_each::<Date32Type>(array, move |days, out| time::write_date(days, format, out))
        }
        (Time64(_), _) => each::<Time64MicrosecondType>(array, move |micros, out| match format {
            Bits => out.put_i64(micros),
            Text => time::write_clock(micros.unsigned_abs(), out),
        }),
        (Timestamp(unit, own_zone), _) => {
            let (unit, zone) = (*unit, own_zone.as_ref().map(|_| zone));
            try_each::<Int64Type>(&cast(array, &Int64)?, move |value, out| {
                time::write_timestamp(time::to_micros(value, unit)?, zone.as_ref(), format, out)
            })
        }
        (&Duration(unit), _) => try_each::<Int64Type>(&cast(array, &Int64)?, move |value, out| {
            time::write_interval(0, 0, time::to_micros(value, unit)?, format, out);
            Ok(())
        }),
        (Interval(_), _) => each::<IntervalMonthDayNanoType>(array, move |value, out| {
            time::write_interval(value.months, value.days, value.nanoseconds / 1_000, format, out);
        }),
        (other, _) if postgres_type(other) == Type::JSON => nested::json(array, zone)?,
        (List(_), _) => nested::array(array.as_list(), format, zone)?,
        _ => {
            let array = array.clone();
            Box::new(move |row, out| {
                out.extend_from_slice(array_value_to_string(&array, row)?.as_bytes());
                Ok(())
            })
        }
    })
}

fn write_integer(value: impl itoa::Integer, out: &mut BytesMut) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn infallible(write: impl Fn(usize, &mut BytesMut) + Send + Sync + 'static) -> Write {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) + Send + Sync + 'static,
) -> Write {
    let values = array.as_primitive::<T>().values().clone();
    infallible(move |row, out| write(values[row], out))
}

fn try_each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut BytesMut) -> Result<()> + Send + Sync + 'static,
) -> Write {
    let values = PrimitiveArray::<T>::values(array.as_primitive()).clone();
    Box::new(move |row, out| write(values[row], out))
}
