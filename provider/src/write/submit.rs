//! Takes one write from its batches to its commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::Result;
use fulmar_catalog::{CatalogError, Change, Definition, Receipt};
use fulmar_functions::batch_bytes;
use fulmar_realtime::{Append, Transaction};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::conform::Conformer;
use super::new_columns::renamed;
use super::new_files::Uploads;
use super::size::held_bytes;
use super::{Batches, FileWriter, Matching, NewFiles, Target, WriteKey, Written, refusal_of};
use crate::Tables;

/// A larger write is encoded by its own thread, while its rows are still in the CPU's cache.
const APPENDED_BYTES_MAX: usize = 64 << 10;

/// All of a write's rows, ready to commit.
pub(super) enum Gathered {
    /// With the definition whose columns they have. It is the table's, or has more columns.
    Rows(RecordBatch, Arc<Definition>),
    Files(NewFiles),
}

impl Gathered {
    fn rows(&self) -> u64 {
        match self {
            Self::Rows(batch, _) => batch.num_rows() as u64,
            Self::Files(files) => files.rows_given,
        }
    }

    /// The record that adds them to the table, and the files that it rests on.
    fn into_transaction(self, target: &Target) -> Result<(Transaction, Vec<Arc<Uploads>>)> {
        let table = target.id;
        Ok(match self {
            Self::Files(NewFiles { uploads, files, .. }) => {
                (Transaction::change(Change::AddFiles { table, files }), vec![uploads])
            }
            Self::Rows(batch, _) if batch.num_rows() == 0 => Default::default(),
            Self::Rows(batch, definition) => {
                let mut transaction = Transaction::insert(table, batch);
                if definition.next_column_id != target.definition.next_column_id {
                    let definition = Arc::new(definition.next_revision());
                    transaction.changes.push(Change::AlterTable { table, definition });
                }
                (transaction, Vec::new())
            }
        })
    }
}

impl Tables {
    /// Commits `changes` and then the rows, in one transaction.
    pub(super) async fn write(
        &self,
        target: Target<'_>,
        changes: Vec<Change>,
        mut rows: Batches,
        matching: Matching,
        key: Option<&WriteKey>,
    ) -> Result<Written> {
        if let Some(key) = key {
            let take = || std::mem::replace(&mut rows, stream::empty().boxed());
            if let Some(repeat) = self.repeat_of(target.id, key, take).await? {
                return Ok(repeat);
            }
            rows = key.follow(rows);
        }
        // `rows` lives until the commit, since it may hold the turn that bounds writers' memory.
        let gathered = self.gather(&target, &mut rows, matching).await?;
        let count = gathered.rows();
        let receipt = key.map(|key| key.receipt(target.id, count));
        let Err(error) = self.land(&target, changes, gathered, receipt).await else {
            return Ok(Written { rows: count, is_repeat: false });
        };
        match key.filter(|_| refusal_of(&error) == Some(&CatalogError::KeyTaken)) {
            Some(key) => key.repeat(self.first_receipt(target.id, key).await?.ok_or(error)?),
            None => Err(error),
        }
    }

    /// The record that would add the rows, the files that it rests on, and the number of rows.
    pub(super) async fn prepare(
        &self,
        target: Target<'_>,
        mut rows: Batches,
        matching: Matching,
    ) -> Result<(Transaction, Vec<Arc<Uploads>>, u64)> {
        let gathered = self.gather(&target, &mut rows, matching).await?;
        let count = gathered.rows();
        let (transaction, uploads) = gathered.into_transaction(&target)?;
        Ok((transaction, uploads, count))
    }

    /// Makes rows that have a table's columns, in order, exactly the table's.
    pub fn conformed(&self, name: &str, definition: &Arc<Definition>, rows: Batches) -> Batches {
        let mut conformer =
            Conformer::new(name, definition, Matching::ByPosition, self.planner.clone());
        rows.map(move |batch| conformer.conform(&batch?)).boxed()
    }

    fn conformer(&self, target: &Target, matching: Matching) -> Conformer {
        Conformer::new(target.name, target.definition, matching, self.planner.clone())
    }

    /// Holds the rows in memory while they are few, and else writes them to files.
    async fn gather(
        &self,
        target: &Target<'_>,
        rows: &mut Batches,
        matching: Matching,
    ) -> Result<Gathered> {
        let mut conformer = self.conformer(target, matching);
        let (mut held, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            if conformer.grow(batch.schema_ref(), self.requester.may_add_columns)? {
                held = held.iter().map(|batch| conformer.widen(batch)).collect::<Result<_>>()?;
            }
            let batch = conformer.conform(&batch)?;
            bytes += held_bytes(&batch);
            held.push(batch);
            if bytes > self.write_options.logged_bytes_max {
                let rest = std::mem::replace(rows, stream::empty().boxed());
                return Box::pin(self.write_files(target, conformer, held, rest)).await;
            }
        }
        let batch = match <[_; 1]>::try_from(held) {
            Ok([only]) => only,
            Err(held) => concat_batches(&conformer.definition().schema(), &held)?,
        };
        Ok(Gathered::Rows(batch, conformer.definition().clone()))
    }

    async fn write_files(
        &self,
        target: &Target<'_>,
        mut conformer: Conformer,
        mut held: Vec<RecordBatch>,
        rest: Batches,
    ) -> Result<Gathered> {
        self.store.prepare_to_write().await?;
        let written = conformer.definition().clone();
        // Files name their columns by id, so new ones must have theirs for certain.
        if written.next_column_id != target.definition.next_column_id {
            let added = written.columns[target.definition.columns.len()..].iter();
            let added = added.map(|column| column.field.clone()).collect();
            let table = self.add_columns(target.id, &added).await?;
            conformer = self.conformer(&(&table).into(), Matching::ByName);
            for batch in &mut held {
                let named = renamed(batch, &written, target.definition, &table.definition)?;
                *batch = conformer.conform(&named)?;
            }
        }
        let (store, options) = (self.store.clone(), self.write_options.clone());
        let writer = FileWriter::new(store, target.id, conformer.definition().clone(), options);
        // The source may hold the write's turn, so it is kept until the buffers have been written.
        let source = Arc::new(Mutex::new(rest));
        let shared = source.clone();
        let rest = stream::poll_fn(move |context| shared.lock().poll_next_unpin(context));
        let rest = rest.map(move |batch| conformer.conform(&batch?));
        let files = writer.write(stream::iter(held).map(Ok).chain(rest).boxed()).await?;
        drop(source);
        Ok(Gathered::Files(files))
    }

    /// Commits. Rows that an `ALTER TABLE` has overtaken are given its columns, and tried again.
    async fn land(
        &self,
        target: &Target<'_>,
        changes: Vec<Change>,
        gathered: Gathered,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        let (mut batch, mut written) = match gathered {
            Gathered::Rows(batch, written) => (batch, written),
            Gathered::Files(files) => {
                return Box::pin(self.land_files(target, changes, files, receipt)).await;
            }
        };
        let mut base = target.definition.clone();
        loop {
            let target = Target { definition: &base, ..*target };
            let rows = Gathered::Rows(batch.clone(), written.clone());
            let error = match self.land_once(&target, changes.clone(), rows, receipt).await {
                Err(error) if matches!(refusal_of(&error), Some(CatalogError::Altered(_))) => error,
                outcome => return outcome,
            };
            let latest = self.table_now(target.id).await?;
            if latest.definition.revision == base.revision {
                return Err(error);
            }
            self.recall_conversion(target.id, written.revision).await;
            let converted = self.with_converted_values(&latest, &written, &batch)?;
            let named = renamed(&converted, &written, &base, &latest.definition)?;
            let mut conformer = self.conformer(&(&latest).into(), Matching::ByName);
            conformer.grow(named.schema_ref(), self.requester.may_add_columns)?;
            batch = conformer.conform(&named)?;
            (written, base) = (conformer.definition().clone(), latest.definition);
        }
    }

    async fn land_files(
        &self,
        target: &Target<'_>,
        changes: Vec<Change>,
        mut files: NewFiles,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        loop {
            let gathered = Gathered::Files(files.clone());
            let error = match self.land_once(target, changes.clone(), gathered, receipt).await {
                Err(error) if matches!(refusal_of(&error), Some(CatalogError::Altered(_))) => error,
                outcome => return outcome,
            };
            let converted = self.converted_files(target.id, &files).await;
            files.remove_unless_committed().await;
            files = converted?.ok_or(error)?;
        }
    }

    async fn land_once(
        &self,
        target: &Target<'_>,
        mut changes: Vec<Change>,
        gathered: Gathered,
        receipt: Option<Receipt>,
    ) -> Result<()> {
        let (mut transaction, uploads) = gathered.into_transaction(target)?;
        changes.append(&mut transaction.changes);
        let is_alone = self.requester.staging.is_none() && self.requester.condition.0.is_empty();
        let bytes = transaction.rows.first().map_or(0, |(_, batch)| batch_bytes(batch));
        if changes.is_empty()
            && is_alone
            && bytes <= APPENDED_BYTES_MAX
            && let Some((table, rows)) = transaction.rows.pop()
        {
            let revision = target.definition.revision;
            self.store.append(Append { table, revision, rows, bytes, receipt }).await?;
        } else if !changes.is_empty() || !transaction.rows.is_empty() || receipt.is_some() {
            let is_alteration = |change: &Change| matches!(change, Change::AlterTable { .. });
            if !transaction.rows.is_empty() && !changes.iter().any(is_alteration) {
                let (table, next_column_id) = (target.id, target.definition.next_column_id);
                changes.push(Change::ExpectColumns { table, next_column_id });
            }
            let receipts = Vec::from_iter(receipt);
            let transaction = Transaction { changes, receipts, ..transaction };
            Box::pin(self.submit_with(transaction, uploads)).await?;
        }
        Ok(())
    }
}
