//! Each test gives a file's text and what it must load as, or what the refusal must say.

mod csv;
mod inference;
mod json;
mod large;
mod typed;
mod writing;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use fulmar_formats::{TextError, TextFile, TextOptions, infer_schema, read};

/// A file to load, into a given schema or the inferred one.
#[derive(Clone)]
struct Load {
    file: TextFile,
    options: TextOptions,
    schema: Option<SchemaRef>,
}

fn file(name: &str, bytes: impl AsRef<[u8]>) -> Load {
    let file = TextFile::from_bytes(name, bytes.as_ref());
    Load { file, options: TextOptions::default(), schema: None }
}

fn csv(bytes: impl AsRef<[u8]>) -> Load {
    file("in.csv", bytes)
}

fn json(bytes: impl AsRef<[u8]>) -> Load {
    file("in.jsonl", bytes)
}

impl Load {
    fn with(mut self, name: &str, value: &str) -> Self {
        self.options.set(name, value).unwrap();
        self
    }

    fn into_fields(self, fields: Vec<Field>) -> Self {
        Self { schema: Some(Arc::new(Schema::new(fields))), ..self }
    }

    fn into_types(self, columns: &[(&str, &str)]) -> Self {
        let field = |&(name, type_): &(&str, &str)| Field::new(name, type_.parse().unwrap(), true);
        self.into_fields(columns.iter().map(field).collect())
    }

    fn batches(&self) -> Result<(SchemaRef, Vec<RecordBatch>), TextError> {
        let schema = match &self.schema {
            Some(schema) => Arc::clone(schema),
            None => infer_schema(std::slice::from_ref(&self.file), &self.options)?,
        };
        let batches = read(&self.file, Arc::clone(&schema), &self.options)?;
        Ok((schema, batches.collect::<Result<_, _>>()?))
    }

    #[track_caller]
    fn batch(&self) -> RecordBatch {
        match self.batches() {
            Ok((schema, batches)) => concat_batches(&schema, &batches).unwrap(),
            Err(error) => panic!("refused: {error}"),
        }
    }

    /// Rows are written like `1|a`, with `∅` for NULL.
    #[track_caller]
    fn gives(&self, expected: &[&str]) -> &Self {
        let (batch, options) = (self.batch(), FormatOptions::new().with_null("∅"));
        let value = |column, row| {
            ArrayFormatter::try_new(batch.column(column), &options).unwrap().value(row).to_string()
        };
        let row =
            |row| (0..batch.num_columns()).map(|column| value(column, row)).collect::<Vec<_>>();
        let rows: Vec<_> = (0..batch.num_rows()).map(|index| row(index).join("|")).collect();
        assert_eq!(rows, expected);
        self
    }

    /// Columns are written like `id: Int64, name: Utf8`.
    #[track_caller]
    fn has_columns(&self, expected: &str) -> &Self {
        let schema = self.batch().schema();
        let fields = schema.fields().iter();
        let columns: Vec<_> =
            fields.map(|field| format!("{}: {}", field.name(), field.data_type())).collect();
        assert_eq!(columns.join(", "), expected);
        self
    }

    #[track_caller]
    fn is_refused(&self, mentions: &[&str]) {
        let message = match self.batches() {
            Ok((schema, _)) => panic!("loaded as {schema}"),
            Err(error) => error.to_string(),
        };
        for mention in mentions {
            assert!(message.contains(mention), "{mention:?} is not in: {message}");
        }
    }
}
