//! Rows as JSON objects, one on each line, with or without an array around them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::json::WriterBuilder;
use arrow::json::writer::LineDelimited;

use super::Printer;
use crate::cli::Result;

pub(super) struct Json {
    keys: Vec<String>,
    is_array: bool,
    has_rows: bool,
}

impl Json {
    pub fn new(schema: &SchemaRef, is_array: bool) -> Self {
        // A join may give two columns one name, and a reader would keep only the last.
        let names: HashSet<_> = schema.fields().iter().map(|field| field.name()).collect();
        let mut taken = HashSet::new();
        let keys = schema.fields().iter().map(|field| {
            let numbered = (2..).map(|number| format!("{}_{number}", field.name()));
            let mut keys = std::iter::once(field.name().clone())
                .chain(numbered.filter(|key| !names.contains(key)));
            keys.find(|key| taken.insert(key.clone())).unwrap_or_default()
        });
        Self { keys: keys.collect(), is_array, has_rows: false }
    }
}

impl Printer for Json {
    fn batch(&mut self, batch: &RecordBatch, text: &mut String) -> Result<()> {
        let batch = RecordBatch::try_from_iter(self.keys.iter().zip(batch.columns().to_vec()))?;
        let builder = WriterBuilder::new().with_explicit_nulls(true);
        let mut writer = builder.build::<_, LineDelimited>(Vec::new());
        writer.write(&batch)?;
        for object in String::from_utf8_lossy(&writer.into_inner()).lines() {
            match (self.is_array, self.has_rows) {
                (false, _) => text.extend([object, "\n"]),
                (true, false) => text.extend(["[\n", object]),
                (true, true) => text.extend([",\n", object]),
            }
            self.has_rows = true;
        }
        Ok(())
    }

    fn finish(&mut self, text: &mut String) -> Result<()> {
        if self.is_array {
            text.push_str(if self.has_rows { "\n]\n" } else { "[]\n" });
        }
        Ok(())
    }
}
