//! `CREATE TABLE`, `DROP TABLE`, `TRUNCATE` and `RENAME TO`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use fulmar_catalog::{Change, ColumnDefinition, Definition};
use fulmar_exec::files::map_leaves;
use futures::StreamExt;

use super::{create_unless_taken, insert, values};
use crate::materialized::statements::removal;
use crate::planning::{Planner, Source, column_type};
use crate::syntax::{
    Column, CreateTable, Drop, IfTaken, NamedOptions, keep_digits, parse_expression,
};
use crate::{Error, Result, Rows};

pub(crate) async fn create(planner: &Planner<'_>, create: CreateTable) -> Result<Rows> {
    let CreateTable { name, if_taken, columns, options, query } = create;
    create_unless_taken(planner, &name, if_taken, async {
        let is_replaced = if_taken == IfTaken::Replace && planner.is_taken(&name);
        let replaced = is_replaced.then(|| planner.table(&name)).transpose()?.map(|old| old.id);
        replaced.map_or(Ok(()), |old| planner.catalog().check_has_no_views(old))?;
        let (definition, rows) = match query {
            None => (declare(planner, columns, &options)?, None),
            Some(query) if columns.is_empty() => {
                let rows = planner.execute(planner.plan_query(query).await?).await?;
                (infer(&rows.schema(), &options)?, Some(rows.boxed()))
            }
            Some(query) => {
                let definition = declare(planner, columns, &options)?;
                let rows = insert::rows_for(planner, query, &definition.columns).await?;
                (definition, Some(rows))
            }
        };
        Box::pin(super::options::check(planner, &definition)).await?;
        let has_rows = rows.is_some();
        // Rows that arrive after the old table was read must not be removed unseen.
        let is_old = |source: &Source| matches!(source, Source::Named(read) if *read == name);
        let read = replaced.filter(|_| planner.sources().iter().any(is_old));
        let mut tables = planner.tables();
        tables.requester.condition.0.extend(read.map(|id| (id, planner.snapshot().version)));
        let count = tables.create_table(&name, definition, rows, replaced).await?;
        if has_rows { Rows::counted(count) } else { Ok(Rows::done()) }
    })
    .await
}

/// A table with the columns that `CREATE TABLE` lists.
fn declare(
    planner: &Planner<'_>,
    columns: Vec<Column>,
    options: &NamedOptions,
) -> Result<Definition> {
    let mut fields = Vec::new();
    for column in &columns {
        let data_type = column_type(&planner.context, &column.data_type)?;
        fields.push(Arc::new(Field::new(&column.name, data_type, column.is_nullable)));
    }
    let mut definition = define(fields, options)?;
    for (position, column) in columns.iter().enumerate() {
        if let Some(merge) = column.merge {
            let id = definition.columns[position].id;
            super::aggregating::set_merge(&mut definition, id, merge)?;
        }
    }
    for (defined, column) in definition.columns.iter_mut().zip(columns) {
        let Some(default) = column.default else { continue };
        defined.default = Some(checked_default(planner, default, defined).map_err(|cause| {
            Error::new(cause.kind(), format!("in the default of `{}`: {cause}", column.name))
        })?);
    }
    Ok(definition)
}

/// The text to store. It is computed once, so that a bad one fails now and not at some later insert.
pub(super) fn checked_default(
    planner: &Planner,
    text: String,
    column: &ColumnDefinition,
) -> Result<String> {
    let written = parse_expression(&text)?;
    let mut exact = written.clone();
    keep_digits(&mut exact, column.field.data_type());
    values::to_batch(planner, vec![vec![exact.clone()]], std::slice::from_ref(column))?;
    Ok(if exact == written { text } else { exact.to_string() })
}

/// A table for rows of this schema. Every column is nullable, whatever these rows hold. One that
/// has no type, as it holds only nulls, is text.
pub(crate) fn infer(schema: &Schema, options: &NamedOptions) -> Result<Definition> {
    let mut typed =
        |leaf: &DataType| if leaf.is_null() { DataType::Utf8View } else { leaf.clone() };
    let fields = schema.fields().iter().map(|field| {
        let data_type = map_leaves(field.data_type(), &mut typed);
        field.as_ref().clone().with_data_type(data_type).with_nullable(true)
    });
    define(fields.map(Arc::new).collect(), options)
}

fn define(fields: Vec<FieldRef>, options: &NamedOptions) -> Result<Definition> {
    let mut names = HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !names.insert(field.name())) {
        let name = twice.name();
        return Err(Error::invalid(format!("two columns are named `{name}`; rename one")));
    }
    let mut definition = Definition::new(fields);
    let options = options.iter().map(|(name, text)| (&**name, Some(&**text)));
    super::options::apply(&mut definition, options)?;
    Ok(definition)
}

pub(crate) async fn drop(planner: &Planner<'_>, drop: Drop, cascades: bool) -> Result<Rows> {
    let names: BTreeSet<_> = drop.names.iter().collect();
    let names = names.into_iter().filter(|name| !drop.if_exists || planner.is_taken(name));
    let mut changes = Vec::new();
    for name in names {
        let table = planner.table(name)?;
        changes.extend(table.views.iter().filter(|_| cascades).map(|view| removal(view)));
        changes.push(Change::DropTable { table: table.id });
    }
    planner.commit(changes).await?;
    Ok(Rows::done())
}

pub(crate) async fn rename(planner: &Planner<'_>, table: &str, name: String) -> Result<Rows> {
    planner.commit(vec![Change::RenameTable { table: planner.table(table)?.id, name }]).await?;
    Ok(Rows::done())
}

pub(crate) async fn truncate(planner: &Planner<'_>, names: &[String]) -> Result<Rows> {
    let changes = names.iter().map(|name| Ok(Change::Truncate { table: planner.table(name)?.id }));
    planner.commit(changes.collect::<Result<_>>()?).await?;
    Ok(Rows::done())
}
