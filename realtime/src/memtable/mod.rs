//! A table's rows that are logged but not yet in files.

mod combined;
mod names;
mod run;
mod tiers;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::error::ArrowError;
use fulmar_catalog::{Definition, LoggedRows, Table, Version};
use fulmar_exec::Encoding;
pub(crate) use names::Names;
use roaring::RoaringBitmap;
pub(crate) use run::{Run, with_columns};

/// Immutable runs, from old to new. A copy shares them.
#[derive(Clone, Debug, Default)]
pub struct Memtable {
    runs: Vec<Arc<Run>>,
    /// An aggregating table has files between the runs before this version and the others. Runs are
    /// merged only after it, and the earlier ones are soon flushed.
    fence: Version,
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

    /// Whether files follow its oldest rows in log order. Until those are flushed, the files cannot
    /// be merged with earlier ones.
    pub fn is_before_files(&self, table: &Table) -> bool {
        self.next_place(table).is_some()
    }

    fn next_place(&self, table: &Table) -> Option<Version> {
        let first = self.runs.first()?.versions.start();
        table.first_place_within(Version(first.0 + 1)..=Version(u64::MAX))
    }

    /// The oldest runs that no file comes between, and the last version before the file after them.
    pub(crate) fn first_stretch(&self, table: &Table) -> (Self, Option<Version>) {
        let next = self.next_place(table);
        let runs =
            self.runs.iter().filter(|run| next.is_none_or(|next| *run.versions.start() < next));
        let stretch = Self { runs: runs.cloned().collect(), fence: Version::default() };
        (stretch, next.map(|next| Version(next.0 - 1)))
    }

    /// How many runs are before the fence.
    fn fenced(&self) -> usize {
        self.runs.partition_point(|run| *run.versions.start() < self.fence)
    }

    pub(crate) fn push(&mut self, table: &Table, run: Run) {
        let (definition, first) = (&table.definition, *run.versions.start());
        if definition.is_aggregating()
            && let Some(last) = self.runs.last()
            && table.first_place_within(Version(last.versions.end().0 + 1)..=first).is_some()
        {
            self.fence = first;
        }
        self.runs.push(Arc::new(run));
        let fenced = self.fenced();
        if let Some(due) = tiers::due_to_join(&self.runs[fenced..]) {
            let due = fenced + due.start..fenced + due.end;
            match Run::merge(definition, &self.runs[due.clone()], None) {
                Ok(joined) => drop(self.runs.splice(due, [Arc::new(joined)])),
                // The rows are all still there, and only scan more slowly.
                Err(error) => tracing::debug!(%error, "memtable runs could not be joined"),
            }
        }
    }

    /// The runs that should next become one sealed run.
    pub(crate) fn due_to_seal(&self, encoding: Encoding) -> Option<&[Arc<Run>]> {
        let runs = &self.runs[self.fenced()..];
        let due = tiers::due_to_seal(runs).or_else(|| {
            // An encoding that is asked for by name is used however few the rows.
            let is_forced = !matches!(encoding, Encoding::Adaptive | Encoding::Plain);
            let unsealed = runs.iter().position(|run| is_forced && !run.is_sealed)?;
            Some(unsealed..unsealed + 1)
        });
        Some(&runs[due?])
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
