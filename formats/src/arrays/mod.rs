//! Builds an Arrow array of a given type from cells.

mod nested;
mod scalars;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use foldhash::HashMap;

use crate::error::{BadCell, Result, quoted};
use crate::source::{Cell, Syntax};
use crate::values::{DayOrder, Spelling};

#[derive(Clone, Copy)]
pub(crate) struct Builder<'a> {
    pub spelling: &'a Spelling,
    pub syntax: Syntax,
    /// Finds out how this column writes dates like 01/02/2024.
    pub day_order: &'a dyn Fn() -> Option<DayOrder>,
}

impl Builder<'_> {
    /// An array of `rows` values. A row without a cell is NULL.
    pub fn column(&self, cells: &[Cell], rows: usize, field: &Field) -> Result<ArrayRef, BadCell> {
        let array = self.array(cells, rows, field)?;
        require_values(&array, field, 0..rows)?;
        Ok(array)
    }

    /// As [`Self::column`], but a row without a cell is to get a default, so it is no fault.
    pub fn sparse_column(
        &self,
        cells: &[Cell],
        rows: usize,
        field: &Field,
    ) -> Result<ArrayRef, BadCell> {
        let array = self.array(cells, rows, field)?;
        require_values(&array, field, cells.iter().map(|cell| cell.row))?;
        Ok(array)
    }

    fn array(&self, cells: &[Cell], rows: usize, field: &Field) -> Result<ArrayRef, BadCell> {
        let as_type = |data_type: &DataType| field.clone().with_data_type(data_type.clone());
        let array = match field.data_type() {
            data_type if cells.is_empty() => return Ok(new_null_array(data_type, rows)),
            data_type @ DataType::List(element) if element.data_type().is_null() => {
                return Ok(new_null_array(data_type, rows));
            }
            DataType::Struct(fields) => self.structs(cells, rows, fields)?,
            DataType::Map(entries, _) => self.maps(cells, rows, entries)?,
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::ListView(element)
            | DataType::LargeListView(element)
            | DataType::FixedSizeList(element, _) => self.lists(cells, rows, element)?,
            DataType::Dictionary(_, values) => self.array(cells, rows, &as_type(values))?,
            _ => self.scalars(cells, rows, field)?,
        };
        convert(array, cells, field.data_type())
    }
}

/// A field of this type is passed over, and is null whatever it holds. It adds no column to a table.
pub fn unread_type() -> DataType {
    DataType::new_list(DataType::Null, true)
}

/// Casts an array that was built in a kindred type, and finds any value that did not survive.
fn convert(array: ArrayRef, cells: &[Cell], to: &DataType) -> Result<ArrayRef, BadCell> {
    if array.data_type() == to {
        return Ok(array);
    }
    if to.is_null() && array.null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    let converted =
        cast(&array, to).map_err(|error| BadCell::new(cells[0].row, error.to_string()))?;
    let nulls = converted.logical_nulls();
    let is_lost = |cell: &&Cell| {
        array.is_valid(cell.row) && nulls.as_ref().is_some_and(|nulls| nulls.is_null(cell.row))
    };
    match cells.iter().find(is_lost) {
        Some(cell) => {
            Err(BadCell::new(cell.row, format!("{} does not fit the type {to}", quoted(cell.text))))
        }
        None => Ok(converted),
    }
}

/// Checks that a NOT NULL field has a value in each of `rows`.
fn require_values(
    array: &ArrayRef,
    field: &Field,
    mut rows: impl Iterator<Item = usize>,
) -> Result<(), BadCell> {
    let nulls = array.logical_nulls().filter(|_| !field.is_nullable());
    match nulls.and_then(|nulls| rows.find(|&row| nulls.is_null(row))) {
        Some(row) => Err(BadCell::new(row, "a value is missing, and the column is NOT NULL")),
        None => Ok(()),
    }
}

/// The values in one row, if each list has one element.
pub(crate) fn count_leaves(fields: &[FieldRef]) -> usize {
    let leaves = |field: &FieldRef| match field.data_type() {
        DataType::Struct(fields) => count_leaves(fields),
        DataType::List(inner) | DataType::LargeList(inner) | DataType::Map(inner, _) => {
            count_leaves(std::slice::from_ref(inner))
        }
        _ => 1,
    };
    fields.iter().map(leaves).sum()
}

/// For each name, the field that it fills: its namesake, or else one that differs only in case.
pub(crate) fn match_names(names: &[String], fields: &Fields) -> Vec<Option<usize>> {
    // They usually come in the table's order, which spares a short text the hashing.
    if names.len() <= fields.len() && names.iter().zip(fields).all(|(name, it)| name == it.name()) {
        return (0..names.len()).map(Some).collect();
    }
    let mut matches = vec![None; names.len()];
    let mut is_taken = vec![false; fields.len()];
    for fold in [str::to_owned, str::to_lowercase] {
        let free = fields.iter().enumerate().filter(|(index, _)| !is_taken[*index]);
        let mut free: HashMap<_, _> =
            free.map(|(index, field)| (fold(field.name()), index)).collect();
        for (name, found) in names.iter().zip(&mut matches).filter(|(_, found)| found.is_none()) {
            *found = free.remove(&fold(name));
            found.inspect(|&index| is_taken[index] = true);
        }
    }
    matches
}

/// For each field, the name that fills it. Fails with the index of a name that fills none.
pub(crate) fn sources(names: &[String], fields: &Fields) -> Result<Vec<Option<usize>>, usize> {
    let mut sources = vec![None; fields.len()];
    for (name, field) in match_names(names, fields).into_iter().enumerate() {
        sources[field.ok_or(name)?] = Some(name);
    }
    Ok(sources)
}

pub(crate) fn unknown_name(fields: &Fields) -> String {
    let mut names: Vec<_> = fields.iter().take(20).map(|field| quoted(field.name())).collect();
    if fields.len() > names.len() {
        names.push("…".to_owned());
    }
    format!(
        "the table has no such column; it has {}. Add the column to the table, or remove it from \
         the file",
        names.join(", ")
    )
}
