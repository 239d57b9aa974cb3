//! The table that holds the messages which a source could not turn into rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fulmar_catalog::{Change, Definition, TableId};
use fulmar_provider::checked_definition;

use crate::planning::Planner;
use crate::{Error, Result};

pub(super) fn schema() -> SchemaRef {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let columns = [
        ("source_name", DataType::Utf8View),
        ("topic", DataType::Utf8View),
        ("kafka_partition", DataType::Int32),
        ("kafka_offset", DataType::Int64),
        ("kafka_time", time.clone()),
        ("key", DataType::Binary),
        ("payload", DataType::Binary),
        ("field", DataType::Utf8View),
        ("error", DataType::Utf8View),
        ("failed_at", time),
    ];
    Arc::new(Schema::new(columns.map(|(name, of)| Field::new(name, of, true)).to_vec()))
}

/// The table of this name, and the change that creates it if it is missing.
pub(super) fn table(planner: &Planner, name: &str) -> Result<(TableId, Option<Change>)> {
    let wanted = checked_definition(Definition::new(schema().fields().iter().cloned()))?;
    if !planner.is_taken(name) {
        let (table, definition) = (TableId(super::statements::new_id(planner)), Arc::new(wanted));
        return Ok((table, Some(Change::CreateTable { table, name: name.to_owned(), definition })));
    }
    let table = planner.table(name)?;
    for column in wanted.columns.iter().map(|column| &column.field) {
        let found = table.definition.column_named(column.name());
        if found.is_none_or(|found| found.field != *column) {
            return Err(Error::invalid(format!(
                "`{name}` is not a table of dead letters, since its column `{}` is missing or \
                 differs; name a new table with the option `dead_letters`",
                column.name()
            )));
        }
    }
    Ok((table.id, None))
}
