//! A table's rows that are logged but not yet in files.

mod run;
mod tiers;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::error::ArrowError;
use fulmar_catalog::{Definition, Version};
use fulmar_exec::{Encoding, MemorySegment};
pub(crate) use run::Run;

/// Immutable runs, from old to new. A copy shares them.
#[derive(Clone, Debug, Default)]
pub struct Memtable {
    runs: Vec<Arc<Run>>,
}

impl Memtable {
    pub fn segments(&self) -> impl Iterator<Item = &Arc<MemorySegment>> {
        self.runs.iter().map(|run| &run.segment)
    }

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

    /// Puts `merged` in the place of `inputs`, unless a flush has taken any of them meanwhile.
    pub(crate) fn replace(&mut self, inputs: &[Arc<Run>], merged: Run) {
        let are_inputs =
            |runs: &[Arc<Run>]| runs.iter().zip(inputs).all(|(a, b)| Arc::ptr_eq(a, b));
        if let Some(start) = self.runs.windows(inputs.len()).position(are_inputs) {
            self.runs.splice(start..start + inputs.len(), [Arc::new(merged)]);
        }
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
