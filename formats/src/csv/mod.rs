//! CSV: finding how a file is laid out, and splitting its rows into cells.

mod dialect;
mod layout;
mod records;

use memchr::memmem;

pub(crate) use self::layout::Layout;
use self::records::{Record, Records};
use crate::TextOptions;
use crate::chunks::Chunk;
use crate::error::{Fault, Result, option, quoted};
use crate::source::Cell;

/// The rows of data in one chunk, each with a field for every column.
pub(crate) struct Table<'a> {
    layout: &'a Layout,
    records: Records,
    /// The row and position of each field that is just two quotes, in order.
    empty_texts: Vec<(usize, usize)>,
}

impl Table<'_> {
    pub fn names(&self) -> &[String] {
        &self.layout.names
    }

    pub fn starts(&self) -> Vec<usize> {
        self.records.rows.iter().map(|record| record.start).collect()
    }

    pub fn cells(&self, column: usize) -> Vec<Cell<'_>> {
        let position = self.layout.positions[column];
        let cell = |(row, record)| {
            let text = self.records.field(record, position);
            let is_empty_text =
                text.is_empty() && self.empty_texts.binary_search(&(row, position)).is_ok();
            Cell { row, text: if self.layout.trim { text.trim() } else { text }, is_empty_text }
        };
        self.records.rows.iter().enumerate().map(cell).collect()
    }
}

impl Layout {
    /// Refuses broken quoting, which the parser would read as something else without a word.
    pub fn check_quotes(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        self.dialect.tidy_quotes(&mut chunk.bytes).map_err(|fault| {
            let before = Records::split(&chunk.bytes[..=fault.offset], &self.dialect, usize::MAX);
            let position = before.rows.last().map_or(0, |record| record.width - 1);
            fault.in_column(self.name_at(position))
        })
    }

    pub fn parse(&self, chunk: &Chunk, options: &TextOptions) -> Result<Table<'_>, Fault> {
        chunk.text()?;
        let mut records = Records::split(&chunk.bytes, &self.dialect, usize::MAX);
        let keeps_empty = options.keep_empty_rows.unwrap_or(options.keeps_empty_rows_by_default);
        if keeps_empty && self.width == 1 {
            records.add_blank_lines(&chunk.bytes);
        }
        let mut rows = std::mem::take(&mut records.rows);
        let keeps_empty = keeps_empty || self.width == 1;
        rows.retain(|record| {
            !records.is_blank(record) || (keeps_empty && record.width >= self.width)
        });
        if chunk.is_last
            && options.keep_total_row != Some(true)
            && let Some(last) = rows.last()
            && let Some(label) = total_label(&records, last)
        {
            if options.keep_total_row.is_none() {
                return Err(Fault::new(last.start, total_row(label)));
            }
            rows.pop();
        }
        let has_gaps = self.positions.len() < self.width;
        for record in rows.iter().filter(|record| has_gaps || record.width != self.width) {
            self.check_width(&records, record)?;
        }
        records.rows = rows;
        Ok(Table { layout: self, empty_texts: self.empty_texts(&chunk.bytes, &records), records })
    }

    fn empty_texts(&self, text: &[u8], records: &Records) -> Vec<(usize, usize)> {
        if self.dialect.quote.is_none_or(|quote| memmem::find(text, &[quote; 2]).is_none()) {
            return Vec::new();
        }
        let found = records.rows.iter().enumerate().flat_map(|(row, record)| {
            let positions = self.dialect.empty_texts(&text[record.start..record.end]);
            positions.map(move |position| (row, position))
        });
        found.collect()
    }

    /// A row needs a field for each named column. Any other field must be empty.
    fn check_width(&self, records: &Records, record: &Record) -> Result<(), Fault> {
        let stray = records
            .fields(record)
            .enumerate()
            .find(|(position, text)| !text.trim().is_empty() && self.name_at(*position).is_none());
        let lacking = self.positions.iter().find(|&&position| position >= record.width);
        let counts = || {
            let delimiter = char::from(self.dialect.delimiter);
            format!("the row has {} of {} fields, split at {delimiter:?}", record.width, self.width)
        };
        let remedy = || {
            format!(
                "Correct the row, name the separator with {}, or pass over lines above the header \
                 with {}",
                option("delimiter", ";"),
                option("skip", "LINES")
            )
        };
        let problem = match (stray, lacking) {
            (None, None) => return Ok(()),
            (None, Some(_)) => format!("{}, so this one is missing. {}", counts(), remedy()),
            (Some((position, text)), _) if position < self.width => format!(
                "field {} holds {}, but the header gives it no name. {}",
                position + 1,
                quoted(text),
                remedy()
            ),
            (Some((_, text)), _) => format!(
                "{}, so {} is left over; a value that holds the separator needs quotes. {}",
                counts(),
                quoted(text),
                remedy()
            ),
        };
        let column = lacking.and_then(|&position| self.name_at(position));
        Err(Fault::new(record.start, problem).in_column(column))
    }

    fn name_at(&self, position: usize) -> Option<&String> {
        self.positions.binary_search(&position).ok().map(|column| &self.names[column])
    }
}

/// The label of a row like `Total,,1520`, which would double every sum if it were loaded.
fn total_label<'a>(records: &'a Records, record: &'a Record) -> Option<&'a str> {
    let mut values = records.values(record);
    let label = values.next()?;
    let is_total = ["total", "totals", "grand total", "sum"]
        .iter()
        .any(|word| label.trim_end_matches(':').eq_ignore_ascii_case(word));
    let mut figures = values.peekable();
    let has_figures = figures.peek().is_some();
    (is_total && has_figures && figures.all(|text| text.bytes().any(|byte| byte.is_ascii_digit())))
        .then_some(label)
}

fn total_row(label: &str) -> String {
    format!(
        "the last row is labelled {}, so it may sum up the others. Leave it out with {}, or load \
         it with `true`",
        quoted(label),
        option("keep_total_row", "false")
    )
}
