//! Rows held in memory.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::FieldRef;
use arrow::error::ArrowError;
use bytes::Bytes;
use fulmar_catalog::{ColumnDefinition, ColumnId, Definition, SortKey};
use fulmar_columns::{Column, Encoding, inverted};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::batch::batch_of;
use crate::cache::ColumnPart;
use crate::deleted::Deleted;
use crate::files::convert;

/// Fewer rows are quicker to test than to look up.
const INDEXED_ROWS_MIN: usize = 2048;

/// Some rows of a memtable.
#[derive(Clone, Debug)]
pub struct MemorySegment {
    rows: usize,
    /// Never empty.
    deleted: Option<Arc<RoaringBitmap>>,
    /// The same rows, once a scan has asked for them.
    mask: OnceLock<Arc<Deleted>>,
    columns: Vec<Held>,
    /// Empty unless the rows are known to be in an order.
    sort_by: Vec<SortKey>,
    /// The inverted index of each column that can have one, once a query has asked for it.
    indexes: Vec<(ColumnId, Arc<OnceLock<Bytes>>)>,
}

#[derive(Clone, Debug)]
struct Held {
    id: ColumnId,
    /// As the table had it when the rows came.
    field: FieldRef,
    column: Arc<Column>,
    widened: Widened,
}

/// A column in the wider type that was last asked for.
#[derive(Debug, Default)]
struct Widened(Mutex<Option<(FieldRef, Arc<Column>)>>);

impl Clone for Widened {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}

impl Held {
    fn new(definition: &ColumnDefinition, values: &ArrayRef, encoding: Encoding) -> Self {
        let column = Arc::new(Column::encode(values, encoding));
        Self { id: definition.id, field: definition.field.clone(), column, widened: <_>::default() }
    }

    fn as_field(&self, wanted: &FieldRef) -> Arc<Column> {
        let is_wanted = |field: &FieldRef| field.data_type() == wanted.data_type();
        if is_wanted(&self.field) {
            return self.column.clone();
        }
        let mut widened = self.widened.0.lock();
        widened.take_if(|(field, _)| !is_wanted(field));
        let widen = || {
            let values = convert(&self.column.decode(), wanted.data_type());
            let values = values.expect("a change of type that could fail empties the memtable");
            let is_plain = matches!(*self.column, Column::Plain(_));
            let encoding = if is_plain { Encoding::Plain } else { Encoding::Adaptive };
            (wanted.clone(), Arc::new(Column::encode(&values, encoding)))
        };
        widened.get_or_insert_with(widen).1.clone()
    }
}

impl MemorySegment {
    /// Holds a batch in `definition`'s schema. [`Encoding::Plain`] costs nothing per row.
    pub fn new(definition: &Definition, batch: &RecordBatch, encoding: Encoding) -> Self {
        let columns = definition.columns.iter().zip(batch.columns());
        let columns = columns.map(|(column, array)| Held::new(column, array, encoding));
        let indexed = definition.columns.iter().filter(|column| {
            batch.num_rows() >= INDEXED_ROWS_MIN && inverted::covers(column.field.data_type())
        });
        let indexes = indexed.map(|column| (column.id, Arc::default())).collect();
        let (deleted, mask, sort_by) = Default::default();
        Self { rows: batch.num_rows(), deleted, mask, columns: columns.collect(), sort_by, indexes }
    }

    /// Declares that the rows are in `definition`'s sort order, so that keys can be sought in them.
    #[must_use]
    pub fn in_order_of(self, definition: &Definition) -> Self {
        Self { sort_by: definition.layout.sort_by.clone(), ..self }
    }

    pub(crate) fn sort_by(&self) -> &[SortKey] {
        &self.sort_by
    }

    /// The same columns, with these rows deleted too.
    #[must_use]
    pub fn without(&self, rows: &RoaringBitmap) -> Self {
        let deleted = self.deleted.as_deref().map_or_else(|| rows.clone(), |before| before | rows);
        let deleted = (!deleted.is_empty()).then(|| Arc::new(deleted));
        Self { deleted, mask: OnceLock::new(), ..self.clone() }
    }

    /// Deleted ones too.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn deleted(&self) -> Option<&Arc<RoaringBitmap>> {
        self.deleted.as_ref()
    }

    pub(crate) fn mask(&self) -> Option<Arc<Deleted>> {
        let deleted = self.deleted.as_ref()?;
        let build = || Arc::new(Deleted::new(deleted, &(0..self.rows as u64)));
        Some(self.mask.get_or_init(build).clone())
    }

    pub fn live_rows(&self) -> usize {
        self.rows - self.deleted.as_ref().map_or(0, |deleted| deleted.len() as usize)
    }

    pub fn memory_bytes(&self) -> usize {
        self.columns.iter().map(|held| held.column.memory_bytes()).sum()
    }

    pub fn parts(&self) -> impl Iterator<Item = ColumnPart> {
        self.columns.iter().map(|held| ColumnPart::of(held.id, &held.column))
    }

    /// A column that was added after these rows holds its default, or nulls.
    pub(crate) fn column(&self, wanted: &ColumnDefinition) -> Arc<Column> {
        match self.columns.iter().find(|held| held.id == wanted.id) {
            Some(held) => held.as_field(&wanted.field),
            None => {
                let values =
                    wanted.absent(self.rows).expect("a run's worth of a default fits an array");
                Arc::new(Column::Plain(values))
            }
        }
    }

    /// It serves wider integers too, since it holds their values and not their bytes.
    pub(crate) fn index(&self, id: ColumnId) -> Option<&Bytes> {
        let (_, index) = self.indexes.iter().find(|(held, _)| *held == id)?;
        let Held { column, .. } = self.columns.iter().find(|held| held.id == id)?;
        Some(index.get_or_init(|| inverted::build(&column.decode()).into()))
    }

    /// All the rows, deleted ones too, in `definition`'s schema.
    pub fn decode(&self, definition: &Definition) -> Result<RecordBatch, ArrowError> {
        let arrays = definition.columns.iter().map(|wanted| self.column(wanted).decode());
        batch_of(definition.schema(), arrays.collect(), self.rows)
    }
}
