//! Cuts the data of a `COPY` into rows and fields, wherever its pieces begin and end.

use bytes::{Buf, BytesMut};

use super::batches::Batches;
use super::style::{END_MARK, ESCAPES, Kind, Style};
use super::{BINARY_HEADER, malformed};
use crate::postgres::fault::{Fault, Result, code};
use crate::postgres::wire::{MESSAGE_BYTES_MAX, Reader};

pub struct Splitter {
    style: Style,
    pending: BytesMut,
    /// How much of `pending` is known to hold no line's end, and whether that ends in quotes.
    scanned: usize,
    in_quotes: bool,
    /// Whether lines end in a lone CR, once one has ended.
    ends_lines_in_cr: Option<bool>,
    awaits_header: bool,
    has_ended: bool,
    field: Vec<u8>,
}

impl Splitter {
    pub fn new(style: Style) -> Self {
        Self {
            awaits_header: style.has_header || style.kind == Kind::Binary,
            style,
            pending: BytesMut::new(),
            scanned: 0,
            in_quotes: false,
            ends_lines_in_cr: None,
            has_ended: false,
            field: Vec::new(),
        }
    }

    pub fn push(&mut self, data: &[u8]) {
        self.pending.extend_from_slice(data);
    }

    /// Takes a row or a header, and returns whether a whole one had come.
    pub fn read_row(&mut self, is_last: bool, batches: &mut Batches) -> Result<bool> {
        if self.pending.is_empty() {
            return Ok(false);
        }
        let length = match self.style.kind {
            _ if self.has_ended => Err(malformed("data follows the mark of its end")),
            Kind::Binary => self.read_binary(batches),
            Kind::Text | Kind::Csv => self.read_line(is_last, batches),
        };
        let fault = match length {
            Ok(Some(length)) => {
                self.pending.advance(length);
                self.scanned = 0;
                return Ok(true);
            }
            Ok(None) if is_last => malformed("the data ends within a row or within quotes"),
            Ok(None) if self.pending.len() > MESSAGE_BYTES_MAX => Fault::new(
                code::PROGRAM_LIMIT_EXCEEDED,
                format!("it is over {MESSAGE_BYTES_MAX} bytes; look for an unclosed quote"),
            ),
            Ok(None) => return Ok(false),
            Err(fault) => fault,
        };
        Err(fault.within(format_args!("row {} of the COPY", batches.rows_read + 1)))
    }

    /// Returns the bytes that were read.
    fn read_binary(&mut self, batches: &mut Batches) -> Result<Option<usize>> {
        let mut reader = Reader(&self.pending);
        if self.awaits_header {
            let (Ok(start), Ok(_extension)) = (reader.bytes(15), reader.value()) else {
                return Ok(None);
            };
            if start != &BINARY_HEADER[..15] {
                return Err(malformed("the data does not begin as a binary COPY does"));
            }
            self.awaits_header = false;
        } else {
            let Ok(count) = reader.u16() else { return Ok(None) };
            if count == u16::MAX {
                self.has_ended = true;
                return Ok(Some(2));
            }
            let mut whole = Reader(reader.0);
            if (0..count).any(|_| whole.value().is_err()) {
                return Ok(None);
            }
            (0..count).try_for_each(|_| batches.push(reader.value()?))?;
            batches.end_row()?;
        }
        Ok(Some(self.pending.len() - reader.0.len()))
    }

    /// Returns the bytes that were read.
    fn read_line(&mut self, is_last: bool, batches: &mut Batches) -> Result<Option<usize>> {
        let (end, length) = match self.find_line_end(is_last) {
            Some(end) => (end, self.pass_line_end(end)?),
            None if is_last && !self.in_quotes => (self.pending.len(), self.pending.len()),
            None => return Ok(None),
        };
        let mut rest = Some(&self.pending[..end]);
        if rest == Some(END_MARK) {
            self.has_ended = true;
        } else if !std::mem::take(&mut self.awaits_header) {
            while let Some(text) = rest {
                self.field.clear();
                let end = match self.style.kind {
                    Kind::Csv => unquote(text, &self.style, &mut self.field),
                    _ => unescape(text, self.style.delimiter, &mut self.field),
                };
                batches.push((text[..end] != self.style.null).then_some(&self.field))?;
                rest = text.get(end + 1..);
            }
            batches.end_row()?;
        }
        Ok(Some(length))
    }

    /// Where the next line starts. A lone CR in a file of LFs, or the reverse, may be meant as data.
    fn pass_line_end(&mut self, end: usize) -> Result<usize> {
        let (is_cr, length) = match self.pending[end..] {
            [b'\r', b'\n', ..] => (false, 2),
            [first, ..] => (first == b'\r', 1),
            [] => unreachable!("a line's end was found there"),
        };
        if *self.ends_lines_in_cr.get_or_insert(is_cr) != is_cr {
            return Err(malformed(
                r"it ends unlike the first line; within a value, write \r or \n, or quote it in CSV",
            ));
        }
        Ok(end + length)
    }

    fn find_line_end(&mut self, is_last: bool) -> Option<usize> {
        let Style { kind, quote, escape, .. } = self.style;
        let (quote, escape) = if kind == Kind::Csv { (quote, escape) } else { (b'\\', b'\\') };
        let ends_line = |byte: u8| matches!(byte, b'\n' | b'\r');
        loop {
            let rest = self.pending.get(self.scanned..)?;
            let gap = rest.iter().position(|&it| ends_line(it) || it == quote || it == escape);
            let Some(gap) = gap else {
                self.scanned = self.pending.len();
                return None;
            };
            self.scanned += gap;
            let (byte, next) = (rest[gap], rest.get(gap + 1).copied());
            let may_escape = byte == escape && (kind == Kind::Text || self.in_quotes);
            if (may_escape || byte == b'\r') && next.is_none() && !is_last {
                return None;
            }
            if ends_line(byte) && !self.in_quotes {
                return Some(self.scanned);
            }
            if may_escape && (kind == Kind::Text || next == Some(quote) || next == Some(escape)) {
                self.scanned += 1;
            } else if byte == quote {
                self.in_quotes = !self.in_quotes;
            }
            self.scanned += 1;
        }
    }
}

/// Reads the first field of CSV, and returns where it ends.
fn unquote(text: &[u8], style: &Style, field: &mut Vec<u8>) -> usize {
    let (mut at, mut in_quotes) = (0, false);
    while let Some(&byte) = text.get(at) {
        let next = text.get(at + 1).filter(|&&next| next == style.quote || next == style.escape);
        match next {
            Some(&next) if in_quotes && byte == style.escape => {
                field.push(next);
                at += 1;
            }
            _ if byte == style.quote => in_quotes = !in_quotes,
            _ if byte == style.delimiter && !in_quotes => break,
            _ => field.push(byte),
        }
        at += 1;
    }
    at
}

/// Reads the first field of the text format, and returns where it ends.
fn unescape(text: &[u8], delimiter: u8, field: &mut Vec<u8>) -> usize {
    let mut rest = text;
    loop {
        let plain = rest.iter().position(|&byte| byte == delimiter || byte == b'\\');
        field.extend_from_slice(rest.split_off(..plain.unwrap_or(rest.len())).unwrap_or_default());
        let number = |digits: &[u8], radix: u32, most: usize| {
            let digits = digits.iter().take(most).map_while(|&b| char::from(b).to_digit(radix));
            digits.fold((0, 0), |(sum, count), digit| (sum * radix + digit, count + 1))
        };
        let (byte, length) = match *rest {
            [b'\\', b'0'..=b'7', ..] => number(&rest[1..], 8, 3),
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, digits) = number(&rest[2..], 16, 2);
                (byte, digits + 1)
            }
            [b'\\', letter, ..] => {
                let escape = ESCAPES.iter().find(|escape| escape.1 == letter);
                (escape.map_or(letter, |escape| escape.0).into(), 1)
            }
            [b'\\'] => (b'\\'.into(), 0),
            _ => return text.len() - rest.len(),
        };
        field.push(byte as u8);
        rest = &rest[1 + length..];
    }
}
