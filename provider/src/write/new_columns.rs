//! Columns that writes add to a table that has opted in, and writes that an `ALTER TABLE` overtakes.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::{DataFusionError, Result, exec_err};
use fulmar_catalog::{CatalogError, Change, Definition, Table, TableId};
use fulmar_exec::files::position_of;
use fulmar_realtime::{StoreError, Transaction};

use super::new_types::{is_untyped, new_type};
use super::{checked_definition, refusal_of};
use crate::Tables;

/// Writes add columns until a table has this many. More are likely to be data used as names.
const GROWN_COLUMNS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 255;

/// A write has a new column, but not the right to add one.
#[derive(Debug, thiserror::Error)]
#[error(
    "permission denied: `{table}` has no column `{column}`, and adding one takes the right ADMIN \
     on the table; ask for it, or leave the column out"
)]
pub struct MayNotAddColumn {
    table: String,
    column: String,
}

/// The definition with a column for each of `given` that it lacks, unless there is none or the table
/// takes none. A field that has no type, as it holds only nulls, adds nothing.
pub(super) fn grown(
    table: &str,
    definition: &Definition,
    given: &Fields,
    has_right: bool,
) -> Result<Option<Definition>> {
    if !definition.options.new_columns {
        return Ok(None);
    }
    let (own, mut grown) = (definition.schema(), None);
    let mut added = Fields::empty();
    for (position, field) in given.iter().enumerate() {
        let name = field.name();
        let is_in_place = own.fields().get(position).is_some_and(|own| own.name() == name);
        let is_among = |fields: &Fields| position_of(fields, name).is_some();
        if is_in_place
            || is_untyped(field.data_type())
            || is_among(own.fields())
            || is_among(&added)
        {
            continue;
        }
        if !has_right {
            let refusal = MayNotAddColumn { table: table.to_owned(), column: name.clone() };
            return Err(DataFusionError::External(Box::new(refusal)));
        }
        if name.is_empty() || name.len() > NAME_BYTES_MAX {
            return exec_err!(
                "a new column of `{table}` needs a name of 1 to {NAME_BYTES_MAX} bytes; rename it"
            );
        }
        let grown = grown.get_or_insert_with(|| definition.clone());
        if grown.columns.len() >= GROWN_COLUMNS_MAX {
            return exec_err!(
                "writes add columns only until a table has {GROWN_COLUMNS_MAX}, so `{table}` cannot \
                 take `{name}`; keep such fields in one column of JSON text, or use ALTER TABLE"
            );
        }
        let field = Arc::new(Field::new(name, new_type(field.data_type()), true));
        added = added.iter().cloned().chain([field.clone()]).collect();
        grown.add_column(field);
    }
    grown.map(checked_definition).transpose()
}

/// Rows that have the columns of `written`, which is `base` or grew from it, under the names that
/// `latest` gives them. A column that has been dropped since is left out.
pub(super) fn renamed(
    batch: &RecordBatch,
    written: &Definition,
    base: &Definition,
    latest: &Definition,
) -> Result<RecordBatch> {
    let kept = written.columns.iter().zip(batch.columns()).filter_map(|(column, array)| {
        let field = match base.position(column.id) {
            Some(_) => &latest.columns[latest.position(column.id)?].field,
            None => &column.field,
        };
        Some((Field::new(field.name(), array.data_type().clone(), true), array.clone()))
    });
    let (fields, arrays): (Vec<_>, Vec<_>) = kept.unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?)
}

impl Tables {
    /// Gives the table those of `fields` that it lacks, if it takes new columns, and returns it.
    pub async fn add_columns(&self, id: TableId, fields: &Fields) -> Result<Table> {
        // Each failure means that another's change has been made, and there can only be so many.
        loop {
            let table = self.table_now(id).await?;
            let has_right = self.requester.may_add_columns;
            let Some(grown) = grown(&table.name, &table.definition, fields, has_right)? else {
                return Ok(table);
            };
            let definition = Arc::new(grown.next_revision());
            match self
                .submit(Transaction::change(Change::AlterTable { table: id, definition }))
                .await
            {
                Err(error) if matches!(refusal_of(&error), Some(CatalogError::Altered(_))) => {}
                outcome => outcome?,
            }
        }
    }

    pub(super) async fn table_now(&self, id: TableId) -> Result<Table> {
        let table = self.snapshot().await?.catalog.table(id).cloned();
        Ok(table.ok_or(StoreError::from(CatalogError::TableDropped))?)
    }
}
