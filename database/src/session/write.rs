//! Writes Arrow's batches to a table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fulmar_catalog::CatalogError;
use fulmar_provider::{Batches, Matching, WriteKey, Written};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::Session;
use super::run::without_panics;
use crate::activity::{Running, Ticket};
use crate::admission::HeldTurn;
use crate::database::Call;
use crate::statements::tables;
use crate::syntax::quote;
use crate::{Error, Result, Rows};

/// A write that has brought more than this waits for a turn before it brings the rest.
const SMALL_BYTES_MAX: usize = 2 << 20;

/// What [`Session::write_table`] does, as the table is there or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// It must be there.
    #[default]
    Append,
    /// It must not.
    Create,
    CreateOrAppend,
    /// Any table of that name is replaced, in one step.
    Replace,
}

/// Where batches go, and how.
#[derive(Clone, Debug, Default)]
pub struct Destination {
    pub table: String,
    pub mode: WriteMode,
    /// The columns of a table that has to be created.
    pub schema: Option<SchemaRef>,
    /// With an idempotency key, a retry adds nothing and is answered as the first call was.
    pub key: Option<String>,
    /// Whether the batches' columns are all of the table's, in order, whatever their names.
    pub is_by_position: bool,
}

impl Session {
    /// Adds rows, all or none, matching columns by name. Returns their number once durable.
    pub async fn insert_stream(
        &self,
        table: &str,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        let to = Destination { table: table.to_owned(), ..Destination::default() };
        Ok(self.write(to, batches).await?.rows)
    }

    /// As [`Self::insert_stream`]. A table that is created takes its columns from `schema`.
    pub async fn write_table(
        &self,
        table: &str,
        schema: SchemaRef,
        mode: WriteMode,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        let (table, schema) = (table.to_owned(), Some(schema));
        let to = Destination { table, mode, schema, ..Destination::default() };
        Ok(self.write(to, batches).await?.rows)
    }

    /// Adds rows, all or none, and returns once they are durable.
    pub async fn write(
        &self,
        to: Destination,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<Written> {
        self.start_write(to, batches.err_into().boxed()).await
    }

    #[inline(never)]
    fn start_write(&self, to: Destination, batches: Batches) -> Call<'_, Written> {
        Box::pin(async move {
            let running = self.begin_write(&to.table);
            let outcome = without_panics(self.write_batches(to, batches, &running)).await;
            self.end_write(running, outcome)
        })
    }

    async fn write_batches(
        &self,
        to: Destination,
        batches: Batches,
        ticket: &Arc<Ticket>,
    ) -> Result<Written> {
        self.spend()?;
        let planner = self.planner().await?;
        let (name, key) = (&planner.stored_name(&to.table), to.key.map(WriteKey::of_rows));
        let (key, turn) = (key.transpose()?, HeldTurn::default());
        let mut batches = self.in_turn(ticket, &turn, batches);
        let is_taken = planner.is_taken(name);
        if to.mode == WriteMode::Append || to.mode == WriteMode::CreateOrAppend && is_taken {
            let table = planner.writable(name)?;
            let matching = if to.is_by_position { Matching::ByPosition } else { Matching::ByName };
            let tables = planner.tables_for(table);
            return Ok(tables.insert_once(table, batches, matching, key.as_ref()).await?);
        }
        let tables = planner.tables();
        // The table may be the one that an earlier attempt made.
        if let Some(key) = key.as_ref().filter(|_| is_taken) {
            let take = || std::mem::replace(&mut batches, stream::empty().boxed());
            if let Some(repeat) = tables.repeat_of(planner.writable(name)?.id, key, take).await? {
                return Ok(repeat);
            }
        }
        let replaced = match (to.mode, is_taken) {
            (WriteMode::Replace, true) => Some(planner.table(name)?.id),
            (_, true) => return Err(CatalogError::NameTaken(name.clone()).into()),
            (_, false) if name.is_empty() => return Err(Error::invalid("a table needs a name")),
            (_, false) => None,
        };
        planner.check_may_create(name, replaced.is_some())?;
        let schema = to.schema.ok_or_else(|| Error::invalid("a new table needs a schema"))?;
        let definition = tables::infer(&schema, &Vec::new())?;
        let create =
            tables.create_table_with_key(name, definition, Some(batches), replaced, key.as_ref());
        Ok(Written { rows: Box::pin(create).await?, is_repeat: false })
    }

    /// The same batches, until the statement is stopped. A large write waits for a turn, since each
    /// one holds buffers.
    pub(super) fn in_turn(
        &self,
        ticket: &Arc<Ticket>,
        turn: &HeldTurn,
        batches: Batches,
    ) -> Batches {
        let database = self.shared();
        if self.0.caller.client.is_none() {
            return ticket.watch(database.large_writes.in_turn(batches)).boxed();
        }
        let small_bytes = database.options.write.logged_bytes_max.min(SMALL_BYTES_MAX);
        database.admission.writes.past(small_bytes, ticket, turn, ticket.watch(batches).boxed())
    }

    pub(super) fn begin_write(&self, table: &str) -> Running {
        self.begin(&format!("COPY {} FROM STDIN", quote(table)).into())
    }

    pub(super) fn end_write(&self, running: Running, outcome: Result<Written>) -> Result<Written> {
        self.end(running, outcome.clone().and_then(Rows::written))?;
        outcome
    }
}
