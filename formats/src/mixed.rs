//! Columns whose values differ in type, or that some rows lack, as Arrow's unions. A table converts
//! each value from its own type, and gives a row that lacks one the column's default.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, UnionArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::{ArrowError, Result};

/// The name of the member that stands for no value, not even a null.
const ABSENT: &str = "fulmar.absent";

/// Each row has a place, which is a member and a position in that, or else it lacks the column.
pub fn mixed(
    mut members: Vec<ArrayRef>,
    places: impl IntoIterator<Item = Option<(usize, usize)>>,
) -> Result<ArrayRef> {
    let absent = i8::try_from(members.len())
        .map_err(|_| ArrowError::InvalidArgumentError("its values are of too many types".into()))?;
    let place = |(member, position): (usize, usize)| (member as i8, position as i32);
    let (ids, offsets): (Vec<_>, Vec<_>) =
        places.into_iter().map(|given| given.map_or((absent, 0), place)).unzip();
    members.push(Arc::new(NullArray::new(1)));
    let fields = (0..=absent).zip(&members).map(|(id, member)| {
        let name = if id == absent { ABSENT } else { "value" };
        (id, Arc::new(Field::new(name, member.data_type().clone(), true)))
    });
    Ok(Arc::new(UnionArray::try_new(fields.collect(), ids.into(), Some(offsets.into()), members)?))
}

/// Which rows lack the column, if any do.
pub fn absent_rows(column: &dyn Array) -> Option<Vec<bool>> {
    let DataType::Union(fields, _) = column.data_type() else { return None };
    let (union, mut absent) = (column.as_union(), vec![false; column.len()]);
    for (id, field) in fields.iter() {
        let (is_absent, within) = (field.name() == ABSENT, absent_rows(union.child(id).as_ref()));
        for row in (0..union.len()).filter(|row| union.type_id(*row) == id) {
            absent[row] = within.as_ref().map_or(is_absent, |it| it[union.value_offset(row)]);
        }
    }
    absent.contains(&true).then_some(absent)
}
