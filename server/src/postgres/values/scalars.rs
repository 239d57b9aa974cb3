//! Reads the values that a client sends: parameters, and the fields of a `COPY`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, ListArray, MapArray, StructArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cast_utils::{Parser, string_to_time_nanoseconds};
use arrow::datatypes::{DataType, Date32Type, Field, IntervalMonthDayNano, TimeUnit};
use fulmar_database::ScalarValue;
use fulmar_functions::{array_items, bytea, with_seconds};
use pgwire::api::Type;
use postgres_types::Kind;
use serde_json::value::RawValue;

use super::types::item_type;
use super::{Format, numeric, postgres_type, time};
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::wire::{Reader, utf8};

/// Reads values of one Postgres type, for a place that wants one Arrow type.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub sent: Type,
    pub wanted: DataType,
}

impl Decoder {
    pub fn of(wanted: &DataType) -> Self {
        Self { sent: postgres_type(wanted), wanted: wanted.clone() }
    }

    /// The value has the wanted type if that loses nothing, and otherwise one that holds it.
    /// `zone` is that of a `timestamptz` whose text names none.
    pub fn read(&self, bytes: Option<&[u8]>, format: Format, zone: Tz) -> Result<ScalarValue> {
        let value = match (bytes, format) {
            (None, _) => return Ok(ScalarValue::try_new_null(&self.wanted)?),
            (Some(bytes), Format::Text) => self.text(utf8(bytes)?, zone)?,
            (Some(bytes), Format::Binary) => self.binary(bytes, zone)?,
        };
        Ok(self.fitted(value))
    }

    /// Gives the value the wanted type, if that loses nothing.
    pub fn fitted(&self, value: ScalarValue) -> ScalarValue {
        let own = value.data_type();
        if own == self.wanted {
            return value;
        }
        let fitted = value.cast_to(&self.wanted).ok();
        fitted
            .filter(|fitted| fitted.cast_to(&own).is_ok_and(|back| back == value))
            .unwrap_or(value)
    }

    /// Refuses a value that has not got the wanted type. As in `INSERT`, a time is cut to fit.
    pub fn exact(&self, value: ScalarValue) -> Result<ScalarValue> {
        match value.data_type() {
            own if own == self.wanted => Ok(value),
            DataType::Timestamp(..) | DataType::Time64(_) => Ok(value.cast_to(&self.wanted)?),
            _ => Err(Fault::new(
                code::NUMERIC_VALUE_OUT_OF_RANGE,
                format!("{value} does not fit the type {}", self.wanted),
            )),
        }
    }

    fn array(&self, values: Vec<ScalarValue>) -> Result<ArrayRef> {
        if values.is_empty() {
            return Ok(new_empty_array(&self.wanted));
        }
        let values: Vec<_> = values.into_iter().map(|v| self.exact(v)).collect::<Result<_>>()?;
        Ok(ScalarValue::iter_to_array(values)?)
    }

    fn text(&self, whole: &str, zone: Tz) -> Result<ScalarValue> {
        use ScalarValue as Value;
        let text = whole.trim_ascii();
        // A number that is too large for a float must not become infinity.
        let is_word = || !text.contains(|letter: char| letter.is_ascii_digit());
        let value = match self.sent {
            Type::BOOL => Value::from(text).cast_to(&DataType::Boolean).ok(),
            Type::INT2 => text.parse::<i16>().ok().map(Value::from),
            Type::INT4 => text.parse::<i32>().ok().map(Value::from),
            Type::INT8 | Type::OID => text.parse::<i64>().ok().map(Value::from),
            Type::FLOAT4 => {
                text.parse::<f32>().ok().filter(|n| n.is_finite() || is_word()).map(Value::from)
            }
            Type::FLOAT8 => {
                text.parse::<f64>().ok().filter(|n| n.is_finite() || is_word()).map(Value::from)
            }
            Type::NUMERIC => numeric::parse_decimal(text)?,
            Type::BYTEA => bytea(whole).map(|bytes| Value::Binary(Some(bytes))),
            Type::DATE => Date32Type::parse(time::without_offset(&with_seconds(text)))
                .map(|days| Value::Date32(Some(days))),
            Type::TIME => string_to_time_nanoseconds(time::without_offset(text))
                .ok()
                .map(|nanos| Value::Time64Nanosecond(Some(nanos))),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => {
                let zone = (self.sent == Type::TIMESTAMPTZ).then_some(&zone);
                time::parse_timestamp(&with_seconds(text), zone)
                    .map(|nanos| self.timestamp(nanos))
                    .transpose()?
            }
            Type::INTERVAL => {
                time::parse_interval(text).map(|value| Value::IntervalMonthDayNano(Some(value)))
            }
            Type::JSON | Type::JSONB if self.wanted.is_nested() => Some(self.json(text, zone)?),
            _ => match self.items() {
                None => Some(self.string(whole)),
                Some(items) => array_items(text)
                    .map(|texts| {
                        let texts = texts.iter().map(|text| text.as_deref().map(str::as_bytes));
                        items.list(texts.map(|text| items.read(text, Format::Text, zone)))
                    })
                    .transpose()?,
            },
        };
        value.ok_or_else(|| self.invalid(whole))
    }

    fn invalid(&self, text: &str) -> Fault {
        let shown = &text[..text.floor_char_boundary(100)];
        let message = format!("`{shown}` is not a value of the type {}", self.sent.name());
        Fault::new(code::INVALID_TEXT_REPRESENTATION, message)
    }

    fn binary(&self, bytes: &[u8], zone: Tz) -> Result<ScalarValue> {
        use ScalarValue as Value;
        let nanos = |micros| i64::checked_mul(micros, 1_000).ok_or_else(time::out_of_range);
        Ok(match self.sent {
            Type::BOOL => Value::from(self.sized(bytes)? != [0]),
            Type::INT2 => i16::from_be_bytes(self.sized(bytes)?).into(),
            Type::INT4 => i32::from_be_bytes(self.sized(bytes)?).into(),
            Type::OID => i64::from(u32::from_be_bytes(self.sized(bytes)?)).into(),
            Type::INT8 => i64::from_be_bytes(self.sized(bytes)?).into(),
            Type::FLOAT4 => f32::from_be_bytes(self.sized(bytes)?).into(),
            Type::FLOAT8 => f64::from_be_bytes(self.sized(bytes)?).into(),
            Type::NUMERIC => self.text(&numeric::binary_to_text(bytes)?, zone)?,
            Type::BYTEA => Value::Binary(Some(bytes.to_vec())),
            Type::UUID => uuid::Uuid::from_bytes(self.sized(bytes)?).to_string().into(),
            Type::DATE => {
                let days = i32::from_be_bytes(self.sized(bytes)?);
                // The ends of the range stand for the infinities.
                let days = days.checked_add(time::EPOCH_DAYS).filter(|_| days != i32::MIN);
                Value::Date32(Some(days.ok_or_else(time::out_of_range)?))
            }
            Type::TIME => match i64::from_be_bytes(self.sized(bytes)?) {
                micros @ 0..86_400_000_000 => Value::Time64Nanosecond(Some(micros * 1_000)),
                _ => return Err(time::out_of_range()),
            },
            Type::TIMESTAMP | Type::TIMESTAMPTZ => match i64::from_be_bytes(self.sized(bytes)?) {
                i64::MIN | i64::MAX => return Err(time::out_of_range()),
                micros => {
                    self.timestamp((i128::from(micros) + i128::from(time::EPOCH_MICROS)) * 1_000)?
                }
            },
            Type::INTERVAL => {
                let bytes: [u8; 16] = self.sized(bytes)?;
                let mut reader = Reader(&bytes);
                let nanos = nanos(i64::from_be_bytes(reader.array()?))?;
                let (days, months) = (reader.i32()?, reader.i32()?);
                Value::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(months, days, nanos)))
            }
            Type::JSONB => self.text(utf8(bytes.get(1..).unwrap_or_default())?, zone)?,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON => {
                self.text(utf8(bytes)?, zone)?
            }
            _ => match self.items() {
                Some(items) => items.binary_list(bytes, zone)?,
                None => {
                    let name = self.sent.name();
                    return Err(Fault::unsupported(format!("send a value of type {name} as text")));
                }
            },
        })
    }

    fn sized<const N: usize>(&self, bytes: &[u8]) -> Result<[u8; N]> {
        bytes.try_into().map_err(|_| {
            let message = format!("a binary {} has {N} bytes, not {}", self.sent, bytes.len());
            Fault::new(code::INVALID_BINARY_REPRESENTATION, message)
        })
    }

    fn string(&self, text: &str) -> ScalarValue {
        match self.wanted {
            DataType::Utf8View => ScalarValue::Utf8View(Some(text.to_owned())),
            _ => text.into(),
        }
    }

    /// In the wanted unit, or else in one that holds the time.
    fn timestamp(&self, nanos: i128) -> Result<ScalarValue> {
        let (wanted, zone) = match &self.wanted {
            DataType::Timestamp(unit, zone) => (*unit, zone.clone()),
            _ => (TimeUnit::Microsecond, None),
        };
        let zone = (self.sent == Type::TIMESTAMPTZ).then(|| zone.unwrap_or_else(|| "UTC".into()));
        let exact =
            [wanted, TimeUnit::Microsecond, TimeUnit::Nanosecond].into_iter().find_map(|unit| {
                let size = i128::from(time::nanos_in(unit));
                i64::try_from(nanos / size)
                    .ok()
                    .filter(|_| nanos % size == 0)
                    .map(|count| (unit, count))
            });
        Ok(match exact.ok_or_else(time::out_of_range)? {
            (TimeUnit::Second, count) => ScalarValue::TimestampSecond(Some(count), zone),
            (TimeUnit::Millisecond, count) => ScalarValue::TimestampMillisecond(Some(count), zone),
            (TimeUnit::Microsecond, count) => ScalarValue::TimestampMicrosecond(Some(count), zone),
            (TimeUnit::Nanosecond, count) => ScalarValue::TimestampNanosecond(Some(count), zone),
        })
    }

    /// The decoder of the items, if arrays are sent.
    fn items(&self) -> Option<Self> {
        let Kind::Array(item) = self.sent.kind() else { return None };
        Some(Self { sent: item.clone(), wanted: item_type(&self.wanted)?.clone() })
    }

    fn binary_list(&self, bytes: &[u8], zone: Tz) -> Result<ScalarValue> {
        let mut reader = Reader(bytes);
        let (dimensions, _has_nulls, _oid) = (reader.i32()?, reader.i32()?, reader.u32()?);
        let (count, _first_index) = match dimensions {
            0 => (0, 1),
            1 => (reader.u32()?, reader.i32()?),
            _ => return Err(Fault::unsupported("send an array of several dimensions as JSON")),
        };
        self.list((0..count).map(|_| self.read(reader.value()?, Format::Binary, zone)))
    }

    /// A list of values of this decoder's type.
    fn list(&self, items: impl Iterator<Item = Result<ScalarValue>>) -> Result<ScalarValue> {
        let items: Vec<_> = items.collect::<Result<_>>()?;
        // Decimals of several scales take the largest.
        let scales = items.iter().filter_map(|item| match (item, &self.wanted) {
            (ScalarValue::Decimal128(_, _, own), DataType::Decimal128(_, scale)) => {
                Some(*own).filter(|own| own > scale)
            }
            _ => None,
        });
        let items = match scales.max() {
            None => self.array(items)?,
            Some(scale) => {
                let wider = Self::of(&DataType::Decimal128(38, scale));
                wider.array(items.into_iter().map(|item| wider.fitted(item)).collect())?
            }
        };
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths([items.len()]);
        Ok(ScalarValue::List(Arc::new(ListArray::try_new(field, offsets, items, None)?)))
    }

    /// Reads JSON by the wanted type, whose depth bounds the recursion. Numbers keep every digit.
    fn json(&self, text: &str, zone: Tz) -> Result<ScalarValue> {
        type Members<'a> = BTreeMap<String, &'a RawValue>;
        let invalid = |_| self.invalid(text);
        let column = |field: &Field, texts: &mut dyn Iterator<Item = &str>| {
            let part = Self::of(field.data_type());
            part.array(texts.map(|text| part.json(text, zone)).collect::<Result<_>>()?)
        };
        let value = match &self.wanted {
            _ if text == "null" => ScalarValue::try_new_null(&self.wanted)?,
            DataType::Struct(fields) => {
                let mut members: Members = serde_json::from_str(text).map_err(invalid)?;
                let columns = fields.iter().map(|field| {
                    let text = members.remove(field.name()).map_or("null", RawValue::get);
                    column(field, &mut [text].into_iter())
                });
                let columns = columns.collect::<Result<_>>()?;
                if !members.is_empty() {
                    return Err(self.invalid(text).within("the struct lacks one of these fields"));
                }
                ScalarValue::Struct(Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
            }
            DataType::Map(entry, is_sorted) => {
                let members: Members = serde_json::from_str(text).map_err(invalid)?;
                let DataType::Struct(fields) = entry.data_type() else { unreachable!("a map") };
                let key = Self::of(fields[0].data_type());
                let keys = members.keys().map(|k| key.read(Some(k.as_bytes()), Format::Text, zone));
                let keys = key.array(keys.collect::<Result<_>>()?)?;
                let values = column(&fields[1], &mut members.values().map(|value| value.get()))?;
                let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
                let offsets = OffsetBuffer::from_lengths([members.len()]);
                let map = MapArray::try_new(entry.clone(), offsets, entries, None, *is_sorted)?;
                ScalarValue::Map(Arc::new(map))
            }
            other => match item_type(other).map(Self::of) {
                Some(item) => {
                    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
                    item.list(items.iter().map(|text| item.json(text.get(), zone)))?
                }
                None if text.starts_with('"') => {
                    self.text(&serde_json::from_str::<String>(text).map_err(invalid)?, zone)?
                }
                None => self.text(text, zone)?,
            },
        };
        Ok(self.fitted(value))
    }
}
