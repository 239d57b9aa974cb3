//! The one way in for rows.
//!
//! ```text
//! batches ─conform─┬─ few ──────────────────────────────────────► one record in the log
//!                  └─ many ─► chunks ─partition, sort, encode─► files ─┘
//! files ─merge─► chunks ─┘
//! ```

mod aggregating;
mod chunks;
mod combine;
mod conform;
mod conversion;
mod cutter;
mod definition;
mod encode;
mod excerpt;
mod findings;
mod fitting;
mod handover;
mod hashes;
mod key;
mod merge;
mod new_columns;
mod new_files;
mod new_types;
mod overtaken;
mod partition;
mod pieces;
mod replace;
mod replace_keys;
mod size;
mod staging;
mod submit;
mod trace;
mod unordered;
mod writer;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use fulmar_catalog::{CatalogError, Change, Definition, Scope, Table, TableId};
use fulmar_realtime::StoreError;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::Tables;
pub use conform::{Matching, Refusal};
pub use conversion::Conversion;
pub use definition::checked_definition;
pub(crate) use definition::column_type;
pub use excerpt::Excerpt;
pub use findings::Findings;
pub use fitting::Fitting;
pub use handover::{Handed, Handover};
pub use hashes::value_hashes;
pub use key::{WriteKey, Written};
pub use merge::MERGED_RUNS_MAX;
pub use new_columns::MayNotAddColumn;
pub use new_files::{DATA_FOLDER, NewFiles};
pub use overtaken::Conversions;
pub use partition::{bucket_of, bucketed};
pub use replace::Replacement;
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
#[derive(Clone, Copy)]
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
        self.create_table_with_key(name, definition, rows, replaces, None).await
    }

    /// As [`Self::create_table`], and the new table remembers the key.
    pub async fn create_table_with_key(
        &self,
        name: &str,
        definition: Definition,
        rows: Option<Batches>,
        replaces: Option<TableId>,
        key: Option<&WriteKey>,
    ) -> Result<u64> {
        let definition = Arc::new(checked_definition(definition)?);
        let (high, low) = self.store.clock().random_id().as_u64_pair();
        let id = TableId(high ^ low);
        self.store.prepare_to_write().await?;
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
        Ok(self.write(target, changes, rows, Matching::ByPosition, key).await?.rows)
    }

    /// Adds all the rows or none, and returns their number. Each batch is matched by itself, so
    /// they may differ in schema. Dropping the future cancels the write.
    pub async fn insert(&self, table: &Table, rows: Batches, matching: Matching) -> Result<u64> {
        Ok(self.insert_once(table, rows, matching, None).await?.rows)
    }

    /// As [`Self::insert`], unless a write to the table has had the same key.
    pub async fn insert_once(
        &self,
        table: &Table,
        rows: Batches,
        matching: Matching,
        key: Option<&WriteKey>,
    ) -> Result<Written> {
        self.write(table.into(), Vec::new(), rows, matching, key).await
    }

    /// As [`Self::insert`], but the same transaction first removes the table's rows.
    pub async fn overwrite(&self, table: &Table, rows: Batches, matching: Matching) -> Result<u64> {
        let changes = vec![Change::Truncate { table: table.id }];
        Ok(self.write(table.into(), changes, rows, matching, None).await?.rows)
    }
}

/// Why the catalog refused a commit, if it did.
pub fn refusal_of(error: &DataFusionError) -> Option<&CatalogError> {
    let DataFusionError::External(cause) = error else { return None };
    match cause.downcast_ref()? {
        StoreError::Catalog(refusal) => Some(refusal),
        _ => None,
    }
}
