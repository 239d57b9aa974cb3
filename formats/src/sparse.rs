//! Rows of which some lack a column that has a default. Rows that lack the same ones become a batch
//! without them, so that the table fills them in.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{FieldRef, Schema};
use arrow::error::Result;

use crate::source::Cell;

pub(crate) struct Sparse {
    count: usize,
    columns: Vec<(FieldRef, ArrayRef)>,
    /// For each row, the columns whose defaults it needs. Empty while there are none.
    lacks: Vec<Vec<usize>>,
}

impl Sparse {
    pub fn new(count: usize) -> Self {
        Self { count, columns: Vec::new(), lacks: Vec::new() }
    }

    /// `array` has a value for every row, which is null where there is no cell.
    pub fn push(&mut self, field: FieldRef, array: ArrayRef, cells: &[Cell], has_default: bool) {
        if has_default && cells.is_empty() {
            return;
        }
        if has_default && cells.len() < self.count {
            self.lacks.resize(self.count, Vec::new());
            self.lacks.iter_mut().for_each(|lacked| lacked.push(self.columns.len()));
            cells.iter().for_each(|cell| _ = self.lacks[cell.row].pop());
        }
        self.columns.push((field, array));
    }

    /// Batches, each with the numbers of its rows.
    pub fn into_batches(self) -> Result<Vec<(Vec<u32>, RecordBatch)>> {
        if self.lacks.is_empty() {
            return Ok(vec![self.select(&[], (0..self.count as u32).collect())?]);
        }
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        (0..)
            .zip(&self.lacks)
            .for_each(|(row, lacked)| groups.entry(lacked).or_default().push(row));
        groups.into_iter().map(|(lacked, rows)| self.select(lacked, rows)).collect()
    }

    fn select(&self, lacked: &[usize], rows: Vec<u32>) -> Result<(Vec<u32>, RecordBatch)> {
        let kept =
            self.columns.iter().enumerate().filter(|(at, _)| lacked.binary_search(at).is_err());
        let (fields, mut arrays): (Vec<_>, Vec<_>) = kept.map(|(_, column)| column.clone()).unzip();
        if rows.len() < self.count {
            let rows = UInt32Array::from(rows.clone());
            arrays = arrays.iter().map(|array| take(array, &rows, None)).collect::<Result<_>>()?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok((rows, RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?))
    }
}
