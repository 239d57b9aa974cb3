//! A change, as stored.

use serde::{Deserialize, Serialize};

use super::definition::StoredDefinition;
use super::file::StoredFile;
use super::materialized::StoredViewChange;
use super::rows::StoredRowSet;
use super::{FormatError, convert_all};
use crate::{
    AccessChange, Change, ColumnId, FileId, HistoryChange, JobChange, SourceChange, TableId,
    Version,
};

#[derive(Serialize, Deserialize)]
pub(super) enum StoredChange {
    CreateTable {
        table: u64,
        name: String,
        definition: StoredDefinition,
    },
    AlterTable {
        table: u64,
        definition: StoredDefinition,
    },
    RenameTable {
        table: u64,
        name: String,
    },
    DropTable {
        table: u64,
    },
    Truncate {
        table: u64,
    },
    AddFiles {
        table: u64,
        files: Vec<StoredFile>,
    },
    DropFiles {
        table: u64,
        files: Vec<u128>,
    },
    Flush {
        table: u64,
        after: u64,
        through: u64,
        files: Vec<StoredFile>,
        #[serde(default)]
        deleted: u64,
    },
    Compact {
        table: u64,
        inputs: Vec<u128>,
        outputs: Vec<StoredFile>,
        #[serde(default)]
        deleted: u64,
    },
    ExpectColumns {
        table: u64,
        next_column_id: u32,
    },
    Delete {
        table: u64,
        rows: StoredRowSet,
    },
    CreateView {
        name: String,
        query: String,
    },
    DropView {
        name: String,
    },
    Forget {
        files: Vec<u128>,
    },
    Abandon {
        through: u128,
    },
    Access(AccessChange),
    Source(SourceChange),
    Job(JobChange),
    History(HistoryChange),
    View(StoredViewChange),
    ExpectDeleted {
        table: u64,
        files: Vec<u128>,
        deleted: u64,
    },
}

impl StoredChange {
    pub fn new(change: &Change) -> Result<Self, FormatError> {
        let ids = |files: &[FileId]| files.iter().map(|id| id.0).collect();
        Ok(match change {
            Change::CreateTable { table, name, definition } => Self::CreateTable {
                table: table.0,
                name: name.clone(),
                definition: StoredDefinition::new(definition)?,
            },
            Change::AlterTable { table, definition } => {
                Self::AlterTable { table: table.0, definition: StoredDefinition::new(definition)? }
            }
            Change::RenameTable { table, name } => {
                Self::RenameTable { table: table.0, name: name.clone() }
            }
            Change::DropTable { table } => Self::DropTable { table: table.0 },
            Change::Truncate { table } => Self::Truncate { table: table.0 },
            Change::AddFiles { table, files } => {
                Self::AddFiles { table: table.0, files: convert_all(files) }
            }
            Change::DropFiles { table, files } => {
                Self::DropFiles { table: table.0, files: ids(files) }
            }
            Change::ExpectDeleted { table, files, deleted } => {
                Self::ExpectDeleted { table: table.0, files: ids(files), deleted: *deleted }
            }
            Change::ExpectColumns { table, next_column_id } => {
                Self::ExpectColumns { table: table.0, next_column_id: next_column_id.0 }
            }
            Change::Delete { table, rows } => Self::Delete { table: table.0, rows: rows.into() },
            Change::Flush { table, after, through, files, deleted } => Self::Flush {
                deleted: *deleted,
                table: table.0,
                after: after.0,
                through: through.0,
                files: convert_all(files),
            },
            Change::Compact { table, inputs, outputs, deleted } => Self::Compact {
                table: table.0,
                inputs: ids(inputs),
                outputs: convert_all(outputs),
                deleted: *deleted,
            },
            Change::CreateView { name, query } => {
                Self::CreateView { name: name.clone(), query: query.clone() }
            }
            Change::DropView { name } => Self::DropView { name: name.clone() },
            Change::Forget { files } => Self::Forget { files: ids(files) },
            Change::Abandon { through } => Self::Abandon { through: through.0 },
            Change::Access(change) => Self::Access(change.clone()),
            Change::Source(change) => Self::Source(change.clone()),
            Change::History(change) => Self::History(change.clone()),
            Change::Job(change) => Self::Job(change.clone()),
            Change::View(change) => Self::View(StoredViewChange::new(change)?),
        })
    }

    pub fn load(self) -> Result<Change, FormatError> {
        let ids = |files: Vec<u128>| files.into_iter().map(FileId).collect();
        Ok(match self {
            Self::CreateTable { table, name, definition } => {
                Change::CreateTable { table: TableId(table), name, definition: definition.load()? }
            }
            Self::AlterTable { table, definition } => {
                Change::AlterTable { table: TableId(table), definition: definition.load()? }
            }
            Self::RenameTable { table, name } => {
                Change::RenameTable { table: TableId(table), name }
            }
            Self::DropTable { table } => Change::DropTable { table: TableId(table) },
            Self::Truncate { table } => Change::Truncate { table: TableId(table) },
            Self::AddFiles { table, files } => {
                Change::AddFiles { table: TableId(table), files: convert_all(files) }
            }
            Self::DropFiles { table, files } => {
                Change::DropFiles { table: TableId(table), files: ids(files) }
            }
            Self::ExpectDeleted { table, files, deleted } => {
                Change::ExpectDeleted { table: TableId(table), files: ids(files), deleted }
            }
            Self::ExpectColumns { table, next_column_id } => Change::ExpectColumns {
                table: TableId(table),
                next_column_id: ColumnId(next_column_id),
            },
            Self::Delete { table, rows } => {
                Change::Delete { table: TableId(table), rows: rows.into() }
            }
            Self::Flush { table, after, through, files, deleted } => Change::Flush {
                deleted,
                table: TableId(table),
                after: Version(after),
                through: Version(through),
                files: convert_all(files),
            },
            Self::Compact { table, inputs, outputs, deleted } => Change::Compact {
                deleted,
                table: TableId(table),
                inputs: ids(inputs),
                outputs: convert_all(outputs),
            },
            Self::CreateView { name, query } => Change::CreateView { name, query },
            Self::DropView { name } => Change::DropView { name },
            Self::Forget { files } => Change::Forget { files: ids(files) },
            Self::Abandon { through } => Change::Abandon { through: FileId(through) },
            Self::Access(change) => Change::Access(change),
            Self::Source(change) => Change::Source(change),
            Self::History(change) => Change::History(change),
            Self::Job(change) => Change::Job(change),
            Self::View(change) => Change::View(change.load()?),
        })
    }
}
