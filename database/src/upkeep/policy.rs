//! Which files to rewrite. Registered files are their owner's, and never take part. An
//! aggregating table is merged by [`super::tiers`] instead.
//!
//! A *run* is the files that one merge wrote, or a file that no merge has. A run's files do not
//! overlap, so a look-up reads at most one of them. Runs are merged whole, within a partition and a
//! generation, and only into a run several times the largest of them:
//!
//! ```text
//! 64 16 4 1 1 1      nothing is due
//! 64 16 4 1 1 1 1 ─► 64 16 4 4
//! ```
//!
//! So a row is rewritten a logarithmic number of times. And where nothing is due, each run is over a
//! quarter of itself and all smaller ones together, so there is a logarithmic number of runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_catalog::{DataFile, FileId, JobKind, SortKey, Table};
use fulmar_provider::{MERGED_RUNS_MAX, WriteOptions};

use super::runs::{Files, Run, overlapping, stacks};

/// A file of wide rows is large at this size in memory, however few they are.
const LARGE_BYTES: u64 = 64 << 20;
/// A job that could stop anywhere takes no more files once it is this large.
const BATCH_BYTES: u64 = 4 * LARGE_BYTES;
/// A file is purged once one row in this many is deleted.
const DELETED_ONE_IN: u64 = 4;

/// What a merge must have to be worth its cost.
#[derive(Clone, Copy)]
struct Threshold {
    runs: usize,
    /// The result's rows, in percent of the largest input's.
    growth_percent: u64,
}

const SMALL: Threshold = Threshold { runs: 8, growth_percent: 400 };
const LARGE: Threshold = Threshold { runs: 4, growth_percent: 400 };
/// No more rows are expected, so this merge is likely to be the last.
const COLD: Threshold = Threshold { runs: 2, growth_percent: 125 };

/// Files that are replaced together.
#[derive(Debug)]
pub struct Rewrite {
    pub kind: JobKind,
    pub files: Vec<FileId>,
    pub decoded_bytes: u64,
}

#[derive(Debug)]
pub struct Policy {
    large_rows: u64,
    large_bytes: u64,
}

impl Rewrite {
    pub(super) fn of<'a>(
        kind: JobKind,
        files: impl IntoIterator<Item = &'a Arc<DataFile>>,
    ) -> Self {
        let mut rewrite = Self { kind, files: Vec::new(), decoded_bytes: 0 };
        for file in files {
            rewrite.files.push(file.id);
            rewrite.decoded_bytes += file.decoded_bytes;
        }
        rewrite
    }
}

impl Policy {
    /// Whatever the writer makes of plenty of rows must count as large.
    pub fn new(options: &WriteOptions) -> Self {
        let large_bytes = LARGE_BYTES.min(options.buffer_bytes_max as u64 / 4);
        Self { large_rows: options.file_rows_max as u64 / 2, large_bytes }
    }

    /// At most one merge for each partition, of its smallest runs, whether they overlap or not.
    pub fn small(&self, table: &Table, is_old: impl Fn(FileId) -> bool) -> Vec<Rewrite> {
        let merges = partitions(table).filter_map(|files| {
            let threshold = if files.iter().all(|file| is_old(file.id)) { COLD } else { SMALL };
            let runs = Run::all_of(files);
            let small = runs.iter().filter(|run| !self.is_large(run.rows, run.decoded_bytes));
            smallest_due(small.collect(), threshold, BATCH_BYTES)
        });
        merges.collect()
    }

    /// The work that may take long. Two of these may share a file, and then the first is enough.
    pub fn large(&self, table: &Table, is_old: impl Fn(FileId) -> bool) -> Vec<Rewrite> {
        let mut rewrites = Vec::new();
        for files in misarranged(table) {
            let mut bytes = 0;
            let batches = files.split_inclusive(|file| {
                bytes = if bytes < BATCH_BYTES { bytes } else { 0 } + file.decoded_bytes;
                bytes >= BATCH_BYTES
            });
            rewrites.extend(batches.map(|batch| Rewrite::of(JobKind::Rearrange, batch)));
        }
        for files in partitions(table) {
            let is_cold = files.iter().all(|file| is_old(file.id));
            let mut runs = Run::all_of(files);
            runs.retain(|run| self.is_large(run.rows, run.decoded_bytes) || run.files.len() > 1);
            let key = table.definition.layout.sort_by.first();
            rewrites.extend(key.and_then(|key| stacked(&runs, key, is_cold)));
            let worn = runs.iter().filter(|run| self.is_worn(run));
            rewrites.extend(worn.map(|run| Rewrite::of(JobKind::Merge, &run.files)));
        }
        rewrites.extend(Self::to_purge(table));
        rewrites
    }

    /// The files that hold many deleted rows.
    pub(super) fn to_purge(table: &Table) -> impl Iterator<Item = Rewrite> {
        purges(table, |file| file.deleted_rows() * DELETED_ONE_IN >= file.rows)
    }

    /// The merges that leave each partition in large files that do not overlap. Large files that
    /// overlap no other stay, so a table that grows in sort order is rewritten only at its end.
    pub(super) fn to_optimize(&self, table: &Table) -> Vec<Rewrite> {
        if misarranged(table).next().is_some() {
            let generations = grouped(owned(table), |file| file.generation);
            return generations.map(|files| Rewrite::of(JobKind::Rearrange, &files)).collect();
        }
        let is_large = |file: &Arc<DataFile>| self.is_large(file.rows, file.decoded_bytes);
        let mut merges = Vec::new();
        for mut files in partitions(table) {
            let Some(key) = table.definition.layout.sort_by.first() else {
                files.retain(|file| !is_large(file));
                merges.push(files);
                continue;
            };
            let is_settled = |files: &Files| are_merged(files) && files.iter().any(is_large);
            merges.extend(overlapping(files, key).split(is_settled).map(<[Files]>::concat));
        }
        merges.retain(|files| !are_merged(files));
        merges.iter().map(|files| Rewrite::of(JobKind::Merge, files)).collect()
    }

    /// Every file that holds a deleted row or a dropped column.
    pub(super) fn to_erase(table: &Table) -> Vec<Rewrite> {
        purges(table, |file| holds_what_is_gone(table, file)).collect()
    }

    fn is_large(&self, rows: u64, decoded_bytes: u64) -> bool {
        rows >= self.large_rows || decoded_bytes >= self.large_bytes
    }

    /// Whether purges have left the run's files far smaller than a merge makes them.
    fn is_worn(&self, run: &Run) -> bool {
        let files = run.files.len() as u64;
        files > 1 && !self.is_large(4 * run.rows / files, 4 * run.decoded_bytes / files)
    }
}

pub(super) fn holds_what_is_gone(table: &Table, file: &DataFile) -> bool {
    file.deleted.is_some()
        || file.columns.iter().any(|column| table.definition.position(column.id).is_none())
}

fn purges(table: &Table, is_due: impl Fn(&DataFile) -> bool) -> impl Iterator<Item = Rewrite> {
    owned(table).filter(move |file| is_due(file)).map(|file| Rewrite::of(JobKind::Purge, [file]))
}

/// The largest merge that is due among runs which all cover some one value of `key`.
fn stacked(runs: &[Run], key: &SortKey, is_cold: bool) -> Option<Rewrite> {
    let threshold = if is_cold { COLD } else { LARGE };
    // Runs that follow each other in time often share a few values, which is not worth a merge.
    let merges =
        stacks(runs, key, is_cold).filter_map(|runs| smallest_due(runs, threshold, u64::MAX));
    merges.max_by_key(|merge| merge.decoded_bytes)
}

/// As many of the smallest runs as reach the threshold.
fn smallest_due(mut runs: Vec<&Run>, threshold: Threshold, bytes_max: u64) -> Option<Rewrite> {
    runs.sort_by_key(|run| run.rows);
    let (mut rows, mut bytes, mut due) = (0, 0, None);
    for (count, run) in (1..=MERGED_RUNS_MAX).zip(&runs) {
        (rows, bytes) = (rows + run.rows, bytes + run.decoded_bytes);
        if count >= threshold.runs && rows * 100 >= threshold.growth_percent * run.rows {
            due = Some(count);
            if bytes >= bytes_max {
                break;
            }
        }
    }
    Some(Rewrite::of(JobKind::Merge, runs[..due?].iter().flat_map(|run| &run.files)))
}

fn owned(table: &Table) -> impl Iterator<Item = &Arc<DataFile>> {
    table.files.values().filter(|file| file.is_owned())
}

/// The files of each partition and generation that are in the table's layout.
fn partitions(table: &Table) -> impl Iterator<Item = Files> {
    let arranged = owned(table).filter(|file| file.layout == table.definition.layout);
    grouped(arranged, |file| (file.generation, &file.partition))
}

/// The files of each generation that are not.
fn misarranged(table: &Table) -> impl Iterator<Item = Files> {
    let misarranged = owned(table).filter(|file| file.layout != table.definition.layout);
    grouped(misarranged, |file| file.generation)
}

fn grouped<'a, K: Ord>(
    files: impl Iterator<Item = &'a Arc<DataFile>>,
    key: impl Fn(&'a DataFile) -> K,
) -> std::vec::IntoIter<Files> {
    let mut groups = BTreeMap::<K, Files>::new();
    files.for_each(|file| groups.entry(key(file)).or_default().push(file.clone()));
    Vec::from_iter(groups.into_values()).into_iter()
}

/// Whether merging the files would only write them again as they are.
fn are_merged(files: &[Arc<DataFile>]) -> bool {
    files
        .windows(2)
        .all(|pair| pair[0].merged_at.is_some() && pair[0].merged_at == pair[1].merged_at)
}
