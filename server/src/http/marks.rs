//! Resume tokens as a last column, which every format can carry and stay valid.
//!
//! ```text
//! id,_resume
//! 1,
//! 2,AZUMz…      the result can be continued after this row
//! 3,end         and it is whole
//! ```

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fulmar_database::{Error, Result, Rows, resume_token};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

const COLUMN: &str = "_resume";
pub(super) const END: &str = "end";

pub(super) fn marked(rows: Rows) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
    let own = rows.schema();
    if own.column_with_name(COLUMN).is_some() {
        return Err(Error::invalid(format!("resume tokens go in `{COLUMN}`; rename that column")));
    }
    let mark = Arc::new(Field::new(COLUMN, DataType::Utf8, true));
    let schema = Arc::new(Schema::new(Vec::from_iter(own.fields().iter().cloned().chain([mark]))));
    let start = (Box::pin(rows.peekable()), schema.clone());
    let batches = stream::try_unfold(start, async |(mut rows, schema)| {
        let Some(batch) = rows.try_next().await? else { return Ok(None) };
        let is_last = rows.as_mut().peek().await.is_none();
        let mark = if is_last { Some(END) } else { resume_token(&batch) };
        let marks = StringArray::from_iter(repeat_n(None, batch.num_rows() - 1).chain([mark]));
        let columns = batch.columns().iter().cloned().chain([Arc::new(marks) as ArrayRef]);
        Ok(Some((RecordBatch::try_new(schema.clone(), columns.collect())?, (rows, schema))))
    });
    Ok((schema, batches.boxed()))
}
