//! Some rows of a memtable, and the versions that brought them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, max, min};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use arrow::error::ArrowError;
use fulmar_catalog::{Definition, Version};
use fulmar_columns::{Column, Encoding};
use fulmar_exec::MemorySegment;
use fulmar_exec::files::sort_batch;

use crate::rows;

/// A run remembers each row's version. So runs can be merged at any time, and still be divided
/// where a flush or an older snapshot ends.
#[derive(Debug)]
pub(crate) struct Run {
    pub segment: Arc<MemorySegment>,
    pub versions: RangeInclusive<Version>,
    /// `None` if one version brought every row.
    row_versions: Option<Column>,
    /// The size of the rows as Arrow arrays, which is what a flush will need.
    pub bytes: usize,
    /// No row was committed before this.
    pub since: SystemTime,
    /// Whether the rows are sorted and encoded.
    pub is_sealed: bool,
}

impl Run {
    /// The rows of one commit.
    pub fn new(
        definition: &Definition,
        batch: &RecordBatch,
        version: Version,
        since: SystemTime,
    ) -> Result<Self, ArrowError> {
        Ok(Self {
            segment: Arc::new(MemorySegment::new(definition, batch, Encoding::Plain)),
            versions: version..=version,
            row_versions: None,
            bytes: rows::size(batch)?,
            since,
            is_sealed: false,
        })
    }

    /// The reverse of [`Self::to_batch`]. With an encoding, the run is sealed.
    pub fn from_batch(
        definition: &Definition,
        batch: &RecordBatch,
        since: SystemTime,
        sealing: Option<Encoding>,
    ) -> Result<Self, ArrowError> {
        let mut batch = match sealing {
            Some(_) => rows::compact(&sort_batch(definition, batch)?)?,
            None => rows::compact(batch)?,
        };
        let row_versions = batch.remove_column(definition.columns.len());
        let numbers = row_versions.as_primitive::<UInt64Type>();
        let (first, last) = min(numbers).zip(max(numbers)).unwrap_or_default();
        let encoding = sealing.unwrap_or(Encoding::Plain);
        Ok(Self {
            segment: Arc::new(MemorySegment::new(definition, &batch, encoding)),
            versions: Version(first)..=Version(last),
            row_versions: (first < last).then(|| Column::encode(&row_versions, encoding)),
            bytes: rows::size(&batch)?,
            since,
            is_sealed: sealing.is_some(),
        })
    }

    /// The rows, with their versions as one more column.
    pub fn to_batch(&self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let (schema, mut columns, rows) = self.segment.decode(definition)?.into_parts();
        columns.push(self.row_versions.as_ref().map_or_else(
            || Arc::new(UInt64Array::from_value(self.versions.end().0, rows)) as ArrayRef,
            Column::decode,
        ));
        let mut fields = schema.fields().to_vec();
        fields.push(Arc::new(Field::new("version", DataType::UInt64, false)));
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
    }

    /// One run with the rows of `runs`, which are adjacent and at least one.
    pub fn merge(
        definition: &Definition,
        runs: &[Arc<Self>],
        sealing: Option<Encoding>,
    ) -> Result<Self, ArrowError> {
        let batches = runs.iter().map(|run| run.to_batch(definition));
        let batches = batches.collect::<Result<Vec<_>, _>>()?;
        let batch = concat_batches(batches[0].schema_ref(), &batches)?;
        Self::from_batch(definition, &batch, runs[0].since, sealing)
    }

    /// The rows that the `wanted` versions brought, if there are any.
    pub fn within(
        self: &Arc<Self>,
        definition: &Definition,
        wanted: &RangeInclusive<Version>,
    ) -> Result<Option<Arc<Self>>, ArrowError> {
        let (first, last) = (self.versions.start(), self.versions.end());
        if wanted.contains(first) && wanted.contains(last) {
            return Ok(Some(self.clone()));
        }
        if last < wanted.start() || first > wanted.end() {
            return Ok(None);
        }
        let batch = self.to_batch(definition)?;
        let versions = batch.column(definition.columns.len()).as_primitive::<UInt64Type>();
        let keep = BooleanArray::from_unary(versions, |version| wanted.contains(&Version(version)));
        let kept = filter_record_batch(&batch, &keep)?;
        let run =
            (kept.num_rows() > 0).then(|| Self::from_batch(definition, &kept, self.since, None));
        Ok(run.transpose()?.map(Arc::new))
    }

    pub fn rows(&self) -> usize {
        self.segment.rows()
    }
}
