//! Rows as CSV. Lists, structs and maps are JSON text. Empty text is `""`, which Arrow's writer
//! cannot set apart from NULL.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::json::writer::make_encoder;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use csv_core::WriterBuilder;

use super::{Result, instants, json, text};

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
        let quoting = WriterBuilder::new().delimiter(self.delimiter).build();
        let mut csv = Vec::new();
        let mut write = |position: usize, value: &str, is_quoted_if_empty: bool| {
            if quoting.should_quote(value.as_bytes()) || value.is_empty() && is_quoted_if_empty {
                csv.extend(format!("\"{}\"", value.replace('"', "\"\"")).as_bytes());
            } else {
                csv.extend(value.as_bytes());
            }
            csv.push(if position + 1 < batch.num_columns() { self.delimiter } else { b'\n' });
        };
        let fields = batch.schema_ref().fields();
        for (position, field) in fields.iter().enumerate().filter(|_| self.header && is_first) {
            let name = field.name().as_str();
            write(
                position,
                &if self.spreadsheet { not_a_formula(name) } else { name.into() },
                true,
            );
        }
        let arrays = fields.iter().zip(batch.columns()).map(|(field, it)| self.flat(field, it));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let options = FormatOptions::new().with_null(&self.null);
        let columns = arrays
            .iter()
            .map(|array| Ok((ArrayFormatter::try_new(array, &options)?, array.logical_nulls())));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        // Most readers pass over a blank line, so it is written only where `""` would be a value.
        let quotes_null = matches!(&arrays[..], [only] if !may_be_empty(only.data_type()) || fields[0].data_type().is_temporal());
        let mut value = String::new();
        for row in 0..batch.num_rows() {
            for (position, (formatter, nulls)) in columns.iter().enumerate() {
                value.clear();
                formatter.value(row).write(&mut value)?;
                let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                write(position, &value, is_valid || quotes_null);
            }
        }
        text(csv)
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
            _ => instants::exact_texts(array)?.map_or_else(|| Arc::clone(array), |it| Arc::new(it)),
        })
    }
}

fn may_be_empty(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_binary()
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
