//! Rows as CSV. Lists, structs and maps are JSON text, which is how they load again.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::csv::WriterBuilder;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::json::writer::{EncoderOptions, make_encoder};

use super::{Printer, Style};
use crate::cli::Result;

pub(super) struct Csv {
    schema: SchemaRef,
    null: String,
    escapes_formulas: bool,
    has_header: bool,
}

impl Csv {
    pub fn new(schema: &SchemaRef, style: &Style) -> Self {
        Self {
            schema: Arc::clone(schema),
            null: style.null.clone().unwrap_or_default(),
            escapes_formulas: style.escapes_formulas,
            has_header: false,
        }
    }

    fn flat(&self, field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            DataType::Dictionary(_, values) => self.flat(field, &cast(array, values)?)?,
            nested if nested.is_nested() => Arc::new(json_texts(field, array)?),
            text if text.is_string() && self.escapes_formulas => {
                let texts = cast(array, &DataType::Utf8)?;
                let texts = texts.as_string::<i32>().iter();
                Arc::new(texts.map(|text| text.map(not_a_formula)).collect::<StringArray>())
            }
            _ => Arc::clone(array),
        })
    }
}

impl Printer for Csv {
    fn batch(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        let columns = self.schema.fields().iter().zip(batch.columns()).map(|(field, array)| {
            let name = field.name().as_str();
            let name = if self.escapes_formulas { not_a_formula(name) } else { name.into() };
            Ok((name, self.flat(field, array)?))
        });
        let batch = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
        let builder = WriterBuilder::new().with_header(!self.has_header);
        let mut writer = builder.with_null(self.null.clone()).build(Vec::new());
        writer.write(&batch)?;
        self.has_header = true;
        text.push_str(&String::from_utf8_lossy(&writer.into_inner()));
        Ok(())
    }

    fn finish(&mut self, text: &mut String) -> Result<()> {
        self.batch(&RecordBatch::new_empty(Arc::clone(&self.schema)), text)
    }
}

fn json_texts(field: &FieldRef, array: &ArrayRef) -> Result<StringArray> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoder = make_encoder(field, array, &options)?;
    let json = |row| {
        let mut json = Vec::new();
        array.is_valid(row).then(|| encoder.encode(row, &mut json))?;
        Some(String::from_utf8_lossy(&json).into_owned())
    };
    Ok((0..array.len()).map(json).collect())
}

fn not_a_formula(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
