//! Brings the rows that a `DELETE` or `UPDATE` has found up to a later snapshot, without reading the
//! table again.
//!
//! A segment's rows never change, and a statement that looks at one row at a time would find the
//! same ones again. So only the segments that are new need a scan:
//!
//! ```text
//! then   file 1: found 3, 8      file 2: found 5      run A: found 0
//! now    file 1, 8 deleted       file 2               run B (A, and newer rows)
//!        keep 3                  keep 5               scan
//! ```

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use fulmar_catalog::Table;
use fulmar_exec::{Segment, TableSnapshots};
use fulmar_realtime::Snapshot;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::size::held_bytes;
use super::{Batches, Excerpt};

/// The batches that a statement's query gave on one snapshot, each with addresses as its last column.
#[derive(Debug)]
pub struct Findings {
    snapshot: Arc<Snapshot>,
    kept: Arc<Mutex<Kept>>,
}

#[derive(Debug)]
struct Kept {
    /// `None` once they are too many.
    batches: Option<Vec<RecordBatch>>,
    bytes: usize,
}

impl Findings {
    /// Keeps the batches of `matches` as they pass, unless they come to more than `bytes_max`.
    pub fn keep(snapshot: Arc<Snapshot>, matches: Batches, bytes_max: usize) -> (Self, Batches) {
        let kept = Arc::new(Mutex::new(Kept { batches: Some(Vec::new()), bytes: 0 }));
        let findings = Self { snapshot, kept: kept.clone() };
        let keep = move |batch: &RecordBatch| {
            let Kept { batches, bytes } = &mut *kept.lock();
            *bytes += held_bytes(batch);
            match batches {
                Some(batches) if *bytes <= bytes_max => batches.push(batch.clone()),
                _ => *batches = None,
            }
        };
        (findings, matches.inspect_ok(keep).boxed())
    }

    pub fn memory_bytes(&self) -> usize {
        let kept = self.kept.lock();
        if kept.batches.is_some() { kept.bytes } else { 0 }
    }

    /// What the query would give on a `later` snapshot, in which `table` has the same columns. `run`
    /// starts it on some segments.
    pub fn brought_up_to(
        self,
        later: &Snapshot,
        table: &Table,
        run: impl FnOnce(Arc<dyn TableSnapshots>) -> Result<Batches>,
    ) -> Result<Batches> {
        let segments: Vec<_> = later.segments(table.id).into_iter().flatten().collect();
        let Some(batches) = self.kept.lock().batches.take() else {
            return run(Excerpt::of(later.version, table, segments));
        };
        let heirs = self.snapshot.positions_in(later, table.id);
        let mut is_new = vec![true; segments.len()];
        heirs.iter().flatten().for_each(|&heir| is_new[heir] = false);
        let new: Vec<_> = (0..segments.len()).filter(|&at| is_new[at]).collect();
        let unread = new.iter().map(|&at| segments[at].clone()).collect();
        let found = run(Excerpt::of(later.version, table, unread))?;
        let found = found.map(move |batch| moved(&batch?, |segment, _| Some(new[segment])));
        let kept = stream::iter(batches).map(move |batch| {
            let is_live = |heir: &usize, row| !is_deleted(&segments[*heir], row);
            moved(&batch, |segment, row| heirs[segment].filter(|heir| is_live(heir, row)))
        });
        Ok(kept.chain(found).boxed())
    }
}

fn is_deleted(segment: &Segment, row: u32) -> bool {
    let deleted = match segment {
        Segment::File(file) => file.deleted.as_ref(),
        Segment::Memory(segment) => segment.deleted(),
    };
    deleted.is_some_and(|deleted| deleted.contains(row))
}

/// The rows for which `heir` gives a segment, with their addresses in that one.
fn moved(batch: &RecordBatch, heir: impl Fn(usize, u32) -> Option<usize>) -> Result<RecordBatch> {
    let last = batch.num_columns() - 1;
    let addresses = batch.column(last).as_primitive::<UInt64Type>().values().iter();
    let addresses = addresses.map(|&address| {
        let (segment, row) = ((address >> 32) as usize, address as u32);
        heir(segment, row).map(|heir| (heir as u64) << 32 | u64::from(row))
    });
    let addresses: Vec<_> = addresses.collect();
    let is_kept = BooleanArray::from_iter(addresses.iter().map(|address| Some(address.is_some())));
    let (schema, mut columns, _) = filter_record_batch(batch, &is_kept)?.into_parts();
    columns[last] = Arc::new(UInt64Array::from_iter_values(addresses.into_iter().flatten()));
    Ok(RecordBatch::try_new(schema, columns)?)
}
