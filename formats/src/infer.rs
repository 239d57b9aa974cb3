use arrow::datatypes::SchemaRef;

use crate::error::{Result, TextError};
use crate::{TextFile, TextOptions};

/// The schema that holds every value of `files` exactly. Reads each file through once, and blocks.
///
/// Columns are matched by name and all are nullable. A column whose values disagree, such as
/// numbers with one `n/a`, is an error that names the odd value.
pub fn infer_schema(_files: &[TextFile], _options: &TextOptions) -> Result<SchemaRef> {
    Err(TextError::Option("not implemented yet".into()))
}
