//! Which part of the next stage each row goes to.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::PhysicalExprRef;
use fulmar_planner_rules::joins::bucketed;

/// Not the seed of a worker's own partitions, or a part's rows would all fall in one of those.
const HASH_SEED: u64 = 0x5f75_6c6d_6172;

#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// Without any, the parts take whole batches in turn.
    pub keys: Vec<PhysicalExprRef>,
    /// If set, a row goes by the bucket of its one key, as a table's `partition_by` has it.
    pub buckets: Option<u32>,
    /// With none, the rows are only counted.
    pub parts: usize,
}

impl Route {
    pub(super) fn by_hash(keys: Vec<PhysicalExprRef>, parts: usize) -> Self {
        Self { keys, buckets: None, parts }
    }

    pub(super) fn evenly(parts: usize) -> Self {
        Self::by_hash(Vec::new(), parts)
    }

    /// Differs between nodes that would send a key to different parts, as two releases might.
    pub fn fingerprint() -> Result<u64> {
        let number: ArrayRef = Arc::new(Int64Array::from(vec![1]));
        let text: ArrayRef = Arc::new(StringArray::from(vec!["a key of more than sixteen bytes"]));
        Ok(hashes(&[number, text], 1)?[0])
    }

    /// The part of each row.
    pub(super) fn parts_of(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let rows = batch.num_rows();
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<ArrayRef>>>()?;
        let numbers: Vec<u64> = match self.buckets {
            Some(count) => {
                bucketed(&keys[0], count).iter().map(|bucket| bucket.unwrap_or(0) as u64).collect()
            }
            None => hashes(&keys, rows)?.into_iter().map(|hash| hash >> 32).collect(),
        };
        Ok(numbers.into_iter().map(|number| number as usize % self.parts).collect())
    }

    /// The parts that get any of the rows, with those rows. `turn` counts the batches.
    pub(super) fn split(
        &self,
        batch: RecordBatch,
        turn: usize,
    ) -> Result<Vec<(usize, RecordBatch)>> {
        if self.parts == 0 || batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        if self.parts == 1 || self.keys.is_empty() {
            return Ok(vec![(turn % self.parts, batch)]);
        }
        let mut rows = vec![Vec::<u32>::new(); self.parts];
        for (row, part) in self.parts_of(&batch)?.into_iter().enumerate() {
            rows[part].push(row as u32);
        }
        let mut pieces = Vec::new();
        for (part, rows) in rows.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            pieces.push((part, take_record_batch(&batch, &UInt32Array::from(rows))?));
        }
        Ok(pieces)
    }
}

fn hashes(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, &RandomState::with_seed(HASH_SEED), &mut hashes)?;
    Ok(hashes)
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = Vec::from_iter(self.keys.iter().map(ToString::to_string)).join(", ");
        write!(f, "parts={}, by=", self.parts)?;
        match self.buckets {
            Some(count) => write!(f, "bucket({count}, {keys})"),
            None if keys.is_empty() => f.write_str("turns"),
            None => write!(f, "hash({keys})"),
        }
    }
}
