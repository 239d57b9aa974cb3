//! A move that commits after deletes of its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use fulmar_catalog::{CatalogError, Change, DataFile, Definition, Table, TableId, Version};
use roaring::RoaringBitmap;
use tokio::sync::OwnedRwLockWriteGuard;

use super::recent::Recent;
use super::{Move, Sources, Trace};
use crate::{Memtable, Result, Snapshot, Store};

/// Holds back the table's deletes while a move commits.
#[derive(Debug)]
#[must_use]
pub struct Landing {
    recent: Arc<Recent>,
    landed: Move,
    _gate: OwnedRwLockWriteGuard<()>,
}

impl Landing {
    /// To be called once the move has committed, and only then.
    pub fn finish(self) {
        self.recent.add(self.landed);
    }
}

/// The rows that a flush takes.
#[derive(Debug)]
pub struct Flushing {
    table: TableId,
    after: Version,
    through: Version,
    memtable: Memtable,
    /// The table's `logged_rows_deleted` at the start.
    deleted: u64,
}

impl Flushing {
    /// All of the table's memtable, unless that is empty. Of an aggregating table's, only the rows
    /// before the next large write, whose files must stay between them and the rest.
    pub fn of(snapshot: &Snapshot, table: &Table) -> Option<Self> {
        let (memtable, end) = snapshot.memtable_of(table.id)?.first_stretch(table);
        Some(Self {
            table: table.id,
            after: table.flushed_through,
            through: end.unwrap_or(snapshot.version),
            memtable,
            deleted: table.logged_rows_deleted,
        })
    }

    /// The last version whose rows it takes.
    pub fn through(&self) -> Version {
        self.through
    }

    /// The live rows, with their addresses for the [`Trace`] as one more column.
    pub fn batches(
        &self,
        definition: Arc<Definition>,
    ) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> + use<> {
        let runs = self.memtable.runs().to_vec();
        runs.into_iter()
            .enumerate()
            .map(move |(position, run)| run.addressed(&definition, position))
    }
}

impl Store {
    /// The change that ends a flush, with the rows that were deleted meanwhile marked in its files.
    pub async fn land_flush(
        &self,
        flushing: Flushing,
        files: Vec<DataFile>,
        trace: Arc<dyn Trace>,
    ) -> Result<(Change, Landing)> {
        let Flushing { table, after, through, memtable, deleted: deleted_before } = flushing;
        let names = memtable.runs().iter().map(|run| run.names.clone()).collect();
        let sources = Sources::Runs { names, after, through };
        let landing = self.land(Move { table, sources, trace }).await;
        let now = self.current();
        let deleted =
            now.catalog.table(table).ok_or(CatalogError::TableDropped)?.logged_rows_deleted;
        let raced = match now.memtable_of(table) {
            _ if deleted == deleted_before => Vec::new(),
            Some(later) => memtable.missing_from(later),
            None => memtable.missing_from(&Memtable::default()),
        };
        let files = landing.marked(files, raced).await?;
        Ok((Change::Flush { table, after, through, files, deleted }, landing))
    }

    /// The change that ends a compaction of `inputs`, as they were read, with the rows that were
    /// deleted meanwhile marked in its outputs.
    pub async fn land_compaction(
        &self,
        table: TableId,
        inputs: &[Arc<DataFile>],
        outputs: Vec<DataFile>,
        trace: Arc<dyn Trace>,
    ) -> Result<(Change, Landing)> {
        let sources = Sources::Files(inputs.iter().map(|input| input.id).collect());
        let landing = self.land(Move { table, sources, trace }).await;
        let now = self.current();
        let Table { files, name, .. } =
            now.catalog.table(table).ok_or(CatalogError::TableDropped)?;
        let remaining: Vec<_> = inputs.iter().filter_map(|input| files.get(&input.id)).collect();
        if remaining.is_empty() {
            return Err(CatalogError::Conflict(name.clone()).into());
        }
        let raced = inputs.iter().map(|input| {
            let deleted = |file: &DataFile| file.deleted.as_deref().cloned().unwrap_or_default();
            match files.get(&input.id) {
                Some(file) => deleted(file) - deleted(input),
                // Whatever took it from the table, its rows must not come back from here.
                None => RoaringBitmap::from_iter(0..input.rows as u32),
            }
        });
        let raced = raced.collect();
        let outputs = landing.marked(outputs, raced).await?;
        let deleted = remaining.iter().map(|file| file.deleted_rows()).sum();
        let inputs = remaining.iter().map(|file| file.id).collect();
        Ok((Change::Compact { table, inputs, outputs, deleted }, landing))
    }

    async fn land(&self, landed: Move) -> Landing {
        let gate = self.moves.landings.close(landed.table).await;
        Landing { recent: self.moves.recent.clone(), landed, _gate: gate }
    }
}

impl Landing {
    /// The new files, in which the `raced` rows of each source are deleted.
    async fn marked(
        &self,
        mut files: Vec<DataFile>,
        raced: Vec<RoaringBitmap>,
    ) -> Result<Vec<DataFile>> {
        let found = self.landed.follow(raced).await?;
        for file in &mut files {
            found.get(&file.id).inspect(|rows| file.delete(rows));
        }
        Ok(files)
    }
}
