//! Which rows have the same key.

use arrow::array::{ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::error::ArrowError;

use crate::files::sort_order;

/// The group of each row. Groups are numbered from zero in the order of their keys, and none is
/// empty. Nulls in a key equal each other.
#[derive(Debug)]
pub(crate) struct Groups {
    of_rows: Vec<u32>,
    count: usize,
}

impl Groups {
    /// Each number below `count` is among `of_rows`.
    pub(crate) fn new(of_rows: Vec<u32>, count: usize) -> Self {
        Self { of_rows, count }
    }

    /// Of rows in any order, given the columns of their keys.
    pub(crate) fn of(keys: &[ArrayRef]) -> Result<Self, ArrowError> {
        let ascending: Vec<_> = keys.iter().map(|key| (key.clone(), false)).collect();
        match sort_order(&ascending)? {
            Some(order) => Self::along(keys, order.values().iter().map(|&row| row as usize)),
            None => Self::of_sorted(keys),
        }
    }

    pub(super) fn of_sorted(keys: &[ArrayRef]) -> Result<Self, ArrowError> {
        Self::along(keys, 0..keys.first().map_or(0, |key| key.len()))
    }

    fn along(
        keys: &[ArrayRef],
        order: impl ExactSizeIterator<Item = usize>,
    ) -> Result<Self, ArrowError> {
        // Neighbours most often differ in the last column.
        let columns = keys.iter().rev();
        let columns = columns.map(|key| make_comparator(key, key, SortOptions::default()));
        let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
        let (mut of_rows, mut count, mut before) = (vec![0; order.len()], 0, None);
        for row in order {
            let differs = |before| columns.iter().any(|compare| compare(before, row).is_ne());
            count += u32::from(before.replace(row).is_none_or(differs));
            of_rows[row] = count - 1;
        }
        Ok(Self { of_rows, count: count as usize })
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn of_rows(&self) -> &[u32] {
        &self.of_rows
    }

    pub(crate) fn into_numbers(self) -> Vec<u32> {
        self.of_rows
    }

    /// Each group's first row.
    pub(crate) fn firsts(&self) -> Vec<u32> {
        self.last_met((0..self.of_rows.len()).rev())
    }

    pub(super) fn lasts(&self) -> Vec<u32> {
        self.last_met(0..self.of_rows.len())
    }

    fn last_met(&self, rows: impl Iterator<Item = usize>) -> Vec<u32> {
        let mut met = vec![0; self.count];
        rows.for_each(|row| met[self.of_rows[row] as usize] = row as u32);
        met
    }

    /// The groups of sorted rows, with each row of the `dissolved` ones in a group of its own.
    pub(super) fn dissolving(&self, dissolved: &[u32]) -> Self {
        let mut is_dissolved = vec![false; self.count];
        dissolved.iter().for_each(|&group| is_dissolved[group as usize] = true);
        let (mut count, mut before) = (0, None);
        let of_rows = self.of_rows.iter().map(|&group| {
            let is_new = before.replace(group) != Some(group);
            count += u32::from(is_new || is_dissolved[group as usize]);
            count - 1
        });
        let of_rows = of_rows.collect();
        Self { of_rows, count: count as usize }
    }
}
