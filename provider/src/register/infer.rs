//! The one schema that holds every one of some Parquet files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use fulmar_exec::files::{Footer, position_of, widens};
use itertools::Itertools;

use super::FoundFile;
use super::hive::inferred_type;
use crate::write::column_type;

/// A file's columns, as a table would have them.
pub(super) fn file_fields(file: &FoundFile, footer: &Footer) -> Result<Fields> {
    if let Some(name) = footer.fields().iter().map(|field| field.name()).duplicates().next() {
        return exec_err!(
            "{} has two columns named `{name}`; write it again with one",
            file.address
        );
    }
    let fields = footer.fields().iter().enumerate().map(|(position, field)| {
        let data_type = column_type(&footer.natural_type(position), 0).map_err(|problem| {
            exec_datafusion_err!(
                "cannot read column `{}` of {}: {problem}",
                field.name(),
                file.address
            )
        })?;
        Ok(Field::new(field.name(), relaxed(&data_type), true))
    });
    fields.collect()
}

/// The columns in the order in which they first appear, and then those of folders.
pub(super) fn united(files: &[(&FoundFile, &Fields)]) -> Result<Fields> {
    let mut all = Fields::empty();
    for (file, fields) in files.iter().dedup_by(|a, b| a.1 == b.1) {
        all = common_fields(&all, fields).map_err(|(known, field)| {
            let (name, address) = (field.name(), &file.address);
            exec_datafusion_err!(
                "column `{name}` is {} in {address}, but {known} in the files before it; \
                 read them apart, and cast it",
                field.data_type()
            )
        })?;
    }
    let folders = || files.iter().flat_map(|(file, _)| &file.folders);
    let values: HashMap<_, Vec<_>> = folders()
        .filter_map(|folder| Some((&folder.column, folder.value.as_deref()?)))
        .into_group_map();
    for name in folders().map(|folder| &folder.column).unique() {
        if position_of(&all, name).is_none() {
            let data_type = inferred_type(values.get(name).map_or(&[], Vec::as_slice));
            all =
                all.iter().cloned().chain([Arc::new(Field::new(name, data_type, true))]).collect();
        }
    }
    Ok(all)
}

/// The type with nulls allowed and the usual names throughout, as writers differ in both.
fn relaxed(data_type: &DataType) -> DataType {
    let item = |item: &FieldRef| Arc::new(Field::new_list_field(relaxed(item.data_type()), true));
    match data_type {
        List(field) => List(item(field)),
        LargeList(field) => LargeList(item(field)),
        FixedSizeList(field, length) => FixedSizeList(item(field), *length),
        Struct(fields) => Struct(
            fields.iter().map(|f| Field::new(f.name(), relaxed(f.data_type()), true)).collect(),
        ),
        Map(..) => match sides(data_type) {
            Some((key, value)) => map_of(relaxed(key), relaxed(value)),
            None => data_type.clone(),
        },
        plain => plain.clone(),
    }
}

fn sides(map: &DataType) -> Option<(&DataType, &DataType)> {
    let Map(entries, _) = map else { return None };
    let Struct(sides) = entries.data_type() else { return None };
    sides.iter().map(|side| side.data_type()).collect_tuple()
}

fn map_of(key: DataType, value: DataType) -> DataType {
    let (key, value) = (Field::new("key", key, false), Field::new("value", value, true));
    Field::new_map("", "entries", key, value, false, true).data_type().clone()
}

/// `Err` is a field of `more` and the type with which it clashes.
fn common_fields(known: &Fields, more: &Fields) -> Result<Fields, (DataType, FieldRef)> {
    let mut all = known.to_vec();
    // Two of one file's columns stay apart, even if they differ only in case.
    let is_taken = |position: &usize, field: &Field| {
        known[*position].name() != field.name() && more.find(known[*position].name()).is_some()
    };
    for field in more {
        match position_of(known, field.name()).filter(|position| !is_taken(position, field)) {
            Some(position) => {
                let known = known[position].as_ref().clone();
                let common = common_type(known.data_type(), field.data_type());
                let common = common.ok_or_else(|| (known.data_type().clone(), field.clone()))?;
                all[position] = Arc::new(known.with_data_type(common));
            }
            None => all.push(field.clone()),
        }
    }
    Ok(all.into())
}

fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    match (a, b) {
        (Struct(a), Struct(b)) => common_fields(a, b).ok().map(Struct),
        (
            List(a) | LargeList(a) | FixedSizeList(a, _),
            List(b) | LargeList(b) | FixedSizeList(b, _),
        ) if a != b => Some(DataType::new_list(common_type(a.data_type(), b.data_type())?, true)),
        (FixedSizeList(item, _), List(_) | LargeList(_) | FixedSizeList(..)) if a != b => {
            Some(List(item.clone()))
        }
        (Map(..), Map(..)) => {
            let (a, b) = sides(a).zip(sides(b))?;
            Some(map_of(common_type(a.0, b.0)?, common_type(a.1, b.1)?))
        }
        _ if widens(b, a) => Some(a.clone()),
        _ if widens(a, b) => Some(b.clone()),
        _ => binary_numeric_coercion(a, b).filter(|common| widens(a, common) && widens(b, common)),
    }
}
