//! `CREATE TABLE`, `DROP TABLE` and `TRUNCATE`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::logical_expr::{LogicalPlanBuilder, cast};
use fulmar_catalog::{Change, Definition};
use futures::{StreamExt, TryStreamExt};

use super::{create_unless_taken, insert, is_taken, layout};
use crate::planning::{Planner, column_type, plan_constant};
use crate::syntax::{Column, CreateTable, Drop, IfTaken, NamedOptions};
use crate::{Error, Result, Rows};

pub(crate) async fn create(planner: &Planner<'_>, create: CreateTable) -> Result<Rows> {
    let CreateTable { name, if_taken, columns, options, query } = create;
    create_unless_taken(planner, &name, if_taken, async {
        let is_replaced = if_taken == IfTaken::Replace && is_taken(planner.catalog(), &name);
        let replaced = is_replaced.then(|| planner.table(&name)).transpose()?.map(|old| old.id);
        let (definition, rows) = match query {
            None => (declare(planner, columns, &options).await?, None),
            Some(query) if columns.is_empty() => {
                let rows = planner.execute(planner.plan_query(query, None).await?).await?;
                (infer(&rows.schema(), &options)?, Some(rows))
            }
            Some(query) => {
                let definition = declare(planner, columns, &options).await?;
                let plan = insert::plan_rows(planner, query, &definition.columns).await?;
                (definition, Some(planner.execute(plan).await?))
            }
        };
        let has_rows = rows.is_some();
        let tables = &planner.database.tables;
        let count =
            tables.create_table(&name, definition, rows.map(StreamExt::boxed), replaced).await?;
        if has_rows { Rows::counted(count) } else { Ok(Rows::done()) }
    })
    .await
}

/// A table with the columns that `CREATE TABLE` lists.
async fn declare(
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
    for (defined, column) in definition.columns.iter_mut().zip(columns) {
        let Some(default) = column.default else { continue };
        let default = insert::exact_text(default, &defined.field)?;
        try_default(planner, &default, &defined.field).await.map_err(|cause| {
            Error::new(cause.kind(), format!("in the default of `{}`: {cause}", column.name))
        })?;
        defined.default = Some(default);
    }
    Ok(definition)
}

/// Computes a default once, so that a bad one fails now and not at some later insert.
async fn try_default(planner: &Planner<'_>, default: &str, field: &Field) -> Result<()> {
    let value = cast(plan_constant(&planner.context, default)?, field.data_type().clone());
    let plan = LogicalPlanBuilder::empty(true).project([value])?.build()?;
    Ok(planner.execute(plan).await?.try_for_each(|_| async { Ok(()) }).await?)
}

/// A table for rows of this schema. Every column is nullable, whatever these rows hold.
pub(crate) fn infer(schema: &Schema, options: &NamedOptions) -> Result<Definition> {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    define(fields.map(Arc::new).collect(), options)
}

fn define(fields: Vec<FieldRef>, options: &NamedOptions) -> Result<Definition> {
    let mut names = HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !names.insert(field.name())) {
        let name = twice.name();
        return Err(Error::invalid(format!("two columns are named `{name}`; rename one")));
    }
    let mut definition = Definition::new(fields);
    definition.layout = layout::from_options(&definition, options)?;
    Ok(definition)
}

pub(crate) async fn drop(planner: &Planner<'_>, drop: Drop) -> Result<Rows> {
    let names: BTreeSet<_> = drop.names.iter().collect();
    let names =
        names.into_iter().filter(|name| !drop.if_exists || is_taken(planner.catalog(), name));
    let changes = names.map(|name| Ok(Change::DropTable { table: planner.table(name)?.id }));
    planner.commit(changes.collect::<Result<_>>()?).await?;
    Ok(Rows::done())
}

pub(crate) async fn truncate(planner: &Planner<'_>, names: &[String]) -> Result<Rows> {
    let changes = names.iter().map(|name| Ok(Change::Truncate { table: planner.table(name)?.id }));
    planner.commit(changes.collect::<Result<_>>()?).await?;
    Ok(Rows::done())
}
