//! Writes batches as text that this crate reads back.

mod csv;
mod instants;
mod json;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

pub use self::csv::CsvStyle;
pub use self::instants::exact_texts as exact_instants;

type Result<T> = std::result::Result<T, ArrowError>;

#[derive(Clone, Debug)]
pub enum TextStyle {
    Csv(CsvStyle),
    JsonLines,
    /// One array, with an object on each line.
    JsonArray,
    /// `{"columns": ["a", "b"], "rows": [[1, 2]]}`.
    JsonTable,
    /// The same, with `"types": ["Int64", "Int64"]` before the rows.
    TypedJsonTable,
}

/// Turns one result into text, a batch at a time.
#[derive(Debug)]
pub struct TextWriter {
    schema: SchemaRef,
    style: TextStyle,
    /// Whether the header, or the array's bracket, has been written.
    has_started: bool,
}

impl TextWriter {
    pub fn new(schema: SchemaRef, style: TextStyle) -> Self {
        Self { schema, style, has_started: false }
    }

    /// The next piece of the text.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<String> {
        if batch.num_rows() == 0 || batch.num_columns() == 0 {
            return Ok(String::new());
        }
        let has_started = std::mem::replace(&mut self.has_started, true);
        match &self.style {
            TextStyle::Csv(style) => style.rows(batch, !has_started),
            TextStyle::JsonLines => json::lines(batch),
            TextStyle::JsonArray => {
                let objects = json::lines(batch)?.trim_end().replace('\n', ",\n");
                Ok(format!("{}\n{objects}", if has_started { ',' } else { '[' }))
            }
            TextStyle::JsonTable | TextStyle::TypedJsonTable => {
                let start = if has_started { b",".to_vec() } else { self.table_start() };
                json::with_arrays(start, batch)
            }
        }
    }

    /// The last piece of the text.
    pub fn finish(&self) -> Result<String> {
        Ok(match (&self.style, self.has_started) {
            (TextStyle::Csv(style), false) if !self.schema.fields().is_empty() => {
                style.rows(&RecordBatch::new_empty(Arc::clone(&self.schema)), true)?
            }
            (TextStyle::JsonArray, false) => "[]\n".to_owned(),
            (TextStyle::JsonArray, true) => "\n]\n".to_owned(),
            (TextStyle::JsonTable | TextStyle::TypedJsonTable, false) => {
                text(self.table_start())? + "]}\n"
            }
            (TextStyle::JsonTable | TextStyle::TypedJsonTable, true) => "]}\n".to_owned(),
            _ => String::new(),
        })
    }

    fn table_start(&self) -> Vec<u8> {
        json::table_start(&self.schema, matches!(self.style, TextStyle::TypedJsonTable))
    }
}

fn text(bytes: Vec<u8>) -> Result<String> {
    Ok(String::from_utf8(bytes)?)
}
