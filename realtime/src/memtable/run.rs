//! Some rows of a memtable, and the records that brought them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch, max, min};
use arrow::datatypes::{Field, Schema, UInt64Type};
use arrow::error::ArrowError;
use fulmar_catalog::{Definition, LoggedRow, LoggedRows, Version};
use fulmar_columns::{Column, Encoding};
use fulmar_exec::MemorySegment;
use fulmar_exec::files::sort_batch;
use fulmar_functions::batch_bytes;
use roaring::RoaringBitmap;

use super::Names;
use super::combined::Combined;
use crate::rows;

/// A run remembers each row's name. So runs can be merged at any time, and still be divided where a
/// flush or an older snapshot ends, and a delete still finds its rows.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// At least one of its rows is live.
    pub segment: Arc<MemorySegment>,
    /// Only in a sealed run of an aggregating table.
    pub combined: Option<Combined>,
    pub versions: RangeInclusive<Version>,
    /// Shared by the copies of a run that differ only in what is deleted.
    pub names: Arc<Names>,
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
        first: LoggedRow,
        since: SystemTime,
    ) -> Result<Self, ArrowError> {
        let end = first.ordinal as usize + batch.num_rows();
        let end = u32::try_from(end).map_err(|_| ArrowError::OffsetOverflowError(end))?;
        Ok(Self {
            segment: Arc::new(MemorySegment::new(definition, batch, Encoding::Plain)),
            combined: None,
            versions: first.version..=first.version,
            names: Arc::new(Names::Consecutive { first, rows: end - first.ordinal }),
            bytes: batch_bytes(batch),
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
        let [versions, ordinals] = [(); 2].map(|()| batch.remove_column(definition.columns.len()));
        let numbers = versions.as_primitive::<UInt64Type>();
        let (first, last) = min(numbers).zip(max(numbers)).unwrap_or_default();
        let encoding = sealing.unwrap_or(Encoding::Plain);
        let [versions, ordinals] = [versions, ordinals].map(|it| Column::encode(&it, encoding));
        let combined = match sealing.is_some() && definition.is_aggregating() {
            true => Combined::of(definition, &batch, encoding)?,
            false => None,
        };
        let segment = MemorySegment::new(definition, &batch, encoding);
        Ok(Self {
            segment: Arc::new(if sealing.is_some() {
                segment.in_order_of(definition)
            } else {
                segment
            }),
            combined,
            versions: Version(first)..=Version(last),
            names: Arc::new(Names::Listed { versions, ordinals }),
            bytes: batch_bytes(&batch),
            since,
            is_sealed: sealing.is_some(),
        })
    }

    /// The live rows, with their versions and ordinals as two more columns.
    pub fn to_batch(&self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let [versions, ordinals] = self.names.arrays();
        self.live_rows(definition, [("version", versions), ("ordinal", ordinals)])
    }

    /// The live rows, each with its address in a source at this position as one more column.
    pub fn addressed(
        &self,
        definition: &Definition,
        position: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let first = (position as u64) << 32;
        let addresses = UInt64Array::from_iter_values(first..first + self.rows() as u64);
        self.live_rows(definition, [("address", Arc::new(addresses) as ArrayRef)])
    }

    /// The live rows, with `more` columns, which have a value for deleted rows too.
    pub fn live_rows<const N: usize>(
        &self,
        definition: &Definition,
        more: [(&str, ArrayRef); N],
    ) -> Result<RecordBatch, ArrowError> {
        let batch = with_columns(self.segment.decode(definition)?, more)?;
        let Some(deleted) = self.segment.deleted() else { return Ok(batch) };
        let mut is_live = vec![true; self.rows()];
        deleted.iter().for_each(|row| is_live[row as usize] = false);
        filter_record_batch(&batch, &BooleanArray::from(is_live))
    }

    /// One run with the live rows of `runs`, which are adjacent and at least one.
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
        if !self.overlaps(wanted) {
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

    /// The run without these rows, unless it has none of them.
    pub fn without(&self, rows: &LoggedRows) -> Option<Self> {
        rows.versions().filter(|&(first, last)| self.overlaps(&(first..=last)))?;
        let positions = Some(self.names.find(rows)).filter(|found| !found.is_empty())?;
        let combined = self.combined.as_ref().and_then(|combined| combined.without(&positions));
        Some(Self { segment: Arc::new(self.segment.without(&positions)), combined, ..self.clone() })
    }

    pub fn overlaps(&self, versions: &RangeInclusive<Version>) -> bool {
        self.versions.start() <= versions.end() && self.versions.end() >= versions.start()
    }

    /// Whether the two differ only in what is deleted.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.names, &other.names)
    }

    /// The positions of the live rows.
    pub fn live(&self) -> RoaringBitmap {
        let mut live = RoaringBitmap::new();
        live.insert_range(0..self.rows() as u32);
        self.segment.deleted().inspect(|deleted| live -= deleted.as_ref());
        live
    }

    /// Deleted ones too.
    pub fn rows(&self) -> usize {
        self.segment.rows()
    }
}

pub(crate) fn with_columns<const N: usize>(
    batch: RecordBatch,
    more: [(&str, ArrayRef); N],
) -> Result<RecordBatch, ArrowError> {
    let (schema, mut columns, _) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    for (name, column) in more {
        fields.push(Arc::new(Field::new(name, column.data_type().clone(), false)));
        columns.push(column);
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}
