//! The rows of one file, before they are put in its order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, MutableArrayData, NullArray, RecordBatch, UInt32Array, make_array,
};
use arrow::compute::{concat, take};
use arrow::error::ArrowError;
use fulmar_catalog::Definition;
use fulmar_functions::batch_bytes;
use itertools::Itertools;

/// Each column is joined only when its turn comes, so the rows are never held twice.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) columns: Vec<Parts>,
    pub(super) rows: Order,
    /// The mean size of the rows.
    pub(super) row_bytes: usize,
}

/// One column, as at least one array.
#[derive(Clone)]
pub(super) struct Parts(Vec<ArrayRef>);

/// Some rows of the columns.
#[derive(Clone)]
pub(super) enum Order {
    Consecutive { start: usize, rows: usize },
    Listed(UInt32Array),
}

impl Piece {
    /// All the rows of some batches, as they stand. There is at least one.
    pub(super) fn of(batches: Vec<RecordBatch>) -> Self {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let row_bytes = batches.iter().map(batch_bytes).sum::<usize>() / rows;
        let mut columns = vec![Parts(Vec::new()); batches[0].num_columns()];
        for batch in batches {
            columns.iter_mut().zip(batch.into_parts().1).for_each(|(all, part)| all.0.push(part));
        }
        Self { columns, rows: Order::Consecutive { start: 0, rows }, row_bytes }
    }

    /// The columns that decide the layout, each in its place. The others are left null.
    pub(super) fn keys(&mut self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let layout = &definition.layout;
        let columns = definition.columns.iter().zip(&mut self.columns).map(|(column, parts)| {
            let is_key = layout.sort_by.iter().any(|key| key.column == column.id)
                || layout.partition_by.iter().any(|part| part.column == column.id);
            let values =
                if is_key { parts.join()? } else { Arc::new(NullArray::new(self.rows.len())) };
            Ok((column.field.name(), values))
        });
        RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>, ArrowError>>()?)
    }

    /// For a piece that is about to be divided, whose shares would each join the columns again.
    pub(super) fn join(&mut self) -> Result<(), ArrowError> {
        self.columns.iter_mut().try_for_each(|parts| parts.join().map(drop))
    }
}

impl Parts {
    pub(super) fn join(&mut self) -> Result<ArrayRef, ArrowError> {
        self.0 = vec![concat(&self.0.iter().map(AsRef::as_ref).collect_vec())?];
        Ok(self.0[0].clone())
    }
}

impl Order {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Consecutive { rows, .. } => *rows,
            Self::Listed(order) => order.len(),
        }
    }

    /// Up to so many of its rows.
    pub(super) fn slice(&self, offset: usize, rows_max: usize) -> Self {
        let rows = rows_max.min(self.len() - offset);
        match self {
            Self::Consecutive { start, .. } => Self::Consecutive { start: start + offset, rows },
            Self::Listed(order) => Self::Listed(order.slice(offset, rows)),
        }
    }

    /// In slices of so many rows, and then the rest.
    pub(super) fn chunks(&self, rows: usize) -> impl Iterator<Item = Self> {
        (0..self.len()).step_by(rows).map(move |offset| self.slice(offset, rows))
    }

    /// Up to so many rows from all through it.
    pub(super) fn sample(&self, rows_max: usize) -> Self {
        let places = (0..self.len()).step_by(self.len().div_ceil(rows_max));
        Self::Listed(UInt32Array::from_iter_values(places.map(|place| match self {
            Self::Consecutive { start, .. } => (start + place) as u32,
            Self::Listed(order) => order.value(place),
        })))
    }

    pub(super) fn of(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        match self {
            // A slice of lists keeps the items of all the others, which the Parquet writer would
            // convert again for each slice.
            Self::Consecutive { start, rows }
                if column.data_type().is_nested() && *rows < column.len() =>
            {
                let data = column.to_data();
                let mut own = MutableArrayData::new(vec![&data], false, *rows);
                own.try_extend(0, *start, start + rows)?;
                Ok(make_array(own.freeze()))
            }
            Self::Consecutive { start, rows } => Ok(column.slice(*start, *rows)),
            Self::Listed(order) => take(column, order, None),
        }
    }
}
