//! A table's columns and layout, as stored.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::FormatError;
use super::alteration::StoredAlteration;
use crate::{
    Age, ColumnDefinition, ColumnId, Definition, Layout, Merge, Partitioner, SortKey, TableOptions,
    Transform,
};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredDefinition {
    /// An Arrow IPC stream without batches.
    schema: Bytes,
    /// One for each field of the schema.
    columns: Vec<StoredColumn>,
    layout: StoredLayout,
    next_column_id: u32,
    #[serde(default)]
    options: StoredOptions,
    #[serde(default)]
    revision: u32,
    #[serde(default)]
    key: Vec<ColumnId>,
    #[serde(default)]
    alterations: Vec<StoredAlteration>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredOptions {
    time_column: Option<u32>,
    ttl: Option<(Duration, String)>,
    compact_with: Option<String>,
    compact_after: Option<(Duration, String)>,
    new_columns: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    id: u32,
    default: Option<String>,
    /// An Arrow IPC stream of one value.
    #[serde(default)]
    initial: Option<Bytes>,
    #[serde(default)]
    merge: Merge,
}

fn encode_value(value: &ArrayRef) -> Result<Bytes, ArrowError> {
    let batch = RecordBatch::try_from_iter([("value", value.clone())])?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

fn decode_value(bytes: Bytes) -> Result<ArrayRef, FormatError> {
    let batch = StreamReader::try_new(&bytes[..], None).and_then(|mut it| it.next().transpose());
    let value = batch.map_err(FormatError::damaged)?.and_then(|it| it.columns().first().cloned());
    value.ok_or_else(|| FormatError::damaged("a column's first default is missing"))
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredLayout {
    /// Column ids, and whether each descends.
    sort_by: Vec<(u32, bool)>,
    partition_by: Vec<(u32, StoredTransform)>,
}

#[derive(Serialize, Deserialize)]
enum StoredTransform {
    Identity,
    Hour,
    Day,
    Month,
    Bucket(u32),
}

impl StoredDefinition {
    pub fn new(definition: &Definition) -> Result<Self, FormatError> {
        let schema = StreamWriter::try_new(Vec::new(), &definition.schema())
            .and_then(StreamWriter::into_inner)
            .map_err(FormatError::unstorable)?;
        let columns = definition.columns.iter().map(|column| {
            let initial = column.initial.as_ref().map(encode_value).transpose()?;
            Ok(StoredColumn {
                id: column.id.0,
                default: column.default.clone(),
                initial,
                merge: column.merge,
            })
        });
        Ok(Self {
            schema: schema.into(),
            columns: columns.collect::<Result<_, ArrowError>>().map_err(FormatError::unstorable)?,
            layout: (&definition.layout).into(),
            next_column_id: definition.next_column_id.0,
            options: definition.options.clone().into(),
            revision: definition.revision,
            alterations: definition
                .alterations
                .iter()
                .map(StoredAlteration::new)
                .collect::<Result<_, _>>()?,
            key: definition.key.clone(),
        })
    }

    pub fn load(self) -> Result<Arc<Definition>, FormatError> {
        let reader = StreamReader::try_new(&self.schema[..], None).map_err(FormatError::damaged)?;
        let schema = reader.schema();
        let columns = self.columns.into_iter().zip(schema.fields()).map(|(column, field)| {
            let StoredColumn { id, default, merge, initial } = column;
            let initial = initial.map(decode_value).transpose()?;
            Ok(ColumnDefinition { id: ColumnId(id), field: field.clone(), default, merge, initial })
        });
        Ok(Arc::new(Definition {
            columns: columns.collect::<Result<_, FormatError>>()?,
            key: self.key,
            layout: self.layout.into(),
            next_column_id: ColumnId(self.next_column_id),
            options: self.options.into(),
            revision: self.revision,
            alterations: self
                .alterations
                .into_iter()
                .map(StoredAlteration::load)
                .collect::<Result<_, _>>()?,
        }))
    }
}

impl From<TableOptions> for StoredOptions {
    fn from(options: TableOptions) -> Self {
        let age = |Age { duration, text }| (duration, text);
        Self {
            time_column: options.time_column.map(|id| id.0),
            ttl: options.ttl.map(age),
            compact_with: options.compact_with,
            compact_after: options.compact_after.map(age),
            new_columns: options.new_columns,
        }
    }
}

impl From<StoredOptions> for TableOptions {
    fn from(stored: StoredOptions) -> Self {
        let age = |(duration, text)| Age { duration, text };
        Self {
            time_column: stored.time_column.map(ColumnId),
            ttl: stored.ttl.map(age),
            compact_with: stored.compact_with,
            compact_after: stored.compact_after.map(age),
            new_columns: stored.new_columns,
        }
    }
}

impl From<&Layout> for StoredLayout {
    fn from(layout: &Layout) -> Self {
        let partition_by = layout.partition_by.iter().map(|part| {
            let transform = match part.transform {
                Transform::Identity => StoredTransform::Identity,
                Transform::Hour => StoredTransform::Hour,
                Transform::Day => StoredTransform::Day,
                Transform::Month => StoredTransform::Month,
                Transform::Bucket(count) => StoredTransform::Bucket(count),
            };
            (part.column.0, transform)
        });
        Self {
            sort_by: layout.sort_by.iter().map(|key| (key.column.0, key.descending)).collect(),
            partition_by: partition_by.collect(),
        }
    }
}

impl From<StoredLayout> for Layout {
    fn from(stored: StoredLayout) -> Self {
        let sort_by = stored.sort_by.into_iter();
        let sort_by = sort_by.map(|(id, descending)| SortKey { column: ColumnId(id), descending });
        let partition_by = stored.partition_by.into_iter().map(|(id, transform)| {
            let transform = match transform {
                StoredTransform::Identity => Transform::Identity,
                StoredTransform::Hour => Transform::Hour,
                StoredTransform::Day => Transform::Day,
                StoredTransform::Month => Transform::Month,
                StoredTransform::Bucket(count) => Transform::Bucket(count),
            };
            Partitioner { column: ColumnId(id), transform }
        });
        Self { sort_by: sort_by.collect(), partition_by: partition_by.collect() }
    }
}
