//! Writes that were made for a definition which has been replaced before they commit.
//!
//! They count as having come first, so they get what the rows that were there already have got.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use fulmar_catalog::{
    AlterationKind, Catalog, CatalogError, Change, ColumnId, Definition, Table, TableId, Version,
};
use fulmar_realtime::{StoreError, Transaction, Unchanged};
use parking_lot::Mutex;

use super::conversion::{Conversion, fitted};
use super::new_files::commit_with_uploads;
use super::{FileWriter, NewFiles};
use crate::Tables;

/// Each table's last conversion that this process has made, or has asked the leader for.
#[derive(Debug, Default)]
pub struct Conversions(Mutex<BTreeMap<TableId, Arc<Conversion>>>);

impl Conversions {
    pub fn last(&self, table: TableId) -> Option<Arc<Conversion>> {
        self.0.lock().get(&table).cloned()
    }
}

impl Tables {
    /// Commits the record that gives the table a conversion's definition and the files that it wrote.
    pub async fn commit_conversion(
        &self,
        table: TableId,
        conversion: Arc<Conversion>,
        changes: Vec<Change>,
        files: &[&NewFiles],
        condition: Unchanged,
    ) -> Result<Version> {
        // In a cluster, one that fails could be taken for the like one of the next leader. Writes
        // are paused until this returns, so they find it in time.
        if !self.store.has_peers() {
            self.remember_conversion(table, conversion.clone());
        }
        let uploads: Vec<_> = files.iter().map(|files| files.uploads.clone()).collect();
        let marks = self.requester.marks(0);
        let transaction = Transaction { changes, marks, ..Transaction::default() };
        let version = commit_with_uploads(&self.store, transaction, condition, &uploads).await?;
        self.remember_conversion(table, conversion);
        Ok(version)
    }

    fn remember_conversion(&self, table: TableId, conversion: Arc<Conversion>) {
        let (snapshot, mut known) = (self.store.current(), self.conversions.0.lock());
        known.retain(|id, _| snapshot.catalog.table(*id).is_some());
        known.insert(table, conversion);
    }

    /// Asks the leader for the conversion that may have overtaken rows of this revision.
    pub(super) async fn recall_conversion(&self, id: TableId, revision: u32) {
        let is_unknown = self.store.current().catalog.table(id).is_some_and(|table| {
            table.definition.alterations_after(revision).next().is_some()
                && self.conversion_of(table, revision).is_none()
        });
        if is_unknown && let Some(conversion) = self.planner.recall_conversion(id).await {
            self.remember_conversion(id, Arc::new(conversion));
        }
    }

    /// The conversion that has overtaken rows of this revision, unless an earlier one has too.
    fn conversion_of(&self, table: &Table, revision: u32) -> Option<Arc<Conversion>> {
        let last = self.conversions.last(table.id)?;
        let is_committed = table.definition.alterations.starts_with(&last.after.alterations);
        let is_next = revision <= last.before.revision && copies_after(&last.before, revision) == 0;
        (is_committed && is_next).then_some(last)
    }

    /// The values that copying changes would have given rows that have the columns of `written`.
    fn converted(
        &self,
        table: &Table,
        written: &Definition,
        batch: &RecordBatch,
    ) -> Result<Vec<(ColumnId, ArrayRef)>> {
        if copies_after(&table.definition, written.revision) == 0 {
            return Ok(Vec::new());
        }
        let conversion = self.conversion_of(table, written.revision);
        conversion
            .filter(|last| copies_after(&table.definition, last.after.revision) == 0)
            .ok_or_else(|| StoreError::from(CatalogError::Altered(table.name.clone())))?
            .values_for(written, batch)
    }

    /// The same columns, with the values that copying changes would have given them.
    pub(super) fn with_converted_values(
        &self,
        table: &Table,
        written: &Definition,
        batch: &RecordBatch,
    ) -> Result<RecordBatch> {
        let converted = BTreeMap::from_iter(self.converted(table, written, batch)?);
        let columns = written.columns.iter().zip(batch.columns()).map(|(column, values)| {
            (column.field.name(), converted.get(&column.id).unwrap_or(values).clone())
        });
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// Files to commit in the place of some that the table has refused, if a conversion is why.
    pub(super) async fn converted_files(
        &self,
        id: TableId,
        stale: &NewFiles,
    ) -> Result<Option<NewFiles>> {
        let (table, files) = (self.table_now(id).await?, stale.files());
        if let Some(file) = files.first() {
            self.recall_conversion(id, file.revision).await;
        }
        let conversion = files.first().and_then(|file| self.conversion_of(&table, file.revision));
        let Some(conversion) = conversion else { return Ok(None) };
        let (store, options) = (self.store.clone(), self.write_options.clone());
        let writer = FileWriter::new(store, id, conversion.after.clone(), options);
        let files = files.iter().cloned().map(Arc::new).collect();
        conversion.rewrite(self.storage.files.clone(), writer, files).await.map(Some)
    }

    /// A transaction whose rows have the columns of `seen`, with those that the tables have now.
    pub(super) fn with_latest_columns(
        &self,
        mut transaction: Transaction,
        seen: &Catalog,
    ) -> Result<Transaction> {
        let (latest, Transaction { changes, rows, .. }) = (self.store.current(), &mut transaction);
        for (id, batch) in rows {
            let Some((seen, table)) = seen.table(*id).zip(latest.catalog.table(*id)) else {
                continue;
            };
            let alters = |change: &Change| matches!(change, Change::AlterTable { table, .. } if *table == *id);
            if changes.iter().any(alters) {
                continue;
            }
            let (written, definition) = (&seen.definition, &table.definition);
            let converted = BTreeMap::from_iter(self.converted(table, written, batch)?);
            let columns = definition.columns.iter().map(|column| {
                let own = written.position(column.id).map(|at| batch.column(at));
                let values = match converted.get(&column.id).or(own) {
                    Some(values) => values.clone(),
                    None => column.absent(batch.num_rows())?,
                };
                fitted(&table.name, &values, column)
            });
            let columns = columns.collect::<Result<_>>()?;
            *batch = RecordBatch::try_new(definition.schema(), columns)?;
            changes.retain(|change| *change != Change::expect_columns_of(seen));
            changes.push(Change::expect_columns_of(table));
        }
        Ok(transaction)
    }
}

/// How many columns have been copied since this revision.
fn copies_after(definition: &Definition, revision: u32) -> usize {
    let later = definition.alterations_after(revision);
    later.filter(|(_, one)| one.kind == AlterationKind::Copied).count()
}
