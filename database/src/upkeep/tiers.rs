//! Which files of an aggregating table to merge.
//!
//! Only runs that follow each other in log order can be, so each merge takes a partition's newest.
//! A read has to merge them all, so they are kept fewer than a plain table's. A run is merged with
//! all after it once those have half its rows:
//!
//! ```text
//! 81 27 9 3      nothing is due
//! 81 27 9 3 1    nothing is due
//! 81 27 9 3 2 ─► 122
//! ```
//!
//! So where nothing is due, each run is over twice the size of all later ones together.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_catalog::{DataFile, FileId, JobKind, Table};
use fulmar_provider::WriteOptions;
use fulmar_realtime::Snapshot;

use super::policy::Rewrite;
use super::runs::{Files, Run};

/// A run is merged once the later ones have one row for so many of its own.
const GROWTH_ONE_IN: u64 = 2;
/// A cold run that fills this many files is not rewritten for a few more rows…
const HUGE_FILES: u64 = 16;
/// …but only once they are one for so many of its own.
const COLD_GROWTH_ONE_IN: u64 = 64;
/// A run counts as at least this part of a file, so that tiny ones never pile up.
const TINY_ONE_IN: u64 = 32;

/// The files of an aggregating table that can be merged.
pub(super) struct Tiers<'a> {
    table: &'a Table,
    options: &'a WriteOptions,
    /// In log order. They all come before the memtable, whose rows no merge may pass.
    settled: Files,
}

impl<'a> Tiers<'a> {
    /// `None` for a plain table.
    pub fn of(snapshot: &Snapshot, table: &'a Table, options: &'a WriteOptions) -> Option<Self> {
        let (first_logged, files) = (snapshot.first_logged(table.id), table.files_in_log_order());
        let settled =
            files.take_while(|file| first_logged.is_none_or(|it| file.place.version <= it));
        let settled = settled.cloned().collect();
        table.definition.is_aggregating().then_some(Self { table, options, settled })
    }

    /// The merges among the runs after each partition's last large one.
    pub fn small(&self, is_old: impl Fn(FileId) -> bool) -> Vec<Rewrite> {
        let merges = self.partitions().filter_map(|runs| {
            let small = &runs[self.end_of_large(&runs)..];
            if is_cold(&runs, &is_old) { merge_of(small) } else { self.outgrown(small) }
        });
        merges.collect()
    }

    /// The merges that may take long. Until a partition is cold they leave its small runs alone.
    pub fn large(&self, is_old: impl Fn(FileId) -> bool) -> Vec<Rewrite> {
        let merges = self.partitions().filter_map(|runs| match self.end_of_large(&runs) {
            0 => None,
            _ if is_cold(&runs, &is_old) => merge_of(&runs[usize::from(self.dwarfs_rest(&runs))..]),
            end => self.outgrown(&runs[..end]),
        });
        self.rearrangement().into_iter().chain(merges).collect()
    }

    /// The merges that leave each partition in one run.
    pub fn to_optimize(&self) -> Vec<Rewrite> {
        let merges = self.partitions().filter_map(|runs| merge_of(&runs));
        self.rearrangement().into_iter().chain(merges).collect()
    }

    fn is_misarranged(&self) -> bool {
        self.settled.iter().any(|file| file.layout != self.table.definition.layout)
    }

    /// A file of another layout may share keys with any partition, so all take part.
    fn rearrangement(&self) -> Option<Rewrite> {
        self.is_misarranged().then(|| Rewrite::of(JobKind::Rearrange, &self.settled))
    }

    /// Each partition's runs, from old to new. There are none until the table has been rearranged.
    fn partitions(&self) -> impl Iterator<Item = Vec<Run>> {
        let mut partitions = BTreeMap::<_, Vec<Run>>::new();
        let arranged: &[Arc<DataFile>] = if self.is_misarranged() { &[] } else { &self.settled };
        for file in arranged {
            let runs = partitions.entry(&file.partition).or_default();
            if runs.last().is_none_or(|run| run.files[0].place != file.place) {
                runs.push(Run::default());
            }
            runs.last_mut().expect("one has just been added").add(file.clone());
        }
        partitions.into_values()
    }

    fn end_of_large(&self, runs: &[Run]) -> usize {
        let is_large = |run: &Run| run.decoded_bytes >= self.options.buffer_bytes_max as u64 / 2;
        runs.iter().rposition(is_large).map_or(0, |position| position + 1)
    }

    /// The merge of the oldest run that the later ones have caught up with, and of those.
    fn outgrown(&self, runs: &[Run]) -> Option<Rewrite> {
        let (mut later, mut start) = (0, runs.len());
        for (position, run) in runs.iter().enumerate().rev() {
            let rows = run.rows.max(self.options.file_rows_max as u64 / TINY_ONE_IN);
            if later * GROWTH_ONE_IN >= rows {
                start = position;
            }
            later += rows;
        }
        merge_of(&runs[start..])
    }

    fn dwarfs_rest(&self, runs: &[Run]) -> bool {
        let rest: u64 = runs[1..].iter().map(|run| run.rows).sum();
        runs[0].rows >= HUGE_FILES * self.options.file_rows_max as u64
            && rest * COLD_GROWTH_ONE_IN < runs[0].rows
    }
}

fn is_cold(runs: &[Run], is_old: impl Fn(FileId) -> bool) -> bool {
    runs.iter().flat_map(|run| &run.files).all(|file| is_old(file.id))
}

fn merge_of(runs: &[Run]) -> Option<Rewrite> {
    (runs.len() > 1).then(|| Rewrite::of(JobKind::Merge, runs.iter().flat_map(|run| &run.files)))
}
