//! Which tables files can hold. Checking at `CREATE` means that no flush fails later.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{FieldRef, Fields, IntervalUnit};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use fulmar_catalog::{ColumnId, Definition, Transform};
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// Arrow's schema format, which the log and the files' footers use, stops at 64 levels in all.
const DEPTH_MAX: usize = 32;

/// The definition with each column in the type that tables give it, or why there can be none.
pub fn checked_definition(mut definition: Definition) -> Result<Definition> {
    if definition.columns.is_empty() {
        return plan_err!("a table needs at least one column");
    }
    let mut names = HashSet::new();
    for column in &mut definition.columns {
        let name = column.field.name().clone();
        // Scans give such names to their parameters and to rows' addresses.
        if name.starts_with('\0') {
            return plan_err!("a column's name cannot start with a NUL; give it another name");
        }
        column.field = column_field(&column.field, 0).map_err(|problem| {
            plan_datafusion_err!("column `{name}` cannot be stored: {problem}")
        })?;
        if let Some(name) = names.replace(name) {
            return plan_err!("two columns are named `{name}`; give one another name");
        }
    }
    let field = |id: ColumnId| match definition.position(id) {
        Some(position) => Ok(&definition.columns[position].field),
        None => plan_err!("the layout names column {id}, which the table lacks"),
    };
    super::aggregating::check(&definition)?;
    for key in &definition.layout.sort_by {
        let field = field(key.column)?;
        if field.data_type().is_nested() {
            return plan_err!(
                "cannot sort by `{}`, which is a list, struct or map; choose a plain column",
                field.name()
            );
        }
    }
    for part in &definition.layout.partition_by {
        let field = field(part.column)?;
        if let Some(needed) = unmet_need(part.transform, field.data_type()) {
            let (name, data_type) = (field.name(), field.data_type());
            return plan_err!(
                "cannot partition by `{name}`, which is {data_type}: it takes {needed}"
            );
        }
    }
    Ok(definition)
}

fn unmet_need(transform: Transform, data_type: &DataType) -> Option<&'static str> {
    let is_dated = matches!(data_type, Timestamp(..) | Date32);
    let is_plain = is_dated
        || data_type.is_integer()
        || data_type.is_string()
        || matches!(data_type, Boolean | Binary | LargeBinary | BinaryView | Decimal128(..));
    match transform {
        Transform::Hour | Transform::Day | Transform::Month if !is_dated => {
            Some("a date or timestamp")
        }
        Transform::Bucket(0) => Some("at least one bucket"),
        _ if !is_plain => Some("a boolean, integer, decimal, string, date or timestamp"),
        _ => None,
    }
}

/// The type that a table gives a column of `data_type`. Encodings are the store's business, so a
/// dictionary becomes its values.
pub(crate) fn column_type(data_type: &DataType, depth: usize) -> Result<DataType, String> {
    if depth > DEPTH_MAX {
        return Err(format!("it is nested more than {DEPTH_MAX} levels deep; flatten it"));
    }
    let child = |field| column_field(field, depth + 1);
    Ok(match data_type {
        Dictionary(_, values) => column_type(values, depth + 1)?,
        RunEndEncoded(_, values) => column_type(values.data_type(), depth + 1)?,
        Date64 => Date32,
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Union(..) => return Err("Parquet has no unions; use a struct".into()),
        FixedSizeBinary(..=0) | FixedSizeList(_, ..=0) => {
            return Err("Parquet has no values of length zero; use a variable length".into());
        }
        Decimal32(_, ..0) | Decimal64(_, ..0) | Decimal128(_, ..0) | Decimal256(_, ..0) => {
            return Err("Parquet has no decimals of negative scale; use scale 0".into());
        }
        Struct(fields) if fields.is_empty() => {
            return Err("Parquet has no structs without fields; leave it out".into());
        }
        Struct(fields) => match fields.iter().map(|field| field.name()).duplicates().next() {
            Some(name) => return Err(format!("two of its fields are named `{name}`; rename one")),
            None => Struct(fields.iter().map(child).collect::<Result<Fields, _>>()?),
        },
        List(item) | ListView(item) => List(child(item)?),
        LargeList(item) | LargeListView(item) => LargeList(child(item)?),
        FixedSizeList(item, length) => FixedSizeList(child(item)?, *length),
        Map(entries, sorted) => Map(child(entries)?, *sorted),
        plain => plain.clone(),
    })
}

fn column_field(field: &FieldRef, depth: usize) -> Result<FieldRef, String> {
    let data_type = column_type(field.data_type(), depth)?;
    let is_nullable = field.is_nullable() || data_type.is_null();
    let mut field = field.as_ref().clone().with_data_type(data_type).with_nullable(is_nullable);
    // Ids from another file would clash with the table's own.
    field.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY);
    Ok(Arc::new(field))
}
