//! The changes that take a catalog from one version to the next.

use std::sync::Arc;

use crate::{Catalog, DataFile, Definition, FileId, Location, Table, TableId, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    CreateTable {
        table: TableId,
        name: String,
        definition: Arc<Definition>,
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
    /// Moves the rows that were logged after `after` and up to `through` into files.
    Flush {
        table: TableId,
        after: Version,
        through: Version,
        files: Vec<DataFile>,
    },
    /// Replaces files with others that hold the same rows.
    Compact {
        table: TableId,
        inputs: Vec<FileId>,
        outputs: Vec<DataFile>,
    },
    CreateView {
        name: String,
        query: String,
    },
    DropView {
        name: String,
    },
}

/// Why a change does not apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("a table or view named `{0}` already exists; drop it or choose another name")]
    NameTaken(String),
    #[error("the table was dropped while this statement ran")]
    TableDropped,
    #[error("there is no view named `{0}`")]
    NoSuchView(String),
    #[error(
        "{url} has changed since it was added to `{table}`; remove it with \
         ALTER TABLE … DROP FILES, then add it again"
    )]
    FileChanged { table: String, url: String },
    #[error("the files of `{0}` changed while this statement ran; run it again")]
    Conflict(String),
}

impl Catalog {
    /// Applies a change of the record at `version`. A failure may leave it half done, so callers
    /// work on a copy.
    pub fn apply(&mut self, change: &Change, version: Version) -> Result<(), CatalogError> {
        match change {
            Change::CreateTable { table, name, definition } => {
                self.check_name_is_free(name)?;
                self.table_ids.insert_mut(name.clone(), *table);
                let created = Table {
                    id: *table,
                    name: name.clone(),
                    definition: definition.clone(),
                    files: Default::default(),
                    registered: Default::default(),
                    // The same record may bring the table's first rows.
                    flushed_through: Version(version.0 - 1),
                };
                self.tables.insert_mut(*table, created);
            }
            Change::DropTable { table } => {
                let name = self.table_mut(*table)?.name.clone();
                self.table_ids.remove_mut(&name);
                self.tables.remove_mut(table);
            }
            Change::Truncate { table } => {
                let table = self.table_mut(*table)?;
                table.files = Default::default();
                table.registered = Default::default();
                table.flushed_through = Version(version.0 - 1);
            }
            Change::AddFiles { table, files } => {
                let table = self.table_mut(*table)?;
                for file in files {
                    if !table.has_registered(file)? {
                        table.insert(file, version, version);
                    }
                }
            }
            Change::DropFiles { table, files } => {
                let table = self.table_mut(*table)?;
                files.iter().try_for_each(|file| table.remove(*file).map(drop))?;
            }
            Change::Flush { table, after, through, files } => {
                let table = self.table_mut(*table)?;
                if table.flushed_through != *after {
                    return Err(CatalogError::Conflict(table.name.clone()));
                }
                table.flushed_through = *through;
                files.iter().for_each(|file| table.insert(file, Version(after.0 + 1), *through));
            }
            Change::Compact { table, inputs, outputs } => {
                let table = self.table_mut(*table)?;
                let (mut first, mut last) = (version, Version(0));
                for input in inputs {
                    let input = table.remove(*input)?;
                    first = first.min(*input.versions.start());
                    last = last.max(*input.versions.end());
                }
                outputs.iter().for_each(|file| table.insert(file, first, last));
            }
            Change::CreateView { name, query } => {
                self.check_name_is_free(name)?;
                self.views.insert_mut(name.clone(), query.clone());
            }
            Change::DropView { name } => {
                if !self.views.remove_mut(name) {
                    return Err(CatalogError::NoSuchView(name.clone()));
                }
            }
        }
        Ok(())
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), CatalogError> {
        if self.table_ids.contains_key(name) || self.views.contains_key(name) {
            return Err(CatalogError::NameTaken(name.to_owned()));
        }
        Ok(())
    }

    fn table_mut(&mut self, id: TableId) -> Result<&mut Table, CatalogError> {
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

    fn insert(&mut self, file: &DataFile, first: Version, last: Version) {
        if let Location::Registered(registration) = &file.location {
            self.registered.insert_mut(registration.url.clone(), file.id);
        }
        let file = DataFile { versions: first..=last, ..file.clone() };
        self.files.insert_mut(file.id, Arc::new(file));
    }

    fn remove(&mut self, id: FileId) -> Result<Arc<DataFile>, CatalogError> {
        let file = self.files.get(&id).cloned();
        let file = file.ok_or_else(|| CatalogError::Conflict(self.name.clone()))?;
        self.files.remove_mut(&id);
        self.registered.remove_mut(file.name());
        Ok(file)
    }
}
