//! Prints rows, a batch at a time.

mod table;

use std::io::{ErrorKind, IsTerminal, Write, stdout};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use clap::ValueEnum;
use fulmar_formats::{CsvStyle, TextStyle, TextWriter};

use super::terminal::harmless;
use super::{Failure, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Csv,
    /// One array of objects
    Json,
    /// An object on each line
    Jsonl,
}

#[derive(Default)]
pub(super) struct Style {
    pub format: Format,
    pub null: Option<String>,
    pub escapes_formulas: bool,
    /// For tables; 0 is no limit.
    pub rows_max: u64,
}

/// Turns one result into text. It may hold rows back until it finishes.
pub(super) trait Printer {
    fn batch(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()>;
    fn finish(&mut self, text: &mut String) -> Result<()>;
}

impl Style {
    pub fn printer(&self, schema: &SchemaRef) -> Box<dyn Printer> {
        let style = match self.format {
            Format::Table => return Box::new(table::Table::new(schema, self)),
            Format::Csv => TextStyle::Csv(CsvStyle {
                null: self.null.clone().unwrap_or_default(),
                spreadsheet: self.escapes_formulas,
                ..CsvStyle::default()
            }),
            Format::Json => TextStyle::JsonArray,
            Format::Jsonl => TextStyle::JsonLines,
        };
        Box::new(TextWriter::new(schema.clone(), style))
    }
}

impl Printer for TextWriter {
    fn batch(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        text.push_str(&self.write(batch)?);
        Ok(())
    }

    fn finish(&mut self, text: &mut String) -> Result<()> {
        text.push_str(&TextWriter::finish(self)?);
        Ok(())
    }
}

/// Standard output. A reader that has gone away, as `head` does, is no failure.
#[derive(Default)]
pub(super) struct Stdout {
    is_closed: bool,
}

impl Stdout {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// A file or a pipe gets the exact text, and a terminal nothing that it would obey.
    pub fn write(&mut self, text: &str) -> Result<()> {
        let mut stdout = stdout().lock();
        let text = if stdout.is_terminal() { harmless(text) } else { text.into() };
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
            written => written.map_err(Failure::io("write to standard output"))?,
        }
        Ok(())
    }
}
