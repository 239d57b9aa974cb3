//! What a user can say about a file when reading it cannot tell.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::format::StrftimeItems;
use encoding_rs::Encoding;

use crate::error::{Result, TextError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    Csv,
    /// JSON objects, one after another or in one array.
    JsonLines,
}

impl TextFormat {
    /// The format that a file's extension stands for, looking past `.gz`.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Self::named(name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1)
    }

    fn named(name: &str) -> Option<Self> {
        match name {
            "csv" | "tsv" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            _ => None,
        }
    }
}

/// How to read a text file. Whatever is left unset is worked out from the file.
#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    pub format: Option<TextFormat>,
    /// Texts that stand for NULL. Without any, an empty CSV field does.
    pub null: Vec<String>,
    pub delimiter: Option<u8>,
    /// The character around CSV fields: `"` by default, and `Some(None)` if they have none.
    pub quote: Option<Option<u8>>,
    /// The character before a quote within a quoted field. By default, the quote is doubled.
    pub escape: Option<u8>,
    /// Removes the spaces around CSV fields. By default, only if the header is padded too.
    pub trim: Option<bool>,
    pub header: Option<bool>,
    /// Lines to pass over at the start of the file.
    pub skip: Option<usize>,
    /// A `strftime` pattern, or `epoch_s`, `epoch_ms`, `epoch_us` or `epoch_ns`.
    pub date_format: Option<String>,
    /// The zone of times that name none. A column of such times is then inferred to have a zone.
    pub time_zone: Option<Tz>,
    /// The zone of such times in a column that has one, without `time_zone`. By default, its own.
    pub session_zone: Option<Tz>,
    pub decimal_comma: Option<bool>,
    /// The character between groups of three digits.
    pub thousands: Option<char>,
    /// For files without a byte-order mark. By default, UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// Reads a CSV row of nothing but separators as NULLs, instead of passing over it.
    pub keep_empty_rows: Option<bool>,
    /// What holds without `keep_empty_rows`.
    pub keeps_empty_rows_by_default: bool,
    /// Whether to load a last CSV row that is labelled as a total. Unset, such a row is an error.
    pub keep_total_row: Option<bool>,
    /// Columns whose type is given rather than inferred.
    pub types: Vec<(String, DataType)>,
}

impl TextOptions {
    /// Sets an option from text, as SQL and the command line give it. `null` and `types` add up.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let expected = |what: &str| {
            TextError::Option(format!("the option `{name}` takes {what}, not {value:?}"))
        };
        let lowercase = value.to_ascii_lowercase();
        let flag = || match lowercase.as_str() {
            "" | "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(expected("true or false")),
        };
        let character = || match value.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(expected("one ASCII character, or `tab`")),
        };
        match name.to_ascii_lowercase().replace('-', "_").as_str() {
            "format" => {
                self.format =
                    Some(TextFormat::named(&lowercase).ok_or_else(|| expected("csv or jsonl"))?);
            }
            "null" => self.null.push(value.to_owned()),
            "delimiter" => self.delimiter = Some(character()?),
            "quote" if lowercase == "none" => self.quote = Some(None),
            "quote" => self.quote = Some(Some(character()?)),
            "escape" => self.escape = Some(character()?),
            "trim" => self.trim = Some(flag()?),
            "header" | "has_header" => self.header = Some(flag()?),
            "skip" => self.skip = Some(value.parse().map_err(|_| expected("a number of lines"))?),
            "date_format" => {
                let is_pattern = value.contains('%') && StrftimeItems::new(value).parse().is_ok();
                if !is_pattern && epoch_unit(value).is_none() {
                    return Err(expected("a pattern such as '%d/%m/%Y', or epoch_s, epoch_ms, …"));
                }
                self.date_format = Some(value.to_owned());
            }
            "time_zone" => {
                let zone = value.parse().map_err(|_| expected("a zone such as Europe/Oslo"))?;
                self.time_zone = Some(zone);
            }
            "decimal_comma" => self.decimal_comma = Some(flag()?),
            "thousands" => {
                let mark = value.parse().ok().filter(|mark: &char| !mark.is_alphanumeric());
                self.thousands = Some(mark.ok_or_else(|| expected("one separator, such as ','"))?);
            }
            "encoding" => {
                let encoding = Encoding::for_label_no_replacement(value.as_bytes());
                self.encoding =
                    Some(encoding.ok_or_else(|| expected("a name such as windows-1252"))?);
            }
            "keep_empty_rows" => self.keep_empty_rows = Some(flag()?),
            "keep_total_row" => self.keep_total_row = Some(flag()?),
            "types" => {
                let types = parse_types(value);
                self.types.extend(types.ok_or_else(|| {
                    expected(
                        "COLUMN=TYPE pairs, where TYPE is text, boolean, int, bigint, double, \
                         decimal(P,S), date, time, timestamp or timestamptz",
                    )
                })?);
            }
            _ => {
                return Err(TextError::Option(format!(
                    "there is no option `{name}`; the options are format, null, delimiter, \
                     quote, escape, trim, header, skip, date_format, time_zone, decimal_comma, \
                     thousands, encoding, keep_empty_rows, keep_total_row and types"
                )));
            }
        }
        Ok(())
    }

    /// The name of an option that is set, and that means nothing for JSON.
    pub(crate) fn first_for_csv_only(&self) -> Option<&'static str> {
        let options = [
            ("delimiter", self.delimiter.is_some()),
            ("quote", self.quote.is_some()),
            ("escape", self.escape.is_some()),
            ("trim", self.trim.is_some()),
            ("header", self.header.is_some()),
            ("decimal_comma", self.decimal_comma.is_some()),
            ("thousands", self.thousands.is_some()),
            ("keep_empty_rows", self.keep_empty_rows.is_some()),
            ("keep_total_row", self.keep_total_row.is_some()),
        ];
        options.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }
}

/// Parses `zip=text, price=decimal(9,2)`.
fn parse_types(mut rest: &str) -> Option<Vec<(String, DataType)>> {
    let mut types = Vec::new();
    while !rest.is_empty() {
        let (column, after) = rest.split_once('=')?;
        let mut end = after.find([',', '(']).unwrap_or(after.len());
        if after[end..].starts_with('(') {
            end = after.find(')')? + 1;
        }
        types.push((column.trim().to_owned(), parse_type(&after[..end])?));
        rest = after[end..].trim_start_matches([',', ' ']);
    }
    Some(types)
}

fn parse_type(name: &str) -> Option<DataType> {
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "text" | "varchar" | "string" => DataType::Utf8,
        "boolean" | "bool" => DataType::Boolean,
        "int" | "integer" => DataType::Int32,
        "bigint" => DataType::Int64,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Nanosecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        other => {
            let (precision, scale) =
                other.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale): (u8, u8) =
                (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(DataType::Decimal128(precision, scale as i8))?
        }
    })
}

pub(crate) fn epoch_unit(date_format: &str) -> Option<TimeUnit> {
    match date_format {
        "epoch_s" => Some(TimeUnit::Second),
        "epoch_ms" => Some(TimeUnit::Millisecond),
        "epoch_us" => Some(TimeUnit::Microsecond),
        "epoch_ns" => Some(TimeUnit::Nanosecond),
        _ => None,
    }
}
