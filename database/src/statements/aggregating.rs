//! An aggregating table's `key` and `merge`, to and from text.

use datafusion::common::ScalarValue;
use fulmar_catalog::{ColumnDefinition, ColumnId, Definition, Merge, SortKey};
use fulmar_exec::merge::sketch_of;
use itertools::Itertools;

use super::layout;
use crate::syntax::parse_merges;
use crate::{Error, Result};

const REBUILD: &str = "copy the rows with CREATE OR REPLACE TABLE … WITH (key = …) AS SELECT";

/// Sets the option `key`, or without a value resets it.
pub(super) fn set_key(definition: &mut Definition, text: Option<&str>) -> Result<()> {
    let key = text.map(|text| layout::columns(definition, text)).transpose()?.unwrap_or_default();
    if let Some(twice) = key.iter().duplicates().next() {
        return Err(listed_twice(definition, *twice));
    }
    definition.key = key;
    Ok(())
}

/// Sets the option `merge`, or without a value resets it. The key must have been set.
pub(super) fn set_merges(definition: &mut Definition, text: Option<&str>) -> Result<()> {
    let mut merges = Vec::new();
    for (name, merge) in text.map(parse_merges).transpose()?.unwrap_or_default() {
        merges.push((layout::named(definition, &name)?.id, merge));
    }
    if let Some(twice) = merges.iter().map(|(id, _)| id).duplicates().next() {
        return Err(listed_twice(definition, *twice));
    }
    definition.columns.iter_mut().for_each(|column| column.merge = Merge::default());
    merges.into_iter().try_for_each(|(id, merge)| set_merge(definition, id, merge))
}

/// Gives a column its merge function.
pub(super) fn set_merge(definition: &mut Definition, id: ColumnId, merge: Merge) -> Result<()> {
    let name = layout::name(definition, id);
    let (is_aggregating, is_key) = (definition.is_aggregating(), definition.is_key(id));
    let Some(column) = definition.columns.iter_mut().find(|it| it.id == id) else { return Ok(()) };
    let problem = if !is_aggregating {
        "the table has no key to merge rows by; create it WITH (key = 'a, b')"
    } else if is_key {
        "it is part of the key; leave out its merge function"
    } else if ![Merge::default(), merge].contains(&column.merge) {
        "the option merge gives it another function; name just one"
    } else {
        column.merge = merge;
        return Ok(());
    };
    Err(Error::invalid(format!("`{name}` cannot be merged by {}: {problem}", merge.name())))
}

/// An aggregating table without a `sort_by` is sorted by its key as that is listed.
pub(super) fn sort_by_key(definition: &mut Definition) {
    if definition.layout.sort_by.is_empty() {
        let ascending = |column: &ColumnId| SortKey { column: *column, descending: false };
        definition.layout.sort_by = definition.key.iter().map(ascending).collect();
    }
}

/// Rows have been merged already, by when they happened to be flushed and compacted.
pub(super) fn check_is_kept(old: &Definition, new: &Definition) -> Result<()> {
    if old.key != new.key {
        return Err(Error::unsupported("changing a table's key", REBUILD));
    }
    match old.columns.iter().zip(&new.columns).all(|(old, new)| old.merge == new.merge) {
        true => Ok(()),
        false => Err(Error::unsupported("changing a column's merge function", REBUILD)),
    }
}

pub(super) fn check_may_drop(definition: &Definition, column: &ColumnDefinition) -> Result<()> {
    let feature = format!("dropping `{}`, which is part of the key,", column.field.name());
    if definition.is_key(column.id) { Err(Error::unsupported(feature, REBUILD)) } else { Ok(()) }
}

/// Each stored delta is given a new column's default, so a sum of any other than zero would depend
/// on how many of them a key still had.
pub(super) fn check_initial(column: &ColumnDefinition) -> Result<()> {
    if column.initial.is_some() && sketch_of(column.merge).is_some() {
        return Err(Error::invalid(format!(
            "the default of `{}` would be merged once for every row that has been written for a \
             key; leave it out, and then set it with UPDATE",
            column.field.name()
        )));
    }
    let Some(initial) = column.initial.as_ref().filter(|_| column.merge == Merge::Sum) else {
        return Ok(());
    };
    let is_zero = |zero: ScalarValue| {
        ScalarValue::try_from_array(initial, 0).is_ok_and(|value| value == zero)
    };
    // A type that has no zero is refused for `sum` anyway.
    if ScalarValue::new_zero(initial.data_type()).ok().is_none_or(is_zero) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the default of `{}` would be added once for every row that has been written for a key; \
         give it DEFAULT 0 or none, and then set it with UPDATE",
        column.field.name()
    )))
}

pub(super) fn key_text(definition: &Definition) -> Option<String> {
    layout::join(definition.key.iter().map(|id| layout::name(definition, *id)))
}

/// It leaves out the columns that are merged by `last`.
pub(super) fn merge_text(definition: &Definition) -> Option<String> {
    let merged = definition.columns.iter().filter(|column| column.merge != Merge::default());
    let text =
        |it: &ColumnDefinition| format!("{} {}", layout::name(definition, it.id), it.merge.name());
    layout::join(merged.map(text))
}

fn listed_twice(definition: &Definition, id: ColumnId) -> Error {
    Error::invalid(format!("`{}` is listed twice", layout::name(definition, id)))
}
