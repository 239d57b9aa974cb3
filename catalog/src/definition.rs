//! A table's columns, and how its rows are laid out in files.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::{Alteration, ColumnId, Merge};

/// A table's columns and layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub columns: Vec<ColumnDefinition>,
    /// Empty unless the table is aggregating. Then `layout.sort_by` has just these columns, in some
    /// order and ascending, and `layout.partition_by` no others. None is a float or nested.
    pub key: Vec<ColumnId>,
    pub layout: Layout,
    /// Above every id that the table has ever used.
    pub next_column_id: ColumnId,
    pub options: TableOptions,
    /// How often the table has been altered. See [`crate::Change::AlterTable`].
    pub revision: u32,
    /// From old to new.
    pub alterations: Vec<Alteration>,
}

/// The options that have no bearing on how a file is written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableOptions {
    /// The date or timestamp by which a row's age is told.
    pub time_column: Option<ColumnId>,
    /// Rows expire at this age.
    pub ttl: Option<Age>,
    /// The query over `rows` that each row goes through once.
    pub compact_with: Option<String>,
    /// The age at which it does.
    pub compact_after: Option<Age>,
    /// Whether a write adds the columns that the table lacks, instead of being refused.
    pub new_columns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Age {
    pub duration: Duration,
    /// As the user wrote it.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub id: ColumnId,
    pub field: FieldRef,
    /// The SQL expression that fills the column when an `INSERT` leaves it out.
    pub default: Option<String>,
    /// The one value that it has in rows that were written without it: the default with which it was
    /// added. `None` stands for null.
    pub initial: Option<ArrayRef>,
    /// Matters only in an aggregating table, and there not for the key's columns.
    pub merge: Merge,
}

/// How rows are divided among files, and ordered within each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub sort_by: Vec<SortKey>,
    pub partition_by: Vec<Partitioner>,
}

/// One column of a sort order. Nulls come first in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub column: ColumnId,
    pub descending: bool,
}

/// One part of a partition key. Rows whose keys differ never share a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Partitioner {
    pub column: ColumnId,
    pub transform: Transform,
}

/// Hours, days and months are those of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    Identity,
    Hour,
    Day,
    Month,
    Bucket(u32),
}

impl ColumnDefinition {
    fn new(id: ColumnId, field: FieldRef) -> Self {
        Self { id, field, default: None, initial: None, merge: Merge::default() }
    }

    /// Its values in so many rows that were written without it.
    pub fn absent(&self, rows: usize) -> Result<ArrayRef, ArrowError> {
        match &self.initial {
            Some(value) => take(value, &UInt32Array::from_value(0, rows), None),
            None => Ok(new_null_array(self.field.data_type(), rows)),
        }
    }
}

impl Definition {
    /// A definition with these fields, numbered from one, and no layout.
    pub fn new(fields: impl IntoIterator<Item = FieldRef>) -> Self {
        let columns: Vec<_> = (1..)
            .zip(fields)
            .map(|(id, field)| ColumnDefinition::new(ColumnId(id), field))
            .collect();
        let next_column_id = ColumnId(columns.len() as u32 + 1);
        let (layout, options, alterations) = Default::default();
        Self { columns, key: Vec::new(), layout, next_column_id, options, revision: 0, alterations }
    }

    /// A copy to edit, which [`crate::Change::AlterTable`] takes in the place of this one.
    pub fn next_revision(&self) -> Self {
        Self { revision: self.revision + 1, ..self.clone() }
    }

    /// Adds a last column, with an id that none has had.
    pub fn add_column(&mut self, field: FieldRef) -> &mut ColumnDefinition {
        let (id, position) = (self.next_column_id, self.columns.len());
        self.next_column_id = ColumnId(id.0 + 1);
        self.columns.push(ColumnDefinition::new(id, field));
        &mut self.columns[position]
    }

    pub fn schema(&self) -> SchemaRef {
        let fields: Vec<_> = self.columns.iter().map(|column| column.field.clone()).collect();
        Arc::new(Schema::new(fields))
    }

    /// Where the column stands in [`Self::schema`].
    pub fn position(&self, id: ColumnId) -> Option<usize> {
        self.columns.iter().position(|column| column.id == id)
    }

    pub fn column_named(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.field.name() == name)
    }
}
