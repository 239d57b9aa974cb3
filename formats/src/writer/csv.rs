//! Rows as CSV. Lists, structs and maps are JSON text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::csv::WriterBuilder;
use arrow::datatypes::{DataType, FieldRef};
use arrow::json::writer::make_encoder;

use super::{Result, json, text};

#[derive(Clone, Debug)]
pub struct CsvStyle {
    pub delimiter: u8,
    pub header: bool,
    pub null: String,
    /// Puts `'` before text that a spreadsheet would run as a formula.
    pub spreadsheet: bool,
}

impl Default for CsvStyle {
    fn default() -> Self {
        Self { delimiter: b',', header: true, null: String::new(), spreadsheet: false }
    }
}

impl CsvStyle {
    pub(super) fn rows(&self, batch: &RecordBatch, is_first: bool) -> Result<String> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, array)| {
            let name = field.name().as_str();
            let name = if self.spreadsheet { not_a_formula(name) } else { name.into() };
            Ok((name, self.flat(field, array)?))
        });
        let batch = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
        let mut writer = WriterBuilder::new()
            .with_header(self.header && is_first)
            .with_delimiter(self.delimiter)
            .with_null(self.null.clone())
            .build(Vec::new());
        writer.write(&batch)?;
        text(writer.into_inner())
    }

    fn flat(&self, field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            DataType::Dictionary(_, values) => self.flat(field, &cast(array, values)?)?,
            nested if nested.is_nested() => Arc::new(json_texts(field, array)?),
            text if text.is_string() && self.spreadsheet => {
                let texts = cast(array, &DataType::Utf8)?;
                let texts = texts.as_string::<i32>().iter();
                Arc::new(texts.map(|text| text.map(not_a_formula)).collect::<StringArray>())
            }
            _ => Arc::clone(array),
        })
    }
}

fn json_texts(field: &FieldRef, array: &ArrayRef) -> Result<StringArray> {
    let options = json::encoder_options();
    let mut encoder = make_encoder(field, array, &options)?;
    let json = |row| {
        let mut json = Vec::new();
        array.is_valid(row).then(|| encoder.encode(row, &mut json))?;
        Some(text(json))
    };
    (0..array.len()).map(json).map(Option::transpose).collect()
}

fn not_a_formula(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
