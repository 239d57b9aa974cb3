//! What an aggregating table's definition must hold to, so that merging its deltas is always right.

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use fulmar_catalog::{ColumnDefinition, Definition, Merge, Value};
use fulmar_exec::merge::sketch_of;
use itertools::Itertools;

/// Refuses a key or a merge function that does not fit the columns or the other options.
pub(super) fn check(definition: &Definition) -> Result<()> {
    if !definition.is_aggregating() {
        return Ok(());
    }
    if definition.key_positions().count() < definition.key.len() {
        return plan_err!("the key names a column that the table lacks");
    }
    for column in &definition.columns {
        match definition.is_key(column.id) {
            true => check_key_column(column)?,
            false => check_merge(column)?,
        }
    }
    let (layout, options) = (&definition.layout, &definition.options);
    let sorted = layout.sort_by.iter().map(|key| (key.column, key.descending)).sorted();
    if !sorted.eq(definition.key.iter().map(|column| (*column, false)).sorted()) {
        return plan_err!(
            "an aggregating table is sorted by its key, so sort_by can only list the key's columns \
             in another order, without DESC; or leave it out"
        );
    }
    let partitioned = layout.partition_by.iter().map(|part| ("partition_by", part.column));
    for (option, id) in partitioned.chain(options.time_column.map(|id| ("time_column", id))) {
        if let Some(at) = definition.position(id).filter(|_| !definition.is_key(id)) {
            return plan_err!(
                "{option} uses `{}`, which can differ between the rows that are written for one \
                 key; use a column of the key, or add this one to it",
                definition.columns[at].field.name()
            );
        }
    }
    if options.compact_with.is_some() {
        return plan_err!(
            "compact_with would see only some of the rows that are written for a key; use it on a \
             table without a key"
        );
    }
    Ok(())
}

fn check_key_column(column: &ColumnDefinition) -> Result<()> {
    let (name, data_type) = (column.field.name(), column.field.data_type());
    if data_type.is_floating() {
        return plan_err!(
            "`{name}` cannot be part of the key, since floats that look equal often are not; make \
             it a DECIMAL or an integer"
        );
    }
    if !Value::covers(data_type) {
        return plan_err!(
            "`{name}` is {data_type}, and cannot be part of the key; use a plain column: an integer, \
             a decimal of up to 38 digits, a date, a time, a boolean, a string or bytes"
        );
    }
    Ok(())
}

fn check_merge(column: &ColumnDefinition) -> Result<()> {
    let data_type = column.field.data_type();
    let needed = match column.merge {
        Merge::Sum if !data_type.is_numeric() => "an integer, a decimal or a float",
        Merge::Min | Merge::Max if !is_plain(data_type) => {
            "a column that is no list, struct or map"
        }
        merge if sketch_of(merge).is_some() && !is_bytea(data_type) => "a BYTEA of sketches",
        _ => return Ok(()),
    };
    plan_err!(
        "cannot merge `{}`, which is {data_type}, by {}: that takes {needed}; use first or last",
        column.field.name(),
        column.merge.name()
    )
}

fn is_bytea(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

fn is_plain(data_type: &DataType) -> bool {
    !data_type.is_nested() && !data_type.is_null()
}
