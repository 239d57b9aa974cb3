//! Makes the rows that a `DELETE` or `UPDATE` has found into one record.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use fulmar_catalog::{Change, RoaringBitmap, Table};
use fulmar_exec::{Segment, TableSnapshots};
use fulmar_realtime::{Snapshot, Transaction};
use futures::channel::mpsc;
use futures::future::{try_join, try_join_all};
use futures::{SinkExt, StreamExt, TryStreamExt};

use super::new_files::Uploads;
use super::size::held_bytes;
use super::{Batches, Matching};
use crate::Tables;

/// A delete, and any rows that take the place of its own. Dropping it removes its files.
#[derive(Debug, Default)]
pub struct Replacement {
    pub transaction: Transaction,
    pub(super) uploads: Vec<Arc<Uploads>>,
    pub(super) rows: u64,
}

impl Replacement {
    /// How many rows it deletes.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// What its new rows take, unless they are in files.
    pub fn memory_bytes(&self) -> usize {
        self.transaction.rows.iter().map(|(_, batch)| held_bytes(batch)).sum()
    }
}

/// The rows that have been found so far.
struct Found {
    /// For each segment.
    positions: Vec<RoaringBitmap>,
    /// Of each segment.
    generations: Vec<u32>,
}

impl Found {
    /// Notes the rows of a batch. Returns the generation of each, unless it was found before, as a
    /// join may do.
    fn note(&mut self, batch: &RecordBatch) -> Vec<Option<u32>> {
        let addresses = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>();
        let note = |&address: &u64| {
            let segment = (address >> 32) as usize;
            self.positions[segment].insert(address as u32).then(|| self.generations[segment])
        };
        addresses.values().iter().map(note).collect()
    }
}

impl Tables {
    /// The last column of `matches` has addresses in `snapshot`, whose rows are to be deleted. If
    /// the table's columns come before it, they are the rows' new values.
    pub async fn prepare_replacement(
        &self,
        snapshot: &Snapshot,
        table: &Table,
        mut matches: Batches,
    ) -> Result<Replacement> {
        let generation = |segment: Segment| match segment {
            Segment::File(file) => file.generation,
            Segment::Memory(_) => 0,
        };
        let generations: Vec<_> =
            snapshot.segments(table.id).into_iter().flatten().map(generation).collect();
        let (mut senders, mut writes) = (Vec::new(), Vec::new());
        for generation in BTreeSet::from_iter(generations.iter().copied()) {
            let (sender, rows) = mpsc::channel(0);
            senders.push((generation, sender));
            writes.push(self.prepare_generation(table, generation, rows.map(Ok).boxed()));
        }
        let mut found =
            Found { positions: vec![RoaringBitmap::new(); generations.len()], generations };
        let divide = async move {
            while let Some(mut batch) = matches.try_next().await? {
                let generations = found.note(&batch);
                batch.remove_column(batch.num_columns() - 1);
                if batch.num_columns() == 0 {
                    continue;
                }
                for (generation, sender) in &mut senders {
                    let is_wanted = generations.iter().map(|of| Some(*of == Some(*generation)));
                    let rows = filter_record_batch(&batch, &BooleanArray::from_iter(is_wanted))?;
                    // A write that no longer listens has a failure of its own to report.
                    sender.send(rows).await.ok();
                }
            }
            // The writes end once their senders have gone.
            drop(senders);
            Ok(found.positions)
        };
        let (positions, writes) = try_join(divide, try_join_all(writes)).await?;
        let rows = snapshot.name_rows(table, positions);
        let mut replacement = Replacement { rows: rows.len(), ..Replacement::default() };
        replacement.transaction.changes.push(Change::Delete { table: table.id, rows });
        for (transaction, uploads) in writes {
            replacement.transaction.changes.extend(transaction.changes);
            replacement.transaction.rows.extend(transaction.rows);
            replacement.uploads.extend(uploads);
        }
        if !replacement.transaction.rows.is_empty() {
            replacement.transaction.changes.push(Change::expect_columns_of(table));
        }
        Ok(replacement)
    }

    /// Rows that have been through `compact_with` stay in files that say so, or it would run on
    /// them twice.
    async fn prepare_generation(
        &self,
        table: &Table,
        generation: u32,
        rows: Batches,
    ) -> Result<(Transaction, Vec<Arc<Uploads>>)> {
        let mut tables = self.clone();
        if generation > 0 {
            tables.write_options.logged_bytes_max = 0;
        }
        let rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        let (mut transaction, uploads, _) =
            tables.prepare(table.into(), rows, Matching::ByPosition).await?;
        for change in &mut transaction.changes {
            if let Change::AddFiles { files, .. } = change {
                files.iter_mut().for_each(|file| file.generation = generation);
            }
        }
        Ok((transaction, uploads))
    }

    /// Commits, or adds to the requester's open transaction. Returns the number of rows.
    pub async fn replace(&self, replacement: Replacement) -> Result<u64> {
        let Replacement { transaction, uploads, rows } = replacement;
        if rows > 0 {
            let marks = self.requester.marks(rows);
            self.submit_with(Transaction { marks, ..transaction }, uploads).await?;
        }
        Ok(rows)
    }
}
