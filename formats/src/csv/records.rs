//! Splits CSV text into fields.

use csv_core::{ReadRecordResult, ReaderBuilder};

use super::dialect::Dialect;
use crate::chunks::line_ends;

#[derive(Clone, Copy)]
pub(super) struct Record {
    /// Where it starts and ends in the text that was split.
    pub start: usize,
    pub end: usize,
    pub width: usize,
    /// The index of its first field in `Records::bounds`.
    first_field: usize,
}

/// Rows of any width. Lines with nothing on them are not rows.
pub(super) struct Records {
    pub rows: Vec<Record>,
    /// Every field's value, end to end.
    values: String,
    /// Field `i` is `values[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
}

impl Records {
    pub fn split(text: &[u8], dialect: &Dialect, rows_max: usize) -> Self {
        let mut parser = ReaderBuilder::new()
            .delimiter(dialect.delimiter)
            .quoting(dialect.quote.is_some())
            .quote(dialect.quote.unwrap_or_default())
            .escape(dialect.escape)
            .build();
        let mut values = vec![0; text.len() + 1];
        let mut bounds = vec![0; text.len() / 8 + 2];
        let mut rows: Vec<Record> = Vec::new();
        let (mut read, mut written, mut fields) = (0, 0, 0);
        while rows.len() < rows_max {
            let blank = text[read..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            let (start, first_field) = (read + blank, fields);
            let outcome = loop {
                let (outcome, bytes_read, bytes_written, fields_ended) = parser.read_record(
                    &text[read..],
                    &mut values[written..],
                    &mut bounds[fields + 1..],
                );
                read += bytes_read;
                written += bytes_written;
                fields += fields_ended;
                match outcome {
                    ReadRecordResult::OutputEndsFull => bounds.resize(bounds.len() * 2, 0),
                    ReadRecordResult::InputEmpty => {}
                    _ => break outcome,
                }
            };
            if outcome != ReadRecordResult::Record {
                break;
            }
            // The parser counts from the start of each row.
            let base = bounds[first_field];
            bounds[first_field + 1..=fields].iter_mut().for_each(|bound| *bound += base);
            rows.push(Record { start, end: read, width: fields - first_field, first_field });
        }
        values.truncate(written);
        // Bad bytes are reported from the chunk. Here they only need to keep their length.
        let values = String::from_utf8(values).unwrap_or_else(|error| {
            let ascii = |&byte: &u8| if byte.is_ascii() { char::from(byte) } else { '?' };
            error.as_bytes().iter().map(ascii).collect()
        });
        Self { rows, values, bounds }
    }

    /// Makes each line of `text` with nothing on it a row of one empty field.
    pub fn add_blank_lines(&mut self, text: &[u8]) {
        let first_field = self.bounds.len();
        self.bounds.extend([0, 0]);
        let mut filled = std::mem::take(&mut self.rows).into_iter().peekable();
        let starts = [0].into_iter().chain(line_ends(text));
        for start in starts.take_while(|&start| start < text.len()) {
            // A row's quotes may hold line ends.
            if self.rows.last().is_none_or(|last| last.end <= start) {
                let blank = Record { start, end: start, width: 1, first_field };
                self.rows.push(filled.next_if(|row| row.start <= start).unwrap_or(blank));
            }
        }
    }

    #[inline]
    pub fn field(&self, record: &Record, position: usize) -> &str {
        let index = record.first_field + position;
        self.values.get(self.bounds[index]..self.bounds[index + 1]).unwrap_or("?")
    }

    pub fn fields(&self, record: &Record) -> impl Iterator<Item = &str> {
        (0..record.width).map(|position| self.field(record, position))
    }

    /// The fields that hold something, trimmed.
    pub fn values(&self, record: &Record) -> impl Iterator<Item = &str> {
        self.fields(record).map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn is_blank(&self, record: &Record) -> bool {
        self.values(record).next().is_none()
    }
}
