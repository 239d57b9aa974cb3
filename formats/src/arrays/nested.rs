//! Lists, structs and maps, from JSON values. In CSV, such a cell holds JSON text.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use foldhash::HashSet;

use super::{Builder, count_leaves, require_values, sources, unknown_name};
use crate::error::{BadCell, Result, option};
use crate::json::{Key, Members, Object, elements, repeated_key};
use crate::source::{Cell, Syntax};

/// Every key is a value of every object in a list, so a little text can ask for a lot of NULLs.
const NESTED_VALUES_MAX: usize = 64 << 20;

impl Builder<'_> {
    pub(super) fn lists(
        &self,
        cells: &[Cell],
        rows: usize,
        element: &FieldRef,
    ) -> Result<ArrayRef, BadCell> {
        let (lists, nulls) = self.present(cells, rows)?;
        let elements = elements(&lists)?;
        let values = self.of_json().children(&elements, element, "[]")?;
        let offsets = offsets(&elements, rows);
        finish(ListArray::try_new(Arc::clone(element), offsets, values, Some(nulls)))
    }

    pub(super) fn structs(
        &self,
        cells: &[Cell],
        rows: usize,
        fields: &Fields,
    ) -> Result<ArrayRef, BadCell> {
        let (objects, nulls) = self.present(cells, rows)?;
        let members = Members::of(&objects)?;
        let within = |name: &str, bad: BadCell| {
            let row = bad.row;
            bad.within(row, &format!(".{name}"))
        };
        let sources = sources(&members.names, fields).map_err(|name| {
            let bad = BadCell::new(members.columns[name][0].row, unknown_name(fields));
            within(&members.names[name], bad)
        })?;
        let child = |(field, source): (&FieldRef, Option<usize>)| {
            let cells = source.map_or(&[][..], |source| &members.columns[source]);
            let array = self.of_json().array(cells, rows, field);
            array
                .and_then(|array| {
                    require_values(&array, field, nulls.valid_indices()).map(|()| array)
                })
                .map_err(|bad| within(field.name(), bad))
        };
        let children = fields.iter().zip(sources).map(child).collect::<Result<_, _>>()?;
        finish(StructArray::try_new_with_length(fields.clone(), children, Some(nulls), rows))
    }

    pub(super) fn maps(
        &self,
        cells: &[Cell],
        rows: usize,
        entries: &FieldRef,
    ) -> Result<ArrayRef, BadCell> {
        let DataType::Struct(fields) = entries.data_type() else {
            return Err(BadCell::new(0, "the map's entries are not keys and values"));
        };
        let (maps, nulls) = self.present(cells, rows)?;
        let objects = maps.iter().map(|&map| Object::parse(map)).collect::<Result<Vec<_>, _>>()?;
        let (mut keys, mut values, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
        for (&Cell { row, .. }, object) in maps.iter().zip(&objects) {
            for (Key(key), value) in &object.0 {
                if !seen.insert((row, key)) {
                    return Err(BadCell::new(row, repeated_key(key)));
                }
                keys.push(Cell::new(row, key));
                values.push(Cell::new(row, value.get()));
            }
        }
        let children = vec![
            Self { syntax: Syntax::Plain, ..*self }.children(&keys, &fields[0], ".key")?,
            self.of_json().children(&values, &fields[1], ".value")?,
        ];
        let offsets = offsets(&keys, rows);
        finish(StructArray::try_new(fields.clone(), children, None).and_then(|pairs| {
            MapArray::try_new(Arc::clone(entries), offsets, pairs, Some(nulls), false)
        }))
    }

    fn of_json(&self) -> Self {
        Self { syntax: Syntax::Json, ..*self }
    }

    /// The cells that are not NULL, and the rows that they are in.
    fn present<'a>(
        &self,
        cells: &[Cell<'a>],
        rows: usize,
    ) -> Result<(Vec<Cell<'a>>, NullBuffer), BadCell> {
        let (mut present, mut valid) = (Vec::new(), BooleanBufferBuilder::new(rows));
        valid.append_n(rows, false);
        for &cell in cells {
            if self.spelling.value(cell, self.syntax)?.is_some() {
                valid.set_bit(cell.row, true);
                present.push(cell);
            }
        }
        Ok((present, valid.finish().into()))
    }

    /// An array with a value for each cell, where a row may have any number of cells.
    fn children(&self, cells: &[Cell], field: &FieldRef, step: &str) -> Result<ArrayRef, BadCell> {
        if cells.len() * count_leaves(std::slice::from_ref(field)) > NESTED_VALUES_MAX {
            let problem = format!(
                "the lists from here on hold objects with so many different keys that they need \
                 more than {NESTED_VALUES_MAX} values. Keep the column as JSON text with {}",
                option("types", "COLUMN=text")
            );
            return Err(BadCell::new(cells[0].row, problem));
        }
        let numbered: Vec<_> =
            cells.iter().enumerate().map(|(row, cell)| Cell { row, ..*cell }).collect();
        self.column(&numbered, cells.len(), field).map_err(|bad| {
            let row = cells[bad.row].row;
            bad.within(row, step)
        })
    }
}

fn offsets(children: &[Cell], rows: usize) -> OffsetBuffer<i32> {
    let mut lengths = vec![0; rows];
    children.iter().for_each(|child| lengths[child.row] += 1);
    OffsetBuffer::from_lengths(lengths)
}

fn finish<A: arrow::array::Array + 'static>(
    array: Result<A, ArrowError>,
) -> Result<ArrayRef, BadCell> {
    Ok(Arc::new(array.map_err(|error| BadCell::new(0, error.to_string()))?))
}
