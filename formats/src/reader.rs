use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::error::{Result, TextError};
use crate::{TextFile, TextOptions};

/// Reads `file` as rows of `schema`, on all cores. This call and the iterator block.
///
/// Header names and keys are matched to columns in any order. A nullable column that the file
/// lacks is NULL; a column that the schema lacks is an error.
pub fn read(_file: &TextFile, _schema: SchemaRef, _options: &TextOptions) -> Result<TextReader> {
    Err(TextError::Option("not implemented yet".into()))
}

/// The batches of one file, in order. It is `Send`, and ends after the first error.
pub struct TextReader {}

impl Iterator for TextReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        None
    }
}
