//! A sealed run of an aggregating table, with each key's deltas combined.
//!
//! The run itself keeps every delta, since deletes, flushes and older versions name them. Merged
//! reads use this copy, in which a key that is written all the time is still one row.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use fulmar_catalog::Definition;
use fulmar_columns::Encoding;
use fulmar_exec::MemorySegment;
use fulmar_exec::merge::combine;
use roaring::RoaringBitmap;

use crate::rows;

#[derive(Clone, Debug)]
pub(crate) struct Combined {
    pub segment: Arc<MemorySegment>,
    /// Where each of its rows begins in the run, and then where the last one ends.
    bounds: Arc<[u32]>,
}

impl Combined {
    /// For a run's rows, sorted by key. `None` if no two of them combine.
    pub fn of(
        definition: &Definition,
        sorted: &RecordBatch,
        encoding: Encoding,
    ) -> Result<Option<Self>, ArrowError> {
        let combined = combine(definition, sorted)?;
        if combined.batch.num_rows() == sorted.num_rows() {
            return Ok(None);
        }
        let batch = rows::compact(&combined.batch)?;
        let bounds = combined.starts.iter().copied().chain([sorted.num_rows() as u32]).collect();
        let segment =
            Arc::new(MemorySegment::new(definition, &batch, encoding).in_order_of(definition));
        Ok(Some(Self { segment, bounds }))
    }

    /// Without these rows of the run. `None` if they are only some of those that one row combines.
    pub fn without(&self, positions: &RoaringBitmap) -> Option<Self> {
        let rows =
            positions.iter().filter_map(|position| self.bounds.binary_search(&position).ok());
        let (mut gone, mut deltas) = (RoaringBitmap::new(), 0);
        for row in rows {
            let own = self.bounds[row]..self.bounds[row + 1];
            deltas += own.len() as u64;
            positions.contains_range(own).then(|| gone.insert(row as u32))?;
        }
        (deltas == positions.len())
            .then(|| Self { segment: Arc::new(self.segment.without(&gone)), ..self.clone() })
    }
}
