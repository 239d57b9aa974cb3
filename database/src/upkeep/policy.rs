//! Which files to merge. Registered files are their owner's, and never take part.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmar_catalog::{DataFile, SortKey, Table, Value};
use fulmar_provider::WriteOptions;

/// In the background, no fewer files than this are merged…
const FILES_MIN: usize = 8;
/// …and only into this many times the largest, so a row is rewritten a logarithmic number of times.
const GROWTH: u64 = 4;
/// A file of wide rows is large at this size in memory, however few they are.
const LARGE_BYTES: u64 = 64 << 20;
/// A background merge takes no more files once it is this large.
const BACKGROUND_BYTES: u64 = 4 * LARGE_BYTES;

/// Files that are replaced together.
pub(super) type Merge = Vec<Arc<DataFile>>;

pub(super) struct Policy {
    large_rows: u64,
    large_bytes: u64,
}

impl Policy {
    /// Whatever the writer makes of plenty of rows must count as large.
    pub fn new(options: &WriteOptions) -> Self {
        let large_bytes = LARGE_BYTES.min(options.buffer_bytes_max as u64 / 4);
        Self { large_rows: options.file_rows_max as u64 / 2, large_bytes }
    }

    /// At most one merge for each partition, of its smallest files.
    pub fn to_keep_tidy(&self, table: &Table) -> Vec<Merge> {
        let merges = partitions(table).into_iter().filter_map(|mut files| {
            files.retain(|file| !self.is_large(file));
            files.sort_by_key(|file| file.rows);
            let (mut rows, mut bytes, mut due) = (0, 0, None);
            for (count, file) in (1..).zip(&files) {
                (rows, bytes) = (rows + file.rows, bytes + file.decoded_bytes);
                if count >= FILES_MIN && rows >= GROWTH * file.rows {
                    due = Some(count);
                    if bytes >= BACKGROUND_BYTES {
                        break;
                    }
                }
            }
            files.truncate(due?);
            (!are_merged(&files)).then_some(files)
        });
        merges.collect()
    }

    /// The merges that leave each partition in large files that do not overlap. Large files that
    /// overlap no other stay, so a table that grows in sort order is rewritten only at its end.
    pub fn to_optimize(&self, table: &Table) -> Vec<Merge> {
        let layout = &table.definition.layout;
        if owned(table).any(|file| file.layout != *layout) {
            return vec![owned(table).cloned().collect()];
        }
        let mut merges = Vec::new();
        for mut files in partitions(table) {
            let Some(key) = layout.sort_by.first() else {
                files.retain(|file| !self.is_large(file));
                merges.push(files);
                continue;
            };
            let is_settled =
                |files: &Merge| are_merged(files) && files.iter().any(|file| self.is_large(file));
            merges.extend(overlapping(files, key).split(is_settled).map(<[Merge]>::concat));
        }
        merges.retain(|files| !are_merged(files));
        merges
    }

    fn is_large(&self, file: &DataFile) -> bool {
        file.rows >= self.large_rows || file.decoded_bytes >= self.large_bytes
    }
}

fn owned(table: &Table) -> impl Iterator<Item = &Arc<DataFile>> {
    table.files.values().filter(|file| file.is_owned())
}

/// The files of each partition that are in the table's layout.
fn partitions(table: &Table) -> Vec<Merge> {
    let mut partitions = BTreeMap::<_, Merge>::new();
    for file in owned(table).filter(|file| file.layout == table.definition.layout) {
        partitions.entry(&file.partition).or_default().push(file.clone());
    }
    partitions.into_values().collect()
}

/// Whether merging the files would only write them again as they are.
fn are_merged(files: &[Arc<DataFile>]) -> bool {
    files
        .windows(2)
        .all(|pair| pair[0].merged_at.is_some() && pair[0].merged_at == pair[1].merged_at)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Lowest,
    At(Value),
    Highest,
}

/// Divides files into groups whose ranges of `key` do not meet, in order of those ranges.
fn overlapping(mut files: Merge, key: &SortKey) -> Vec<Merge> {
    let range = |file: &DataFile| {
        let zone = file.zone(key.column);
        // Nulls come first, which is the high end when the key descends.
        let open_low = zone.may_hide_nan || (zone.may_hold_nulls && !key.descending);
        let open_high = zone.may_hide_nan || (zone.may_hold_nulls && key.descending);
        let low = zone.min.clone().filter(|_| !open_low).map_or(Bound::Lowest, Bound::At);
        (low, zone.max.clone().filter(|_| !open_high).map_or(Bound::Highest, Bound::At))
    };
    files.sort_by_cached_key(|file| range(file));
    let (mut groups, mut reach) = (Vec::<Merge>::new(), Bound::Lowest);
    for file in files {
        let (low, high) = range(&file);
        match groups.last_mut() {
            Some(group) if low <= reach => group.push(file),
            _ => groups.push(vec![file]),
        }
        reach = reach.max(high);
    }
    groups
}
