//! Some of a table's rows, named so that any process can find them.

use std::ops::Range;
use std::sync::Arc;

use fulmar_catalog::{DataFile, FileId};
use itertools::Itertools;

use super::ScanSpec;
use crate::{Segment, TableSnapshots};

/// The least that one process can be asked to scan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Some rows of a file. Its deleted rows only ever grow, so their number says which they are.
    Rows { file: FileId, rows: Range<u64>, deleted: u64 },
    /// All of it, since processes hold the same rows in different runs.
    Memtable,
    /// Where deltas are merged: one of `count` ranges of keys, in the files and the memtable.
    Keys { index: usize, count: usize },
}

impl Unit {
    fn file(&self) -> Option<FileId> {
        if let Self::Rows { file, .. } = self { Some(*file) } else { None }
    }

    fn order(&self) -> (Option<FileId>, u64) {
        match self {
            Self::Rows { file, rows, .. } => (Some(*file), rows.start),
            Self::Memtable => (None, 0),
            Self::Keys { index, .. } => (None, *index as u64),
        }
    }
}

/// What one run of a scan reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shard {
    Whole,
    /// Make it with [`Shard::of`].
    Part {
        /// In order.
        units: Arc<[Unit]>,
        /// About how many rows the process reads for all its shards of the scan. That decides what
        /// is cached, and whether to join a shared pass.
        share_rows: u64,
    },
}

impl Shard {
    /// The units come from one [`super::Survey`].
    pub fn of(units: impl IntoIterator<Item = Unit>) -> Self {
        Self::within_share(units, 0)
    }

    pub fn within_share(units: impl IntoIterator<Item = Unit>, share_rows: u64) -> Self {
        let units = units.into_iter().sorted_by_key(Unit::order).coalesce(|a, b| match (&a, &b) {
            (Unit::Rows { file, rows, deleted }, Unit::Rows { file: other, rows: next, .. })
                if file == other && rows.end == next.start =>
            {
                Ok(Unit::Rows { file: *file, rows: rows.start..next.end, deleted: *deleted })
            }
            _ => Err((a, b)),
        });
        Self::Part { units: units.collect(), share_rows }
    }

    /// None if it is the whole table.
    pub fn units(&self) -> &[Unit] {
        if let Self::Part { units, .. } = self { units } else { &[] }
    }

    pub(super) fn share_rows(&self) -> u64 {
        if let Self::Part { share_rows, .. } = self { *share_rows } else { 0 }
    }

    pub(super) fn has_memtable(&self) -> bool {
        *self == Self::Whole || self.units().first() == Some(&Unit::Memtable)
    }

    /// The number of each of its ranges of keys, and how many there are in all.
    pub fn key_ranges(&self) -> impl Iterator<Item = (usize, usize)> {
        self.units().iter().filter_map(|unit| match unit {
            Unit::Keys { index, count } => Some((*index, *count)),
            _ => None,
        })
    }

    fn units_in(&self, file: FileId) -> &[Unit] {
        let units = self.units();
        let start = units.partition_point(|unit| unit.file() < Some(file));
        &units[start..units.partition_point(|unit| unit.file() <= Some(file))]
    }

    pub(super) fn has(&self, segment: &Segment) -> bool {
        match segment {
            Segment::File(file) => *self == Self::Whole || !self.units_in(file.id).is_empty(),
            Segment::Memory(_) => self.has_memtable(),
        }
    }

    /// Which rows are read of a segment that is read at all.
    pub(super) fn rows_in(&self, segment: &Segment) -> impl Iterator<Item = Range<u64>> + Clone {
        let units = if let Segment::File(file) = segment { self.units_in(file.id) } else { &[] };
        let ranges = units.iter().filter_map(|unit| match unit {
            Unit::Rows { rows, .. } => Some(rows.clone()),
            _ => None,
        });
        ranges.chain(units.is_empty().then(|| 0..segment.rows()))
    }
}

/// The shard's files, if it has nothing else and `snapshot` holds them just as the scan's own
/// version does. A worker then has no need to reach that version, or to rebuild it.
pub(super) fn files_at_hand(
    spec: &ScanSpec,
    snapshot: &dyn TableSnapshots,
) -> Option<Vec<Segment>> {
    let Shard::Part { units, .. } = &spec.shard else { return None };
    snapshot.definition(spec.table).filter(|now| **now == *spec.definition)?;
    let files = units.iter().dedup_by(|a, b| a.file() == b.file()).map(|unit| {
        let Unit::Rows { file, deleted, .. } = unit else { return None };
        let file = snapshot.file(spec.table, *file)?;
        (deleted_rows(&file) == *deleted).then_some(Segment::File(file))
    });
    files.collect()
}

pub(super) fn deleted_rows(file: &DataFile) -> u64 {
    file.rows - file.live_rows()
}
