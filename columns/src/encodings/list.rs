//! Lists: where each one starts, and all their elements as one encoded column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::FieldRef;

use crate::{Column, Encoding, Rows};

#[derive(Debug)]
pub struct List {
    field: FieldRef,
    /// They start at zero.
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
    elements: Column,
}

impl List {
    pub(crate) fn encode(array: &ListArray, encoding: Encoding) -> Self {
        let (field, offsets, elements, nulls) = array.clone().into_parts();
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let elements = elements.slice(first, last - first);
        let encoding = match encoding {
            Encoding::Adaptive if elements.data_type().is_integer() => Encoding::BitPacked,
            other => other,
        };
        let offsets = OffsetBuffer::from_lengths(offsets.lengths());
        Self { field, offsets, nulls, elements: Column::encode(&elements, encoding) }
    }

    pub(crate) fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(&self.offsets[..]) + self.rows() / 8 + self.elements.memory_bytes()
    }

    pub(crate) fn take(&self, rows: &Rows) -> ArrayRef {
        let span = |row: usize| self.offsets[row] as u32..self.offsets[row + 1] as u32;
        let mut lengths = Vec::with_capacity(rows.len());
        rows.for_each(&mut |row| lengths.push(span(row).len()));
        let elements = match rows {
            Rows::Range(range) => {
                Rows::Range(self.offsets[range.start] as usize..self.offsets[range.end] as usize)
            }
            _ => {
                let mut elements = Vec::new();
                rows.for_each(&mut |row| elements.extend(span(row)));
                Rows::Listed(elements)
            }
        };
        let (offsets, nulls) = (
            OffsetBuffer::from_lengths(lengths),
            self.nulls.as_ref().map(|nulls| rows.nulls_in(nulls)),
        );
        Arc::new(ListArray::new(self.field.clone(), offsets, self.elements.take(&elements), nulls))
    }
}
