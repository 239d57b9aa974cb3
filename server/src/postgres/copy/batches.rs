//! Gathers the fields of a `COPY` into batches.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::Schema;
use fulmar_database::ScalarValue;
use pgwire::api::Type;

use super::malformed;
use crate::postgres::fault::Result;
use crate::postgres::values::{Decoder, Format};
use crate::postgres::wire::utf8;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

enum Values {
    /// Postgres spells these as SQL does, so the insert converts them, a column at a time.
    Text(StringBuilder),
    Decoded(Decoder, Vec<ScalarValue>),
}

pub struct Batches {
    columns: Vec<(String, Values)>,
    format: Format,
    zone: Tz,
    /// The fields of the row that is being read.
    fields: usize,
    /// The size of the batch that is being filled.
    rows: usize,
    bytes: usize,
    pub rows_read: u64,
}

impl Batches {
    pub fn new(schema: &Schema, format: Format, zone: Tz) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let decoder = Decoder::of(field.data_type());
            let values = match (&decoder.sent, format) {
                (&Type::TEXT, _) | (&Type::NUMERIC | &Type::BOOL, Format::Text) => {
                    Values::Text(StringBuilder::new())
                }
                _ => Values::Decoded(decoder, Vec::new()),
            };
            (field.name().clone(), values)
        });
        Self {
            columns: columns.collect(),
            format,
            zone,
            fields: 0,
            rows: 0,
            bytes: 0,
            rows_read: 0,
        }
    }

    pub fn push(&mut self, field: Option<&[u8]>) -> Result<()> {
        let count = self.columns.len();
        let Some((name, values)) = self.columns.get_mut(self.fields) else {
            return Err(malformed(format!("it has more fields than the {count} columns")));
        };
        self.fields += 1;
        self.bytes += field.map_or(0, <[u8]>::len) + size_of::<ScalarValue>();
        let pushed = match values {
            Values::Text(texts) => field.map(utf8).transpose().map(|t| texts.append_option(t)),
            Values::Decoded(decoder, values) => decoder
                .read(field, self.format, self.zone)
                .and_then(|value| decoder.exact(value))
                .map(|value| values.push(value)),
        };
        pushed.map_err(|fault| fault.within(format_args!("column `{name}`")))
    }

    pub fn end_row(&mut self) -> Result<()> {
        if let Some((name, _)) = self.columns.get(std::mem::take(&mut self.fields)) {
            return Err(malformed(format!("it has no field for the column `{name}`")));
        }
        self.rows += 1;
        self.rows_read += 1;
        Ok(())
    }

    /// A batch, if it is full or is the last.
    pub fn take(&mut self, is_last: bool) -> Result<Option<RecordBatch>> {
        if self.rows == 0 || !(is_last || self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES) {
            return Ok(None);
        }
        (self.rows, self.bytes) = (0, 0);
        let columns = self.columns.iter_mut().map(|(name, values)| {
            let array: ArrayRef = match values {
                Values::Text(texts) => Arc::new(texts.finish()),
                Values::Decoded(_, values) => ScalarValue::iter_to_array(values.drain(..))?,
            };
            Ok((name.clone(), array, true))
        });
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?))
    }
}
