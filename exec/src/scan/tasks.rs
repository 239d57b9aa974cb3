//! Divides a table among a scan's partitions.
//!
//! The shares are fixed beforehand, not taken from a common queue, so that the partitions give each
//! row once in whatever order, and however often, they are run.

use std::ops::Range;

use fulmar_columns::BLOCK_ROWS;
use itertools::Itertools;

use super::Shard;
use crate::Segment;

/// The most rows that are encoded and cached together. Larger files are taken in parts.
pub(super) const PART_ROWS: u64 = 1 << 20;

/// Fewer rows than this are not worth a core of their own.
pub(super) const SLICE_ROWS_MIN: u64 = 1 << 16;

/// Some rows for one partition to scan.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) segment: Segment,
    /// Row numbers within the segment.
    pub(crate) part: Range<u64>,
    /// Row numbers within the part.
    pub(crate) slice: Range<usize>,
    /// That of the segment's first row.
    pub(crate) address: u64,
}

impl Task {
    /// Its slice, as row numbers within the segment.
    pub(crate) fn rows(&self) -> Range<u64> {
        self.part.start + self.slice.start as u64..self.part.start + self.slice.end as u64
    }
}

/// Where a task stands among its partition's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskId {
    pub(crate) partition: usize,
    pub(crate) index: usize,
}

/// Gives each partition about as many rows, in the order of the segments. Each comes with its
/// position in the table.
pub(super) fn divide(
    segments: Vec<(usize, Segment)>,
    shard: &Shard,
    partitions: usize,
    helpers: usize,
) -> Vec<Vec<Task>> {
    let threads = (partitions + helpers) as u64;
    let total: u64 = segments
        .iter()
        .flat_map(|(_, it)| shard.rows_in(it))
        .map(|rows| rows.end - rows.start)
        .sum();
    // A few slices each even out what filters leave, and each costs little to set up.
    let slice_rows = (total / (4 * threads)).max(SLICE_ROWS_MIN);
    let mut shares = vec![(0, Vec::new()); partitions];
    for (position, segment) in segments {
        let address = (position as u64) << u32::BITS;
        let part_rows = if matches!(segment, Segment::File(_)) { PART_ROWS } else { u64::MAX };
        let wanted = shard.rows_in(&segment);
        let stretches = cut(segment.rows(), part_rows).cartesian_product(wanted);
        for (part, wanted) in stretches.filter(|(a, b)| a.start < b.end && b.start < a.end) {
            let first = wanted.start.max(part.start) - part.start;
            let rows = wanted.end.min(part.end) - part.start - first;
            let slices = rows.div_ceil(slice_rows).min(threads);
            for slice in cut(rows, rows.div_ceil(slices).next_multiple_of(BLOCK_ROWS as u64)) {
                let Some((load, tasks)) = shares.iter_mut().min_by_key(|(load, _)| *load) else {
                    continue;
                };
                *load += slice.end - slice.start;
                let slice = (first + slice.start) as usize..(first + slice.end) as usize;
                tasks.push(Task { segment: segment.clone(), part: part.clone(), slice, address });
            }
        }
    }
    shares.into_iter().map(|(_, tasks)| tasks).collect()
}

/// The parts of a file with this many rows. Stored indexes follow them.
pub(crate) fn parts(rows: u64) -> impl Iterator<Item = Range<u64>> {
    cut(rows, PART_ROWS)
}

pub(super) fn cut(rows: u64, length: u64) -> impl Iterator<Item = Range<u64>> {
    (0..rows.div_ceil(length)).map(move |n| n * length..rows.min((n + 1).saturating_mul(length)))
}
