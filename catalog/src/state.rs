//! The catalog at one version. Its maps are persistent, so a copy shares all that is unchanged.

use std::sync::Arc;

use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};

use crate::jobs::Jobs;
use crate::{
    Access, Coverage, DataFile, Definition, FileId, History, MaterializedView, Place, Source,
    SourceId, TableId, Version,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub(crate) tables: Map<TableId, Table>,
    pub(crate) table_ids: Map<String, TableId>,
    /// Each view's query, by name.
    pub(crate) views: Map<String, String>,
    /// The table of each view that is materialized, by the view's name.
    pub(crate) materialized: Map<String, TableId>,
    /// By the id of a materialized view.
    pub(crate) coverages: Map<TableId, Coverage>,
    pub(crate) retired: Map<FileId, RetiredFile>,
    /// See [`crate::Change::Abandon`].
    pub(crate) abandoned_through: Option<FileId>,
    pub(crate) access: Access,
    pub(crate) sources: Map<SourceId, Arc<Source>>,
    pub(crate) jobs: Jobs,
    pub(crate) history: Arc<History>,
}

/// One of the database's own files that has left its table, and that older versions still need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetiredFile {
    pub path: String,
    /// The first version without it.
    pub since: Version,
    /// Zero if it was retired before format 4.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    pub definition: Arc<Definition>,
    pub files: Map<FileId, Arc<DataFile>>,
    /// The registered files, by URL.
    pub registered: Map<String, FileId>,
    /// See [`Self::files_in_log_order`].
    pub places: Set<(Place, FileId)>,
    /// Rows that were logged up to this version are in files; later ones are in the memtable.
    pub flushed_through: Version,
    /// How many rows have ever been deleted from its memtable.
    pub logged_rows_deleted: u64,
    /// The materialized views of it, in order of name.
    pub views: Arc<[Arc<MaterializedView>]>,
}

impl Table {
    /// One that has never had rows.
    pub fn new(id: TableId, name: String, definition: Arc<Definition>) -> Self {
        Self {
            id,
            name,
            definition,
            files: Map::default(),
            registered: Map::default(),
            places: Set::default(),
            flushed_through: Version::default(),
            logged_rows_deleted: 0,
            views: Arc::default(),
        }
    }
}

impl Catalog {
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn table(&self, id: TableId) -> Option<&Table> {
        self.tables.get(&id)
    }

    pub fn table_named(&self, name: &str) -> Option<&Table> {
        self.table(*self.table_ids.get(name)?)
    }

    /// In order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.table_ids.values().map(|id| &self.tables[id])
    }

    /// The files that wait to be deleted.
    pub fn retired(&self) -> &Map<FileId, RetiredFile> {
        &self.retired
    }

    pub fn view(&self, name: &str) -> Option<&str> {
        self.views.get(name).map(String::as_str)
    }

    /// Each view's name and query, in order of name.
    pub fn views(&self) -> impl Iterator<Item = (&str, &str)> {
        self.views.iter().map(|(name, query)| (name.as_str(), query.as_str()))
    }
}
