//! What each of the kept versions did, as the log tells it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use fulmar_catalog::{Change, DataFile, HistoryChange, TableId, Version};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::log::{Group, LOG_FOLDER, LogReader, Read};
use crate::record::{StoredGroup, StoredTime};
use crate::{Result, Store, StoreError, Transaction};

/// One thing that a version did. Each version has at least one.
#[derive(Clone, Debug)]
pub struct Operation {
    pub version: Version,
    /// Unknown for a checkpoint from before format 4.
    pub committed_at: Option<SystemTime>,
    pub kind: &'static str,
    pub table: Option<TableId>,
    /// Of the table or the view.
    pub name: Option<String>,
    pub rows: Option<u64>,
}

struct Walk {
    store: Arc<Store>,
    reader: Box<dyn LogReader>,
    /// Of every table that has existed since the walk began.
    names: HashMap<TableId, String>,
    reached: Version,
    oldest: Version,
    through: Version,
}

impl Store {
    /// The operations from the oldest version that is kept up to `through`, some at a time.
    pub fn operations(
        self: Arc<Self>,
        through: Version,
    ) -> BoxStream<'static, Result<Vec<Operation>>> {
        let started = async move {
            let (first, walk) = Walk::start(self, through).await?;
            Ok::<_, StoreError>(
                stream::iter([Ok(first)]).chain(stream::try_unfold(walk, Walk::step)),
            )
        };
        stream::once(started).try_flatten().boxed()
    }
}

impl Walk {
    /// Begins with the first record, or with the last checkpoint that the oldest version follows.
    async fn start(store: Arc<Store>, through: Version) -> Result<(Vec<Operation>, Self)> {
        let checkpoints = store.checkpoints().await?.into_keys().map(Version);
        let starts = Vec::from_iter([Version(0)].into_iter().chain(checkpoints));
        let oldest = store.current().catalog.history().oldest;
        for &version in &starts[starts.partition_point(|start| *start <= oldest) - 1..] {
            let mut reader = store.log.read_after(version);
            let groups = match reader.read().await? {
                Read::Gone => continue,
                Read::End => Vec::new(),
                Read::Groups(groups) => groups,
            };
            let (mut names, mut operations) = (HashMap::new(), Vec::new());
            if version > Version(0) {
                let before = Version(version.0 - 1);
                let Some(saved) = store.load_checkpoint(before, version).await? else { continue };
                names.extend(saved.catalog.tables().map(|table| (table.id, table.name.clone())));
                let time = Some(saved.committed_at).filter(|time| *time != StoredTime::default());
                let first = Operation::bare(version, time.map(Into::into), "checkpoint");
                operations.extend((version >= oldest).then_some(first));
            }
            let mut walk = Self { store, reader, names, reached: version, oldest, through };
            operations.extend(walk.read(&groups)?);
            return Ok((operations, walk));
        }
        Err(trimmed())
    }

    async fn step(mut self) -> Result<Option<(Vec<Operation>, Self)>> {
        if self.reached >= self.through {
            return Ok(None);
        }
        match self.reader.read().await? {
            Read::Groups(groups) => Ok(Some((self.read(&groups)?, self))),
            Read::End => Ok(None),
            Read::Gone => Err(trimmed()),
        }
    }

    fn read(&mut self, groups: &[Group]) -> Result<Vec<Operation>> {
        let (mut operations, log) = (Vec::new(), self.store.name_of(LOG_FOLDER));
        let unreadable = |error| StoreError::unreadable(&log, error);
        for group in groups {
            let StoredGroup { committed_at, records } =
                StoredGroup::decode(&group.payload).map_err(unreadable)?;
            let versions = (group.first.0..=self.through.0).map(Version);
            for (version, record) in versions.zip(records) {
                let upkeep = Operation::bare(version, Some(committed_at.into()), "upkeep");
                let done = self.operations_of(&record.load().map_err(unreadable)?, &upkeep);
                operations.extend(if done.is_empty() { vec![upkeep] } else { done });
            }
            self.reached = group.last();
        }
        operations.retain(|operation| operation.version >= self.oldest);
        Ok(operations)
    }

    fn operations_of(&mut self, transaction: &Transaction, like: &Operation) -> Vec<Operation> {
        let mut operations: Vec<Operation> = Vec::new();
        for change in &transaction.changes {
            let mut name = None;
            match change {
                Change::CreateTable { table, name, .. } | Change::RenameTable { table, name } => {
                    _ = self.names.insert(*table, name.clone())
                }
                Change::CreateView { name: view, .. } | Change::DropView { name: view } => {
                    name = Some(view.clone());
                }
                _ => {}
            }
            if let Some((kind, table, rows)) = describe(change) {
                operations.push(Operation { kind, table, name, rows, ..like.clone() });
            }
        }
        for (table, batch) in &transaction.rows {
            let (table, rows) = (Some(*table), batch.num_rows() as u64);
            match operations.iter_mut().find(|one| one.kind == "insert" && one.table == table) {
                Some(insert) => *insert.rows.get_or_insert(0) += rows,
                None => {
                    let rows = Some(rows);
                    operations.push(Operation { kind: "insert", table, rows, ..like.clone() });
                }
            }
        }
        for operation in &mut operations {
            if let Some(table) = operation.table {
                operation.name = self.names.get(&table).cloned();
            }
        }
        operations
    }
}

impl Operation {
    fn bare(version: Version, committed_at: Option<SystemTime>, kind: &'static str) -> Self {
        Self { version, committed_at, kind, table: None, name: None, rows: None }
    }
}

/// Its kind, its table and its rows. `None` for the database's own book-keeping.
fn describe(change: &Change) -> Option<(&'static str, Option<TableId>, Option<u64>)> {
    let in_files = Some(change.new_files().iter().map(DataFile::live_rows).sum());
    let (kind, table, rows) = match change {
        Change::CreateTable { table, .. } => ("create table", table, None),
        Change::AlterTable { table, .. } | Change::RenameTable { table, .. } => {
            ("alter table", table, None)
        }
        Change::DropTable { table } => ("drop table", table, None),
        Change::Truncate { table } => ("truncate", table, None),
        Change::AddFiles { table, files } if files.iter().all(DataFile::is_owned) => {
            ("insert", table, in_files)
        }
        Change::AddFiles { table, .. } => ("add files", table, in_files),
        Change::DropFiles { table, .. } => ("drop files", table, None),
        Change::Delete { table, rows } => ("delete", table, Some(rows.len())),
        Change::Flush { table, .. } => ("flush", table, in_files),
        Change::Compact { table, .. } => ("compact", table, in_files),
        Change::CreateView { .. } => return Some(("create view", None, None)),
        Change::DropView { .. } => return Some(("drop view", None, None)),
        Change::History(HistoryChange::Retain(_)) => return Some(("alter database", None, None)),
        Change::Access(_) => return Some(("access", None, None)),
        Change::Source(_) if !change.is_quiet() => return Some(("source", None, None)),
        _ => return None,
    };
    Some((kind, Some(*table), rows))
}

fn trimmed() -> StoreError {
    StoreError::Unavailable("old versions were let go while they were listed; try again".to_owned())
}
