//! A whole catalog, as stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definition::StoredDefinition;
use super::file::StoredFile;
use super::materialized::StoredMaterializedView;
use super::{FormatError, convert_all};
use crate::jobs::Jobs;
use crate::{
    Access, Account, Catalog, FileId, History, Lease, RetiredFile, Source, Table, TableId, Token,
    Version,
};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredCatalog {
    tables: Vec<StoredTable>,
    views: Vec<StoredView>,
    retired: Vec<StoredRetiredFile>,
    abandoned_through: Option<u128>,
    #[serde(default)]
    accounts: Vec<Arc<Account>>,
    #[serde(default)]
    tokens: Vec<Token>,
    #[serde(default)]
    sources: Vec<Arc<Source>>,
    #[serde(default)]
    leases: Vec<Lease>,
    #[serde(default)]
    failures: Vec<(TableId, String)>,
    #[serde(default)]
    materialized: Vec<StoredMaterializedView>,
    #[serde(default)]
    history: Arc<History>,
}

#[derive(Serialize, Deserialize)]
struct StoredTable {
    id: u64,
    name: String,
    definition: StoredDefinition,
    files: Vec<StoredFile>,
    flushed_through: u64,
    #[serde(default)]
    logged_rows_deleted: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredView {
    name: String,
    query: String,
}

#[derive(Serialize, Deserialize)]
struct StoredRetiredFile {
    id: u128,
    path: String,
    since: u64,
    #[serde(default)]
    bytes: u64,
}

impl StoredCatalog {
    pub fn new(catalog: &Catalog) -> Result<Self, FormatError> {
        let tables = catalog.tables().map(|table| {
            Ok(StoredTable {
                id: table.id.0,
                name: table.name.clone(),
                definition: StoredDefinition::new(&table.definition)?,
                files: convert_all(table.files.values().map(AsRef::as_ref)),
                flushed_through: table.flushed_through.0,
                logged_rows_deleted: table.logged_rows_deleted,
            })
        });
        let views = catalog.views();
        let views =
            views.map(|(name, query)| StoredView { name: name.into(), query: query.into() });
        let retired = catalog.retired.iter().map(|(id, file)| StoredRetiredFile {
            id: id.0,
            path: file.path.clone(),
            since: file.since.0,
            bytes: file.bytes,
        });
        Ok(Self {
            tables: tables.collect::<Result<_, FormatError>>()?,
            views: views.collect(),
            retired: retired.collect(),
            abandoned_through: catalog.abandoned_through.map(|id| id.0),
            accounts: catalog.access.accounts().cloned().collect(),
            tokens: catalog.access.tokens().cloned().collect(),
            sources: catalog.sources().cloned().collect(),
            materialized: StoredMaterializedView::all_of(catalog)?,
            history: catalog.history.clone(),
            leases: catalog.leases().cloned().collect(),
            failures: catalog
                .jobs
                .failures
                .iter()
                .map(|(id, error)| (*id, error.clone()))
                .collect(),
        })
    }

    pub fn load(self) -> Result<Catalog, FormatError> {
        let retired =
            self.retired.into_iter().map(|StoredRetiredFile { id, path, since, bytes }| {
                (FileId(id), RetiredFile { path, since: Version(since), bytes })
            });
        let mut catalog = Catalog {
            views: self.views.into_iter().map(|view| (view.name, view.query)).collect(),
            retired: retired.collect(),
            abandoned_through: self.abandoned_through.map(FileId),
            access: Access::of(self.accounts, self.tokens),
            sources: self.sources.into_iter().map(|source| (source.id, source)).collect(),
            history: self.history,
            jobs: Jobs {
                leases: self.leases.into_iter().map(|lease| (lease.job, lease)).collect(),
                failures: self.failures.into_iter().collect(),
            },
            ..Catalog::default()
        };
        for stored in self.tables {
            let mut table = Table {
                id: TableId(stored.id),
                name: stored.name,
                definition: stored.definition.load()?,
                files: Default::default(),
                registered: Default::default(),
                places: Default::default(),
                flushed_through: Version(stored.flushed_through),
                logged_rows_deleted: stored.logged_rows_deleted,
                views: Default::default(),
            };
            stored.files.into_iter().for_each(|file| table.hold(file.into()));
            catalog.table_ids.insert_mut(table.name.clone(), table.id);
            catalog.tables.insert_mut(table.id, table);
        }
        self.materialized.into_iter().try_for_each(|view| view.load_into(&mut catalog))?;
        Ok(catalog)
    }
}
