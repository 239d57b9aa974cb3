//! The changes that take a catalog from one version to the next.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    AccessChange, Catalog, ColumnId, DataFile, Definition, FileId, HistoryChange, JobChange,
    Location, Place, RetiredFile, RowSet, Scope, SourceChange, Table, TableId, Version, ViewChange,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    CreateTable {
        table: TableId,
        name: String,
        definition: Arc<Definition>,
    },
    /// Gives the table the [`Definition::next_revision`] of the definition that it has.
    AlterTable {
        table: TableId,
        definition: Arc<Definition>,
    },
    RenameTable {
        table: TableId,
        name: String,
    },
    DropTable {
        table: TableId,
    },
    /// Removes every row, logged or in files.
    Truncate {
        table: TableId,
    },
    /// Brings new rows. A file that is already registered, unchanged, is passed over.
    AddFiles {
        table: TableId,
        files: Vec<DataFile>,
    },
    /// Takes files and their rows away.
    DropFiles {
        table: TableId,
        files: Vec<FileId>,
    },
    /// Changes nothing, but is refused if the table has gained a column. Logged rows have no ids
    /// for their columns, so those of a dropped one could otherwise fill a new one of its name.
    ExpectColumns {
        table: TableId,
        next_column_id: ColumnId,
    },
    /// Changes nothing, but is refused unless just so many rows of these files have been deleted.
    ExpectDeleted {
        table: TableId,
        files: Vec<FileId>,
        deleted: u64,
    },
    /// Removes rows. It is refused unless each of them is still there.
    Delete {
        table: TableId,
        rows: RowSet,
    },
    /// Moves the rows that were logged after `after` and up to `through` into files.
    Flush {
        table: TableId,
        after: Version,
        through: Version,
        files: Vec<DataFile>,
        /// The [`Table::logged_rows_deleted`] that the files allow for. If more have been deleted
        /// the change is refused, since it could bring them back.
        deleted: u64,
    },
    /// Replaces files with others that hold the same rows.
    Compact {
        table: TableId,
        inputs: Vec<FileId>,
        outputs: Vec<DataFile>,
        /// How many deleted rows of the inputs the outputs allow for. If more have been deleted the
        /// change is refused, since it would bring them back.
        deleted: u64,
    },
    CreateView {
        name: String,
        query: String,
    },
    DropView {
        name: String,
    },
    /// Notes that retired files have been deleted.
    Forget {
        files: Vec<FileId>,
    },
    /// Gives up on the files with ids up to this one that were written but never committed. They
    /// can no longer be added, so they are safe to delete.
    Abandon {
        through: FileId,
    },
    Access(AccessChange),
    Source(SourceChange),
    Job(JobChange),
    History(HistoryChange),
    View(ViewChange),
}

impl Change {
    pub fn expect_columns_of(table: &Table) -> Self {
        Self::ExpectColumns { table: table.id, next_column_id: table.definition.next_column_id }
    }

    /// The table, if this is a delete.
    pub fn deletes_from(&self) -> Option<TableId> {
        if let Self::Delete { table, .. } = self { Some(*table) } else { None }
    }

    /// The files that it brings.
    pub fn new_files(&self) -> &[DataFile] {
        match self {
            Self::AddFiles { files, .. } | Self::Flush { files, .. } => files,
            Self::Compact { outputs, .. } => outputs,
            Self::View(ViewChange::AddPart { files, .. }) => files,
            _ => &[],
        }
    }
}

/// Why a change does not apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CatalogError {
    #[error("a table or view named `{0}` already exists; drop it or choose another name")]
    NameTaken(String),
    #[error("the table was dropped while this statement ran")]
    TableDropped,
    #[error("`{0}` was altered while this statement ran; run it again")]
    Altered(String),
    #[error("the job has lost its lease on these files")]
    LeaseLost,
    #[error("there is no view named `{0}`")]
    NoSuchView(String),
    #[error(
        "{url} has changed since it was added to `{table}`; remove it with \
         ALTER TABLE … DROP FILES, then add it again"
    )]
    FileChanged { table: String, url: String },
    #[error("some of the same rows of `{0}` have been deleted, updated or rewritten meanwhile")]
    RowsGone(String),
    #[error("another session may have written some of the same keys of `{0}` meanwhile")]
    KeysWritten(String),
    #[error("the files of `{0}` changed while this statement ran; run it again")]
    Conflict(String),
    #[error(
        "{0} was written so long before its commit that it was taken for a leftover; \
         run the statement again"
    )]
    Abandoned(String),
    #[error("a user named `{0}` already exists; use ALTER USER, or choose another name")]
    UserExists(String),
    #[error("the user was dropped while this statement ran")]
    UserDropped,
    #[error("the user already has a token named `{0}`; drop it or choose another name")]
    TokenExists(String),
    #[error("another session has changed `{0}` since this transaction read it")]
    Overtaken(String),
    #[error("a source named `{0}` already exists; drop it or choose another name")]
    SourceExists(String),
    #[error("the source was dropped while this statement ran")]
    SourceDropped,
    #[error("the source has changed since these messages were read")]
    SourceMoved,
    #[error("the table holds the dead letters of source `{0}`; drop that first, or use TRUNCATE")]
    HoldsDeadLetters(String),
    #[error("another write has just used this idempotency key; send this one again")]
    KeyTaken,
    #[error(
        "the materialized view `{view}` needs `{what}`; drop the view first, or use DROP … CASCADE"
    )]
    ViewNeeds { view: String, what: String },
}

impl Catalog {
    /// Applies a change of the record at `version`. A failure may leave it half done, so callers
    /// work on a copy.
    pub fn apply(&mut self, change: &Change, version: Version) -> Result<(), CatalogError> {
        for file in change.new_files() {
            if file.is_owned() && Some(file.id) <= self.abandoned_through {
                return Err(CatalogError::Abandoned(file.name().to_owned()));
            }
        }
        match &*self.with_updated_files(change)? {
            Change::CreateTable { table, name, definition } => {
                self.check_name_is_free(name)?;
                self.table_ids.insert_mut(name.clone(), *table);
                let created = Table {
                    // The same record may bring the table's first rows.
                    flushed_through: Version(version.0 - 1),
                    ..Table::new(*table, name.clone(), definition.clone())
                };
                self.tables.insert_mut(*table, created);
            }
            Change::AlterTable { table, definition } => {
                let table = self.table_mut(*table)?;
                if definition.revision != table.definition.revision + 1 {
                    return Err(CatalogError::Altered(table.name.clone()));
                }
                table.fit_views(definition)?;
                table.redefine(definition);
            }
            Change::RenameTable { table, name } => self.rename_table(*table, name)?,
            Change::DropTable { table } => {
                let dropped = self.table_mut(*table)?.clone();
                self.check_has_no_views(*table)?;
                self.drop_sources_of(*table)?;
                self.jobs.forget(*table);
                dropped.files.values().for_each(|file| self.retire(file, version));
                self.table_ids.remove_mut(&dropped.name);
                self.tables.remove_mut(table);
                self.access.forget(&Scope::Table(*table));
            }
            Change::Truncate { table } => {
                self.jobs.forget(*table);
                let table = self.table_mut(*table)?;
                let files = std::mem::take(&mut table.files);
                (table.registered, table.places) = Default::default();
                table.flushed_through = Version(version.0 - 1);
                files.values().for_each(|file| self.retire(file, version));
            }
            Change::AddFiles { table, files } => {
                let table = self.table_mut(*table)?;
                for file in files {
                    if !table.has_registered(file)? {
                        table.insert(file, version, Place::added(version));
                    }
                }
            }
            Change::DropFiles { table, files } => {
                for file in files {
                    let file = self.table_mut(*table)?.remove(*file)?;
                    self.retire(&file, version);
                }
            }
            Change::ExpectColumns { table, next_column_id } => {
                let table = self.table(*table).ok_or(CatalogError::TableDropped)?;
                if table.definition.next_column_id != *next_column_id {
                    return Err(CatalogError::Altered(table.name.clone()));
                }
            }
            Change::ExpectDeleted { table, files, deleted } => {
                let table = self.table(*table).ok_or(CatalogError::TableDropped)?;
                let now = files.iter().map(|id| Some(table.files.get(id)?.deleted_rows()));
                if now.sum::<Option<u64>>() != Some(*deleted) {
                    return Err(CatalogError::Conflict(table.name.clone()));
                }
            }
            Change::Delete { table: id, rows } => {
                let table = self.table_mut(*id)?;
                table.delete(rows)?;
                self.retire_emptied(*id, rows.filed.keys().copied(), version)?;
            }
            Change::Flush { table: id, after, through, files, deleted } => {
                let table = self.table_mut(*id)?;
                if table.flushed_through != *after
                    || !(*after..version).contains(through)
                    || table.logged_rows_deleted != *deleted
                {
                    return Err(CatalogError::Conflict(table.name.clone()));
                }
                table.flushed_through = *through;
                files.iter().for_each(|file| {
                    table.insert(file, Version(after.0 + 1), Place::flushed(*through))
                });
                self.retire_emptied(*id, files.iter().map(|file| file.id), version)?;
            }
            Change::Compact { table: id, inputs, outputs, deleted } => {
                let (mut first, mut last, mut deleted_now) = (version, Version(0), 0);
                let (mut stays_in_run, mut place) = (None, Place::default());
                for input in inputs {
                    let input = self.table_mut(*id)?.remove(*input)?;
                    // What replaces one file in its layout overlaps no more than it did.
                    let is_alike = |output: &DataFile| output.layout == input.layout;
                    stays_in_run = input
                        .merged_at
                        .filter(|_| inputs.len() == 1 && outputs.iter().all(is_alike));
                    deleted_now += input.deleted_rows();
                    self.retire(&input, version);
                    first = first.min(*input.versions.start());
                    last = last.max(*input.versions.end());
                    place = place.max(input.place);
                }
                let table = self.table_mut(*id)?;
                if deleted_now != *deleted {
                    return Err(CatalogError::Conflict(table.name.clone()));
                }
                for file in outputs {
                    let (versions, merged_at) = (first..=last, stays_in_run.or(Some(version)));
                    table.hold(DataFile { versions, merged_at, place, ..file.clone() });
                }
                self.retire_emptied(*id, outputs.iter().map(|file| file.id), version)?;
            }
            Change::CreateView { name, query } => {
                self.check_name_is_free(name)?;
                self.views.insert_mut(name.clone(), query.clone());
            }
            Change::DropView { name } => {
                if !self.views.remove_mut(name) {
                    return Err(CatalogError::NoSuchView(name.clone()));
                }
                self.unmaterialize(name, version);
                self.access.forget(&Scope::View(name.clone()));
            }
            Change::Forget { files } => {
                for file in files {
                    self.retired.remove_mut(file);
                }
            }
            Change::Abandon { through } => {
                self.abandoned_through = self.abandoned_through.max(Some(*through));
            }
            Change::Access(change) => {
                if let AccessChange::Grant { scope, .. } = change {
                    self.check_exists(scope)?;
                }
                self.access.apply(change)?;
            }
            Change::Source(change) => self.change_source(change)?,
            Change::History(change) => self.change_history(change),
            Change::Job(change) => self.change_jobs(change)?,
            Change::View(change) => self.change_view(change, version)?,
        }
        self.settle_views(change, version);
        Ok(())
    }

    /// Fails for a table or view that has been dropped.
    pub fn check_exists(&self, scope: &Scope) -> Result<(), CatalogError> {
        match scope {
            Scope::Table(id) if self.table(*id).is_none() => Err(CatalogError::TableDropped),
            Scope::View(name) if self.view(name).is_none() => {
                Err(CatalogError::NoSuchView(name.clone()))
            }
            _ => Ok(()),
        }
    }

    /// The refusal of a delete that came too late.
    pub fn rows_gone(&self, table: TableId) -> CatalogError {
        let name = self.table(table).map(|table| table.name.clone());
        name.map_or(CatalogError::TableDropped, CatalogError::RowsGone)
    }

    pub(crate) fn retire(&mut self, file: &DataFile, since: Version) {
        if let Location::Owned(path) = &file.location {
            self.retired
                .insert_mut(file.id, RetiredFile { path: path.clone(), since, bytes: file.bytes });
        }
    }

    /// Retires those of these files whose rows have all been deleted. A registered file stays, or
    /// adding its folder again would bring the rows back.
    fn retire_emptied(
        &mut self,
        table: TableId,
        files: impl Iterator<Item = FileId>,
        since: Version,
    ) -> Result<(), CatalogError> {
        for id in files {
            let table = self.table_mut(table)?;
            if table.files.get(&id).is_some_and(|file| file.is_owned() && file.live_rows() == 0) {
                let file = table.remove(id)?;
                self.retire(&file, since);
            }
        }
        Ok(())
    }

    pub(crate) fn check_name_is_free(&self, name: &str) -> Result<(), CatalogError> {
        if self.table_ids.contains_key(name) || self.views.contains_key(name) {
            return Err(CatalogError::NameTaken(name.to_owned()));
        }
        Ok(())
    }

    pub(crate) fn table_mut(&mut self, id: TableId) -> Result<&mut Table, CatalogError> {
        self.tables.get_mut(&id).ok_or(CatalogError::TableDropped)
    }
}

impl Table {
    /// Whether this very file is registered. Other contents under its URL are an error.
    pub fn has_registered(&self, file: &DataFile) -> Result<bool, CatalogError> {
        let Some(known) = self.registered.get(file.name()).map(|id| &self.files[id]) else {
            return Ok(false);
        };
        if known.location != file.location || known.bytes != file.bytes {
            let (table, url) = (self.name.clone(), file.name().to_owned());
            return Err(CatalogError::FileChanged { table, url });
        }
        Ok(true)
    }

    /// Whether the logged rows are still there is for the memtable to say.
    fn delete(&mut self, RowSet { filed, logged }: &RowSet) -> Result<(), CatalogError> {
        let gone = CatalogError::RowsGone(self.name.clone());
        if logged.versions().is_some_and(|(first, _)| first <= self.flushed_through) {
            return Err(gone);
        }
        self.logged_rows_deleted += logged.len();
        for (id, rows) in filed {
            let file = self.files.get_mut(id).filter(|file| {
                rows.max().is_none_or(|last| u64::from(last) < file.rows)
                    && file.deleted.as_ref().is_none_or(|deleted| deleted.is_disjoint(rows))
            });
            let Some(file) = file else { return Err(gone) };
            Arc::make_mut(file).delete(rows);
        }
        Ok(())
    }

    pub(crate) fn insert(&mut self, file: &DataFile, first: Version, earliest: Place) {
        let versions = first..=earliest.version;
        let place = if self.definition.is_aggregating() {
            self.free_place(earliest)
        } else {
            Place::default()
        };
        self.hold(DataFile { versions, merged_at: None, place, ..file.clone() });
    }

    pub(crate) fn hold(&mut self, file: DataFile) {
        if let Location::Registered(registration) = &file.location {
            self.registered.insert_mut(registration.url.clone(), file.id);
        }
        if self.definition.is_aggregating() {
            self.places.insert_mut((file.place, file.id));
        }
        self.files.insert_mut(file.id, Arc::new(DataFile { readers: Default::default(), ..file }));
    }

    pub(crate) fn remove(&mut self, id: FileId) -> Result<Arc<DataFile>, CatalogError> {
        let file = self.files.get(&id).cloned();
        let file = file.ok_or_else(|| CatalogError::Conflict(self.name.clone()))?;
        self.files.remove_mut(&id);
        self.places.remove_mut(&(file.place, id));
        self.registered.remove_mut(file.name());
        Ok(file)
    }
}
