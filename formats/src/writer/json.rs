//! Rows as JSON objects or arrays.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, MapArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Float64Type, Schema};
use arrow::json::WriterBuilder;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, make_encoder,
};
use arrow::util::display::array_value_to_string;
use serde_json::Value;

use super::{Result, instants, text};

pub(super) fn lines(batch: &RecordBatch) -> Result<String> {
    let keys = distinct_keys(batch.schema_ref().fields());
    let batch = RecordBatch::try_from_iter(keys.zip(batch.columns().to_vec()))?;
    let builder = WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.with_encoder_factory(Arc::new(Gaps)).build::<_, LineDelimited>(vec![]);
    writer.write(&batch)?;
    text(writer.into_inner())
}

/// All that comes before the first row of a [`TextStyle::JsonTable`](super::TextStyle).
pub(super) fn table_start(schema: &Schema, has_types: bool) -> Vec<u8> {
    let names = schema.fields().iter().map(|field| field.name().as_str());
    let mut start = format!(r#"{{"columns":{}"#, Value::from_iter(names));
    if has_types {
        let types = schema.fields().iter().map(|field| field.data_type().to_string());
        start += &format!(r#","types":{}"#, Value::from_iter(types));
    }
    (start + r#","rows":["#).into()
}

/// Appends an array for each row, with commas between them.
pub(super) fn with_arrays(mut json: Vec<u8>, batch: &RecordBatch) -> Result<String> {
    let options = encoder_options();
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let encoders = columns.map(|(field, column)| make_encoder(field, column, &options));
    let mut encoders = encoders.collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        json.extend(if row == 0 { &b"["[..] } else { b",[" });
        for (position, encoder) in encoders.iter_mut().enumerate() {
            json.extend((position > 0).then_some(b','));
            if encoder.is_null(row) { json.extend(b"null") } else { encoder.encode(row, &mut json) }
        }
        json.push(b']');
    }
    text(json)
}

pub(super) fn encoder_options() -> EncoderOptions {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Gaps))
}

/// A join may give two columns one name, and a reader would keep only the last.
fn distinct_keys(fields: &Fields) -> impl Iterator<Item = String> {
    let names: HashSet<_> = fields.iter().map(|field| field.name()).collect();
    let mut taken = HashSet::new();
    fields.iter().map(move |field| {
        let numbered = (2..).map(|number| format!("{}_{number}", field.name()));
        let unused = numbered.filter(|key| !names.contains(key));
        let mut keys = std::iter::once(field.name().clone()).chain(unused);
        keys.find(|key| taken.insert(key.clone())).unwrap_or_default()
    })
}

/// Writes what JSON has no form for as strings. Arrow would write NaN and the infinities as
/// `null`, round a zone's offset, and refuse a map whose keys are not text.
#[derive(Debug)]
struct Gaps;

impl EncoderFactory for Gaps {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let values: Vec<Vec<u8>> = match array.data_type() {
            float if float.is_floating() => {
                let wide = cast(array, &DataType::Float64)?;
                let wide: &Float64Array = wide.as_primitive::<Float64Type>();
                if wide.values().iter().all(|value| value.is_finite()) {
                    return Ok(None);
                }
                let json = |(row, value): (usize, &f64)| {
                    let digits = array_value_to_string(array, row)?;
                    Ok(if value.is_finite() { digits } else { format!("\"{digits}\"") }.into())
                };
                wide.values().iter().enumerate().map(json).collect::<Result<_>>()?
            }
            DataType::Map(..) if !is_plain_text(array.as_map().key_type()) => {
                let map = with_text_keys(array.as_map())?;
                let mut encoder = make_encoder(field, &map, options)?;
                let json = |row| {
                    let mut json = Vec::new();
                    encoder.encode(row, &mut json);
                    json
                };
                (0..map.len()).map(json).collect()
            }
            _ => {
                instants::check_range(array)?;
                let Some(texts) = instants::exact_texts(array)? else { return Ok(None) };
                let json = |text: Option<&str>| format!("\"{}\"", text.unwrap_or_default()).into();
                texts.iter().map(json).collect()
            }
        };
        Ok(Some(NullableEncoder::new(Box::new(Encoded(values)), array.nulls().cloned())))
    }
}

fn is_plain_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8)
}

fn with_text_keys(map: &MapArray) -> Result<MapArray> {
    let (entries, offsets, pairs, nulls, _) = map.clone().into_parts();
    let key = pairs.fields()[0].as_ref().clone().with_data_type(DataType::Utf8);
    let fields = Fields::from(vec![Arc::new(key), Arc::clone(&pairs.fields()[1])]);
    let columns = vec![cast(map.keys(), &DataType::Utf8)?, Arc::clone(map.values())];
    let pairs = StructArray::try_new(fields, columns, None)?;
    let entries = entries.as_ref().clone().with_data_type(pairs.data_type().clone());
    MapArray::try_new(Arc::new(entries), offsets, pairs, nulls, false)
}

/// Each row's JSON text.
struct Encoded(Vec<Vec<u8>>);

impl Encoder for Encoded {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        json.extend(&self.0[row]);
    }
}
