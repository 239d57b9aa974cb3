//! Arrays of numbers, times and text. A value that its type cannot hold exactly is refused.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringBuilder,
};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::datatypes::*;
use chrono::{NaiveDate, NaiveTime, TimeZone};

use super::Builder;
use crate::error::{BadCell, Result, option, quoted};
use crate::source::{Cell, Syntax};
use crate::values::{DateFault, Dress, Moment, Numeral, boolean, float, is_missing_marker};

/// A column's cells, and its count of rows.
type Column<'a> = (&'a [Cell<'a>], usize);

impl Builder<'_> {
    /// An array of the field's type, or of one that casts to it without loss.
    pub(super) fn scalars(
        &self,
        cells: &[Cell],
        rows: usize,
        field: &Field,
    ) -> Result<ArrayRef, BadCell> {
        let column = (cells, rows);
        match field.data_type() {
            DataType::Boolean => self.booleans(column),
            DataType::Int8 => self.integers::<Int8Type>(column),
            DataType::Int16 => self.integers::<Int16Type>(column),
            DataType::Int32 => self.integers::<Int32Type>(column),
            DataType::Int64 => self.integers::<Int64Type>(column),
            DataType::UInt8 => self.integers::<UInt8Type>(column),
            DataType::UInt16 => self.integers::<UInt16Type>(column),
            DataType::UInt32 => self.integers::<UInt32Type>(column),
            DataType::UInt64 => self.integers::<UInt64Type>(column),
            DataType::Float16 => self.numbers::<Float16Type>(column, &DataType::Float16, |text| {
                let wide = float::<f32>(text)?;
                let narrow = <Float16Type as ArrowPrimitiveType>::Native::from_f32(wide);
                (narrow.is_finite() == wide.is_finite()).then_some(narrow)
            }),
            DataType::Float32 => self.numbers::<Float32Type>(column, &DataType::Float32, float),
            DataType::Float64 => self.numbers::<Float64Type>(column, &DataType::Float64, float),
            &DataType::Decimal32(precision, scale)
            | &DataType::Decimal64(precision, scale)
            | &DataType::Decimal128(precision, scale) => {
                self.decimals::<Decimal128Type>(column, precision, scale, i256::to_i128)
            }
            &DataType::Decimal256(precision, scale) => {
                self.decimals::<Decimal256Type>(column, precision, scale, Some)
            }
            DataType::Date32 | DataType::Date64 => self.dates(column),
            DataType::Time32(unit) | DataType::Time64(unit) => self.times(column, *unit),
            DataType::Timestamp(unit, zone) => self.timestamps(column, *unit, zone.as_ref()),
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => self.binaries(column),
            _ => self.texts(column, field),
        }
    }

    /// Parses each value. The loop is compiled for each parser.
    fn parse_all<V: Copy + Default>(
        &self,
        (cells, rows): Column,
        parse: impl Fn(&str) -> Result<V, String>,
    ) -> Result<(Vec<V>, Option<NullBuffer>), BadCell> {
        let (mut values, mut valid) = (vec![V::default(); rows], BooleanBufferBuilder::new(rows));
        valid.append_n(rows, false);
        for &cell in cells {
            if let Some(text) = self.spelling.value(cell, self.syntax)? {
                values[cell.row] = parse(&text).map_err(|problem| refuse(cell, &text, problem))?;
                valid.set_bit(cell.row, true);
            }
        }
        Ok((values, Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0)))
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        column: Column,
        parse: impl Fn(&str) -> Result<T::Native, String>,
    ) -> Result<PrimitiveArray<T>, BadCell> {
        let (values, nulls) = self.parse_all(column, parse)?;
        Ok(PrimitiveArray::new(values.into(), nulls))
    }

    fn booleans(&self, column: Column) -> Result<ArrayRef, BadCell> {
        let parse = |text: &str| {
            boolean(text)
                .ok_or_else(|| format!("{} is not true or false. Correct it", quoted(text)))
        };
        let (values, nulls) = self.parse_all(column, parse)?;
        Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        column: Column,
        data_type: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, BadCell> {
        let marks = self.spelling.marks;
        let parse = |text: &str| {
            let plain = marks.plain(text);
            plain.as_deref().and_then(&parse).ok_or_else(|| {
                let shown = quoted(text);
                match (plain.as_deref().and_then(Numeral::parse), Dress::of(text)) {
                    (Some(_), _) => format!(
                        "{shown} does not fit the type {data_type} exactly. Correct it, or widen \
                         the column's type"
                    ),
                    (None, Some(dress)) => {
                        format!("{shown} is not a plain number. {}", dress.remedy())
                    }
                    (None, None) => format!("{shown} is not a number. Correct it"),
                }
            })
        };
        Ok(Arc::new(self.primitives::<T>(column, parse)?.with_data_type(data_type.clone())))
    }

    fn integers<T>(&self, column: Column) -> Result<ArrayRef, BadCell>
    where
        T: ArrowPrimitiveType<Native: std::str::FromStr + TryFrom<i128>>,
    {
        self.numbers::<T>(column, &T::DATA_TYPE, |text| {
            // Spreadsheets and pandas write 12 as 12.0 or 1.2E+01.
            let exact = || Numeral::parse(text)?.scaled(0)?.to_i128()?.try_into().ok();
            text.parse().ok().or_else(exact)
        })
    }

    fn decimals<T: DecimalType>(
        &self,
        column: Column,
        precision: u8,
        scale: i8,
        narrow: impl Fn(i256) -> Option<T::Native>,
    ) -> Result<ArrayRef, BadCell> {
        self.numbers::<T>(column, &T::TYPE_CONSTRUCTOR(precision, scale), |text| {
            let value = narrow(Numeral::parse(text)?.scaled(scale)?)?;
            T::is_valid_decimal_precision(value, precision).then_some(value)
        })
    }

    fn moment(&self, text: &str) -> Result<Moment, String> {
        let moment = self.spelling.calendar.parse(text, self.day_order);
        moment.map_err(|fault: DateFault| fault.describe(text))
    }

    fn dates(&self, column: Column) -> Result<ArrayRef, BadCell> {
        let parse = |text: &str| match self.moment(text)?.at {
            at if at.time() == NaiveTime::MIN => {
                Ok((at.date() - NaiveDate::default()).num_days() as i32)
            }
            _ => Err(format!(
                "{} has a time of day, which a date cannot hold. Make the column a timestamp",
                quoted(text)
            )),
        };
        Ok(Arc::new(self.primitives::<Date32Type>(column, parse)?))
    }

    fn times(&self, column: Column, unit: TimeUnit) -> Result<ArrayRef, BadCell> {
        let parse = |text: &str| {
            let nanoseconds = string_to_time_nanoseconds(text)
                .map_err(|_| format!("{} is not a time of day. Correct it", quoted(text)))?;
            ticks(0, nanoseconds, unit, text).map(|_| nanoseconds)
        };
        Ok(Arc::new(self.primitives::<Time64NanosecondType>(column, parse)?))
    }

    fn timestamps(
        &self,
        column: Column,
        unit: TimeUnit,
        zone: Option<&Arc<str>>,
    ) -> Result<ArrayRef, BadCell> {
        let own_zone = zone.map(|zone| zone.parse::<Tz>()).transpose();
        let own_zone = own_zone.map_err(|error| BadCell::new(0, error.to_string()))?;
        let local_zone = own_zone.map(|own| self.spelling.time_zone.unwrap_or(own));
        let parse = |text: &str| {
            let Moment { at, is_zoned, .. } = self.moment(text)?;
            let at = match local_zone.filter(|_| !is_zoned) {
                None => at.and_utc(),
                Some(zone) => (zone.from_local_datetime(&at).single())
                    .ok_or_else(|| clocks_changed(text, zone))?
                    .to_utc(),
            };
            ticks(at.timestamp(), at.timestamp_subsec_nanos().into(), unit, text)
        };
        // Counts from 1970 in UTC cast to a timestamp of any zone unchanged.
        Ok(Arc::new(self.primitives::<Int64Type>(column, parse)?))
    }

    /// Bytes are written in hexadecimal, with or without PostgreSQL's `\x`.
    fn binaries(&self, (cells, rows): Column) -> Result<ArrayRef, BadCell> {
        let mut values = vec![None; rows];
        for &cell in cells {
            let Some(text) = self.spelling.text(cell, self.syntax)? else { continue };
            let bytes = hex::decode(text.strip_prefix("\\x").unwrap_or(&text)).map_err(|_| {
                refuse(
                    cell,
                    &text,
                    format!("{} is not hexadecimal bytes. Correct it", quoted(&text)),
                )
            });
            values[cell.row] = Some(bytes?);
        }
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }

    fn texts(&self, (cells, rows): Column, field: &Field) -> Result<ArrayRef, BadCell> {
        let bytes = cells.iter().map(|cell| cell.text.len()).sum();
        let mut texts = StringBuilder::with_capacity(rows, bytes);
        let keeps_empty = !field.is_nullable() && self.syntax == Syntax::Plain;
        let mut next_row = 0;
        for &cell in cells {
            if next_row < cell.row {
                texts.append_nulls(cell.row - next_row);
            }
            next_row = cell.row + 1;
            match self.spelling.text(cell, self.syntax)? {
                Some(text) if text.is_empty() && !field.data_type().is_string() => {
                    texts.append_null();
                }
                Some(text) => texts.append_value(text),
                None if keeps_empty && cell.text.is_empty() => texts.append_value(""),
                None => texts.append_null(),
            }
        }
        texts.append_nulls(rows - next_row);
        Ok(Arc::new(texts.finish()))
    }
}

#[cold]
fn refuse(cell: Cell, text: &str, problem: String) -> BadCell {
    if is_missing_marker(text) {
        let remedy = option("null", text);
        return BadCell::new(cell.row, format!("{problem}, or read it as NULL with {remedy}"));
    }
    BadCell::new(cell.row, problem)
}

/// A time as a count of `unit`s.
#[inline]
fn ticks(seconds: i64, nanoseconds: i64, unit: TimeUnit, text: &str) -> Result<i64, String> {
    let (per_second, nanoseconds_each) = match unit {
        TimeUnit::Second => (1, 1_000_000_000),
        TimeUnit::Millisecond => (1_000, 1_000_000),
        TimeUnit::Microsecond => (1_000_000, 1_000),
        TimeUnit::Nanosecond => (1_000_000_000, 1),
    };
    let ticks = i128::from(seconds) * per_second + i128::from(nanoseconds / nanoseconds_each);
    i64::try_from(ticks).ok().filter(|_| nanoseconds % nanoseconds_each == 0).ok_or_else(|| {
        format!(
            "{} is too fine or too distant for a column that counts in {unit:?}s. Correct it, or \
             give the column another precision",
            quoted(text)
        )
    })
}

fn clocks_changed(text: &str, zone: Tz) -> String {
    format!(
        "{} came twice or never in {zone}, because the clocks changed. Add its offset from UTC",
        quoted(text)
    )
}
