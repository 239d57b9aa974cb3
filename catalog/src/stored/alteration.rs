//! A change to a column, as stored.

use arrow::datatypes::{Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::FormatError;
use crate::{Alteration, AlterationKind, ColumnId};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredAlteration {
    revision: u32,
    column: u32,
    kind: StoredKind,
}

#[derive(Serialize, Deserialize)]
enum StoredKind {
    /// An Arrow IPC stream without batches, whose two fields have the old type and the new.
    Widened(Bytes),
    Copied,
    Required,
}

impl StoredAlteration {
    pub fn new(Alteration { revision, column, kind }: &Alteration) -> Result<Self, FormatError> {
        let kind = match kind {
            AlterationKind::Widened { from, to } => {
                let fields = [from, to].map(|of| Field::new("", of.clone(), true));
                let types = StreamWriter::try_new(Vec::new(), &Schema::new(fields.to_vec()))
                    .and_then(StreamWriter::into_inner);
                StoredKind::Widened(types.map_err(FormatError::unstorable)?.into())
            }
            AlterationKind::Copied => StoredKind::Copied,
            AlterationKind::Required => StoredKind::Required,
        };
        Ok(Self { revision: *revision, column: column.0, kind })
    }

    pub fn load(self) -> Result<Alteration, FormatError> {
        let kind = match self.kind {
            StoredKind::Widened(types) => {
                let reader =
                    StreamReader::try_new(&types[..], None).map_err(FormatError::damaged)?;
                let schema = reader.schema();
                let [from, to] = &schema.fields()[..] else {
                    return Err(FormatError::damaged("a column's earlier type is missing"));
                };
                AlterationKind::Widened {
                    from: from.data_type().clone(),
                    to: to.data_type().clone(),
                }
            }
            StoredKind::Copied => AlterationKind::Copied,
            StoredKind::Required => AlterationKind::Required,
        };
        Ok(Alteration { revision: self.revision, column: ColumnId(self.column), kind })
    }
}
