//! The one way in for rows.
//!
//! ```text
//! batches ─conform─┬─ few ──────────────────────────────────────► one record in the log
//!                  └─ many ─► chunks ─partition, sort, encode─► files ─┘
//! files ─merge─► chunks ─┘
//! ```

mod chunks;
mod conform;
mod definition;
mod encode;
mod merge;
mod new_files;
mod partition;
mod size;
mod staging;
mod writer;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::Result;
use fulmar_catalog::{CatalogError, Change, Definition, Scope, Table, TableId};
use fulmar_functions::batch_bytes;
use fulmar_realtime::{StoreError, Transaction};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use uuid::Uuid;

use crate::Tables;
use conform::Conformer;
pub use conform::Matching;
pub use definition::checked_definition;
pub(crate) use definition::column_type;
pub use new_files::{DATA_FOLDER, NewFiles};
use size::without_spare_strings;
pub use staging::{Staged, Staging};
pub use writer::FileWriter;

/// Rows on their way into a table. A `SendableRecordBatchStream` becomes one with `.boxed()`.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The sizes that decide how rows are written. Bytes are those of Arrow arrays.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    /// A write of up to this many bytes goes into the log; a larger one straight into files.
    pub logged_bytes_max: usize,
    /// Rows are gathered up to this many bytes, then sorted and written.
    pub buffer_bytes_max: usize,
    pub file_rows_max: usize,
    pub row_group_rows_max: usize,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            logged_bytes_max: 16 << 20,
            buffer_bytes_max: 256 << 20,
            file_rows_max: 1 << 20,
            row_group_rows_max: 1 << 17,
        }
    }
}

/// The table that a write goes to, which need not exist yet.
struct Target<'a> {
    id: TableId,
    name: &'a str,
    definition: &'a Arc<Definition>,
}

impl<'a> From<&'a Table> for Target<'a> {
    fn from(table: &'a Table) -> Self {
        Self { id: table.id, name: &table.name, definition: &table.definition }
    }
}

impl Tables {
    /// Creates a table, with `rows` (matched by position) if given: all or nothing. Its definition
    /// is the [`checked_definition`]. `replaces` is dropped in the same transaction.
    /// Returns the number of rows.
    pub async fn create_table(
        &self,
        name: &str,
        definition: Definition,
        rows: Option<Batches>,
        replaces: Option<TableId>,
    ) -> Result<u64> {
        let definition = Arc::new(checked_definition(definition)?);
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let id = TableId(high ^ low);
        self.store.become_leader().await?;
        let catalog = self.snapshot().await?.catalog.clone();
        let holder = catalog.table_named(name).map(|table| table.id);
        if catalog.view(name).is_some() || holder.is_some() && holder != replaces {
            return Err(StoreError::from(CatalogError::NameTaken(name.to_owned())).into());
        }
        let mut changes = Vec::from_iter(replaces.and_then(|old| catalog.redirection(old, id)));
        drop(catalog);
        changes.extend(replaces.map(|table| Change::DropTable { table }));
        let created = definition.clone();
        changes.push(Change::CreateTable { table: id, name: name.to_owned(), definition: created });
        changes.extend(self.requester.claim(Scope::Table(id)));
        let rows = rows.unwrap_or_else(|| stream::empty().boxed());
        let target = Target { id, name, definition: &definition };
        self.write(target, changes, rows, Matching::ByPosition).await
    }

    /// Adds all the rows or none, and returns their number. Each batch is matched by itself, so
    /// they may differ in schema. Dropping the future cancels the write.
    pub async fn insert(&self, table: &Table, rows: Batches, matching: Matching) -> Result<u64> {
        self.write(table.into(), Vec::new(), rows, matching).await
    }

    /// As [`Self::insert`], but the same transaction first removes the table's rows.
    pub async fn overwrite(&self, table: &Table, rows: Batches, matching: Matching) -> Result<u64> {
        self.write(table.into(), vec![Change::Truncate { table: table.id }], rows, matching).await
    }

    /// Commits `changes` and then the rows, in one transaction.
    async fn write(
        &self,
        target: Target<'_>,
        mut changes: Vec<Change>,
        rows: Batches,
        matching: Matching,
    ) -> Result<u64> {
        let mut conformer =
            Conformer::new(target.name, target.definition, matching, self.planner.clone());
        let mut rows = rows.map(move |batch| conformer.conform(&batch?)).boxed();
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            held_bytes += batch_bytes(&batch);
            held.push(batch);
            if held_bytes <= self.write_options.logged_bytes_max {
                continue;
            }
            self.store.become_leader().await?;
            let (store, options) = (self.store.clone(), self.write_options.clone());
            let writer = FileWriter::new(store, target.id, target.definition.clone(), options);
            let NewFiles { uploads, files, .. } =
                writer.write(stream::iter(held).map(Ok).chain(rows).boxed()).await?;
            let count = files.iter().map(|file| file.rows).sum();
            changes.push(Change::AddFiles { table: target.id, files });
            self.submit_with(Transaction { changes, ..Transaction::default() }, vec![uploads])
                .await?;
            return Ok(count);
        }
        let batch = match <[_; 1]>::try_from(held) {
            Ok([only]) => only,
            Err(held) => concat_batches(&target.definition.schema(), &held)?,
        };
        let count = batch.num_rows() as u64;
        let rows =
            if count > 0 { vec![(target.id, without_spare_strings(batch)?)] } else { vec![] };
        if count > 0 || !changes.is_empty() {
            self.submit(Transaction { changes, rows, ..Transaction::default() }).await?;
        }
        Ok(count)
    }
}
