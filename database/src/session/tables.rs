//! Lists tables, and writes Arrow's batches to them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmar_catalog::CatalogError;
use fulmar_provider::{Batches, Matching};
use futures::{Stream, StreamExt, TryStreamExt};

use super::Session;
use super::run::without_panics;
use crate::activity::{Running, Ticket};
use crate::database::Call;
use crate::planning::Planner;
use crate::stack::poll_with_room;
use crate::statements::tables;
use crate::syntax::quote;
use crate::{Error, Outcome, Result, Rows};

/// A table or a view.
#[derive(Clone, Debug)]
pub struct TableInfo {
    pub name: String,
    /// It is empty for a view that no longer plans.
    pub schema: SchemaRef,
    /// A view's query.
    pub view: Option<String>,
    /// For each column, the SQL of its default.
    pub defaults: Vec<Option<String>>,
    /// Zero for a view.
    pub rows: u64,
}

/// What [`Session::write_table`] does, as the table is there or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// It must be there.
    Append,
    /// It must not.
    Create,
    CreateOrAppend,
    /// Any table of that name is replaced, in one step.
    Replace,
}

impl Session {
    /// The tables and views that the session may see, by name.
    #[inline(never)]
    pub fn tables(&self) -> Call<'_, Vec<TableInfo>> {
        Box::pin(async move {
            let planner = self.planner().await?;
            let mut all = Vec::new();
            for table in planner.catalog().tables().filter(|table| planner.may_see(&table.name)) {
                let columns = table.definition.columns.iter();
                all.push(TableInfo {
                    name: table.name.clone(),
                    schema: table.definition.schema(),
                    view: None,
                    defaults: columns.map(|column| column.default.clone()).collect(),
                    rows: planner.snapshot().live_rows(table.id),
                });
            }
            for (name, query) in planner.catalog().views().filter(|(name, _)| planner.may_see(name))
            {
                let schema = schema_of(&planner, name).await.unwrap_or(Rows::done().schema());
                let (name, view) = (name.to_owned(), Some(query.to_owned()));
                let defaults = vec![None; schema.fields().len()];
                all.push(TableInfo { name, schema, view, defaults, rows: 0 });
            }
            all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
            Ok(all)
        })
    }

    /// The columns of a table or view.
    #[inline(never)]
    pub fn table_schema<'a>(&'a self, name: &'a str) -> Call<'a, SchemaRef> {
        Box::pin(async move { schema_of(&self.planner().await?, name).await })
    }

    /// While this stays the same, so do the tables' columns, the views, and the user's rights.
    #[inline(never)]
    pub fn catalog_version(&self) -> Call<'_, u64> {
        Box::pin(async move { Ok(self.planner().await?.snapshot().catalog_version.0) })
    }

    /// Adds rows, all or none, matching columns by name. Returns their number once durable.
    pub async fn insert_stream(
        &self,
        table: &str,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        self.write_table(table, Rows::done().schema(), WriteMode::Append, batches).await
    }

    /// As [`Self::insert_stream`]. A table that is created takes its columns from `schema`.
    pub async fn write_table(
        &self,
        table: &str,
        schema: SchemaRef,
        mode: WriteMode,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        self.write_batches(table, schema, mode, batches.err_into().boxed()).await
    }

    #[inline(never)]
    fn write_batches<'a>(
        &'a self,
        table: &'a str,
        schema: SchemaRef,
        mode: WriteMode,
        batches: Batches,
    ) -> Call<'a, u64> {
        Box::pin(async move {
            let running = self.begin_write(table);
            let write = self.write(table, schema, mode, batches, &running);
            let outcome = without_panics(write).await;
            self.end_write(running, outcome)
        })
    }

    async fn write(
        &self,
        name: &str,
        schema: SchemaRef,
        mode: WriteMode,
        batches: Batches,
        ticket: &Arc<Ticket>,
    ) -> Result<u64> {
        self.spend()?;
        let planner = self.planner().await?;
        let name = &planner.stored_name(name);
        let batches = self.in_turn(ticket, batches);
        let replaced = match (mode, planner.is_taken(name)) {
            (WriteMode::Append, _) | (WriteMode::CreateOrAppend, true) => {
                let table = planner.writable(name)?;
                return Ok(planner.tables().insert(table, batches, Matching::ByName).await?);
            }
            (WriteMode::Create, true) => return Err(CatalogError::NameTaken(name.clone()).into()),
            (WriteMode::Replace, true) => Some(planner.table(name)?.id),
            (_, false) if name.is_empty() => return Err(Error::invalid("a table needs a name")),
            (_, false) => None,
        };
        planner.check_may_create(name, replaced.is_some())?;
        let definition = tables::infer(&schema, &Vec::new())?;
        Ok(planner.tables().create_table(name, definition, Some(batches), replaced).await?)
    }

    /// The same batches, until the statement is stopped. A client's large write waits for a turn,
    /// since each one holds buffers.
    pub(super) fn in_turn(&self, ticket: &Arc<Ticket>, batches: Batches) -> Batches {
        let (database, batches) = (self.shared(), ticket.watch(batches).boxed());
        if self.0.caller.client.is_none() {
            return batches;
        }
        let small_bytes = database.options.write.logged_bytes_max;
        database.admission.writes.past(small_bytes, ticket, batches)
    }

    pub(super) fn begin_write(&self, table: &str) -> Running {
        self.begin(&format!("COPY {} FROM STDIN", quote(table)).into())
    }

    pub(super) fn end_write(&self, running: Running, outcome: Result<u64>) -> Result<u64> {
        match self.end(running, outcome.and_then(Rows::counted))?.outcome() {
            Outcome::Count(count) => Ok(count),
            _ => unreachable!("it was given a count"),
        }
    }
}

async fn schema_of(planner: &Planner<'_>, name: &str) -> Result<SchemaRef> {
    let table = planner.catalog().table_named(&planner.stored_name(name));
    // Those who may only write need the columns too.
    if let Some(table) = table.filter(|table| planner.may_see(&table.name)) {
        return Ok(table.definition.schema());
    }
    let provider = poll_with_room(planner.provider(name)).await?;
    Ok(match provider.get_logical_plan() {
        Some(view) => planner.analyze(view.into_owned())?.schema().inner().clone(),
        None => provider.schema(),
    })
}
