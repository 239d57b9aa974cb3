//! A table's rows that are logged but not yet in files.

mod names;
mod run;
mod tiers;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::error::ArrowError;
use fulmar_catalog::{Definition, LoggedRows, Version};
use fulmar_exec::Encoding;
pub(crate) use names::Names;
use roaring::RoaringBitmap;
pub(crate) use run::{Run, with_columns};

/// Immutable runs, from old to new. A copy shares them.
#[derive(Clone, Debug, Default)]
pub struct Memtable {
    runs: Vec<Arc<Run>>,
}

impl Memtable {
    /// The size of its rows as Arrow arrays. Encoded, they take less.
    pub fn bytes(&self) -> usize {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// About when its oldest row was committed.
    pub fn since(&self) -> Option<SystemTime> {
        self.runs.first().map(|run| run.since)
    }

    pub(crate) fn runs(&self) -> &[Arc<Run>] {
        &self.runs
    }

    pub(crate) fn push(&mut self, definition: &Definition, run: Run) {
        self.runs.push(Arc::new(run));
        if let Some(due) = tiers::due_to_join(&self.runs) {
            match Run::merge(definition, &self.runs[due.clone()], None) {
                Ok(joined) => drop(self.runs.splice(due, [Arc::new(joined)])),
                // The rows are all still there, and only scan more slowly.
                Err(error) => tracing::debug!(%error, "memtable runs could not be joined"),
            }
        }
    }

    /// The runs that should next become one sealed run.
    pub(crate) fn due_to_seal(&self, encoding: Encoding) -> Option<&[Arc<Run>]> {
        let due = tiers::due_to_seal(&self.runs).or_else(|| {
            // An encoding that is asked for by name is used however few the rows.
            let is_forced = !matches!(encoding, Encoding::Adaptive | Encoding::Plain);
            let unsealed = self.runs.iter().position(|run| is_forced && !run.is_sealed)?;
            Some(unsealed..unsealed + 1)
        });
        Some(&self.runs[due?])
    }

    /// Puts `merged` in the place of `inputs`, unless any of them has gone meanwhile.
    pub(crate) fn replace(&mut self, inputs: &[Arc<Run>], merged: Run) {
        let are_inputs = |runs: &[Arc<Run>]| runs.iter().zip(inputs).all(|(a, b)| a.is_copy_of(b));
        let Some(start) = self.runs.windows(inputs.len()).position(are_inputs) else { return };
        let place = start..start + inputs.len();
        let changed =
            self.runs[place.clone()].iter().zip(inputs).filter(|(a, b)| !Arc::ptr_eq(a, b));
        let raced = changed.map(|(now, input)| input.names.at(&(input.live() - now.live())));
        let merged = merged.without(&LoggedRows::union(raced)).unwrap_or(merged);
        self.runs.splice(place, [Arc::new(merged)]);
    }

    /// Deletes those of the rows that are here and live, and returns their number.
    pub(crate) fn delete(&mut self, rows: &LoggedRows) -> u64 {
        let mut count = 0;
        self.runs.retain_mut(|run| {
            if let Some(rest) = run.without(rows) {
                count += run.segment.live_rows() - rest.segment.live_rows();
                *run = Arc::new(rest);
            }
            run.segment.live_rows() > 0
        });
        count as u64
    }

    /// For each run, the positions of its live rows that a `later` memtable does not have.
    pub(crate) fn missing_from(&self, later: &Self) -> Vec<RoaringBitmap> {
        let remaining = |run: &Run| match later.runs.iter().find(|other| other.is_copy_of(run)) {
            Some(copy) => copy.live(),
            None => {
                let heirs = later.runs.iter().filter(|other| other.overlaps(&run.versions));
                run.names.find(&LoggedRows::union(heirs.map(|heir| heir.names.at(&heir.live()))))
            }
        };
        self.runs.iter().map(|run| run.live() - remaining(run)).collect()
    }

    /// Keeps only the rows that the `wanted` versions brought.
    pub(crate) fn keep(
        &mut self,
        definition: &Definition,
        wanted: &RangeInclusive<Version>,
    ) -> Result<(), ArrowError> {
        let kept = self.runs.iter().filter_map(|run| run.within(definition, wanted).transpose());
        self.runs = kept.collect::<Result<_, _>>()?;
        Ok(())
    }
}
