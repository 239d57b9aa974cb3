//! Prints rows, a batch at a time.

mod csv;
mod json;
mod table;

use std::io::{ErrorKind, IsTerminal, Write, stdout};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use clap::ValueEnum;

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
        match self.format {
            Format::Table => Box::new(table::Table::new(schema, self)),
            Format::Csv => Box::new(csv::Csv::new(schema, self)),
            Format::Json => Box::new(json::Json::new(schema, true)),
            Format::Jsonl => Box::new(json::Json::new(schema, false)),
        }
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
