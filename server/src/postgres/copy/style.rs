//! The options of a `COPY`, and how they make a row into text.

use bytes::{BufMut, BytesMut};

use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::values::{Column, Format};

/// The bytes that the text format writes as a backslash and a letter.
pub const ESCAPES: [(u8, u8); 6] =
    [(8, b'b'), (9, b't'), (10, b'n'), (11, b'v'), (12, b'f'), (13, b'r')];
/// A line with only this ends the data.
pub const END_MARK: &[u8] = b"\\.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Csv,
    Binary,
}

pub struct Style {
    pub kind: Kind,
    pub delimiter: u8,
    pub null: Vec<u8>,
    pub has_header: bool,
    pub quote: u8,
    pub escape: u8,
}

impl Style {
    pub fn new(options: &[(String, String)]) -> Result<Self> {
        let invalid = |message: String| Fault::new(code::INVALID_PARAMETER_VALUE, message);
        let option = |name| options.iter().rfind(|(key, _)| key == name).map(|(_, v)| v.as_str());
        let lower = |name| option(name).map(str::to_ascii_lowercase);
        let (kind, delimiter, null, known): (_, _, _, &[_]) = match lower("format").as_deref() {
            None | Some("text") => (Kind::Text, b'\t', "\\N", &["delimiter", "null", "header"]),
            Some("csv") => {
                (Kind::Csv, b',', "", &["delimiter", "null", "header", "quote", "escape"])
            }
            Some("binary") => (Kind::Binary, b'\t', "", &[]),
            Some(other) => {
                return Err(invalid(format!("the format is text, csv or binary, not `{other}`")));
            }
        };
        for (name, value) in options {
            let is_utf8 = name == "encoding" && value.replace('-', "").eq_ignore_ascii_case("utf8");
            if !(is_utf8 || name == "format" || name == "freeze" || known.contains(&name.as_str()))
            {
                let message = format!("COPY does not take `{name} {value}` with this format");
                return Err(Fault::unsupported(message));
            }
        }
        let byte = |name, usual| match option(name).map(str::as_bytes) {
            None => Ok(usual),
            Some(&[byte]) if byte != b'\n' && byte != b'\r' => Ok(byte),
            Some(_) => Err(invalid(format!("the {name} must be one byte, and no line break"))),
        };
        let (delimiter, quote) = (byte("delimiter", delimiter)?, byte("quote", b'"')?);
        let null = option("null").unwrap_or(null).as_bytes().to_vec();
        let is_reserved = match kind {
            Kind::Csv => delimiter == quote || null.contains(&quote),
            _ => matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        };
        if is_reserved || null.iter().any(|byte| [delimiter, b'\n', b'\r'].contains(byte)) {
            return Err(invalid("this delimiter or null could be mistaken for data".to_owned()));
        }
        let has_header = match lower("header").as_deref() {
            None | Some("false" | "off" | "0") => false,
            Some("true" | "on" | "1" | "") => true,
            Some(other) => {
                return Err(invalid(format!("`header` is true or false, not `{other}`")));
            }
        };
        Ok(Self { kind, delimiter, null, has_header, quote, escape: byte("escape", quote)? })
    }

    pub fn format(&self) -> Format {
        if self.kind == Kind::Binary { Format::Binary } else { Format::Text }
    }

    pub fn write_row(&self, columns: &[Column], row: usize, out: &mut BytesMut) -> Result<()> {
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(&[self.delimiter]);
            }
            if column.is_null(row) {
                out.extend_from_slice(&self.null);
            } else {
                let start = out.len();
                column.write(row, out)?;
                self.protect(out, start);
            }
        }
        out.extend_from_slice(b"\n");
        Ok(())
    }

    /// Escapes or quotes the value from `start` on, if it could be misread.
    pub fn protect(&self, out: &mut BytesMut, start: usize) {
        let (value, is_csv) = (&out[start..], self.kind == Kind::Csv);
        let is_special = |&byte: &u8| match is_csv {
            true => [self.delimiter, self.quote, b'\n', b'\r'].contains(&byte),
            false => byte == self.delimiter || matches!(byte, b'\\' | 8..=13),
        };
        if !(value.iter().any(is_special) || (is_csv && (value == self.null || value == END_MARK)))
        {
            return;
        }
        let value = value.to_vec();
        out.truncate(start);
        out.put_bytes(self.quote, is_csv.into());
        for byte in value {
            if is_csv && (byte == self.quote || byte == self.escape) {
                out.put_slice(&[self.escape, byte]);
            } else if !is_csv && is_special(&byte) {
                let letter = ESCAPES.iter().find(|escape| escape.0 == byte);
                out.put_slice(&[b'\\', letter.map_or(byte, |escape| escape.1)]);
            } else {
                out.put_u8(byte);
            }
        }
        out.put_bytes(self.quote, is_csv.into());
    }
}
