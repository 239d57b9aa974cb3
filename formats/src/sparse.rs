//! Rows of which some lack a column that has a default. They are marked, and the table fills them in.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, FieldRef, Schema};
use arrow::error::Result;

use crate::mixed;
use crate::source::Cell;

pub(crate) struct Sparse {
    count: usize,
    columns: Vec<Result<(FieldRef, ArrayRef)>>,
}

impl Sparse {
    pub fn new(count: usize) -> Self {
        Self { count, columns: Vec::new() }
    }

    /// `array` has a value for every row, which is null where there is no cell.
    pub fn push(&mut self, field: FieldRef, array: ArrayRef, cells: &[Cell], has_default: bool) {
        if !has_default || !cells.is_empty() && cells.len() == self.count {
            self.columns.push(Ok((field, array)));
        } else if !cells.is_empty() {
            let mut places = vec![None; self.count];
            cells.iter().for_each(|cell| places[cell.row] = Some((0, cell.row)));
            self.columns.push(mixed(vec![array], places).map(|array| {
                (Field::new(field.name(), array.data_type().clone(), true).into(), array)
            }));
        }
    }

    pub fn into_batch(self) -> Result<RecordBatch> {
        let (fields, arrays): (Vec<_>, Vec<_>) = self.columns.into_iter().collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.count));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
    }
}
