//! The database as a DataFusion catalog.

mod insert;
mod scan;
mod table;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::view::ViewTable;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::TableType;
use fulmar_catalog::Table;
use fulmar_exec::address_column;

use crate::Tables;
pub use scan::parameter_index;
pub(crate) use scan::{filter_support, plan_scan};
use table::StoredTable;
pub use views::{PlannedView, TableView, ViewSize, views_of};

const SCHEMA: &str = "public";

impl Tables {
    /// A catalog whose one schema, `public`, is [`Self::schema_provider`].
    pub fn catalog_provider(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(Catalog(self.schema_provider()))
    }

    /// The tables and views. Each look-up first catches up with the log.
    pub fn schema_provider(&self) -> Arc<dyn SchemaProvider> {
        Arc::new(Schema(self.clone()))
    }

    /// A provider that may be kept: each scan of it first catches up with the log.
    pub fn table_provider(&self, table: &Table) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(StoredTable::new(self, table, true).with_defaults()?))
    }

    /// A provider for one query, whose scans will be given the snapshot that has `table`. It knows
    /// no column defaults, so it is not for `INSERT`.
    pub fn scan_provider(&self, table: &Table) -> Arc<dyn TableProvider> {
        Arc::new(StoredTable::as_seen(self, table))
    }

    /// Like [`Self::scan_provider`], with [`address_column`] after the table's own.
    pub fn address_provider(&self, table: &Table) -> Arc<dyn TableProvider> {
        // A view's rows have no addresses.
        let mut addressed = Table { views: Arc::default(), ..table.clone() };
        Arc::make_mut(&mut addressed.definition).columns.push(address_column());
        self.scan_provider(&addressed)
    }
}

#[derive(Debug)]
struct Catalog(Arc<dyn SchemaProvider>);

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        vec![SCHEMA.to_owned()]
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        (name == SCHEMA).then(|| self.0.clone())
    }
}

#[derive(Debug)]
struct Schema(Tables);

impl Schema {
    fn type_of(&self, name: &str) -> Option<TableType> {
        let catalog = &self.0.store.current().catalog;
        let table = catalog.table_named(name).map(|_| TableType::Base);
        table.or_else(|| catalog.view(name).map(|_| TableType::View))
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        let catalog = &self.0.store.current().catalog;
        let tables = catalog.tables().map(|table| table.name.clone());
        tables.chain(catalog.views().map(|(name, _)| name.to_owned())).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let snapshot = self.0.store.latest().await?;
        if let Some(table) = snapshot.catalog.table_named(name) {
            return Ok(Some(Arc::new(StoredTable::new(&self.0, table, false).with_defaults()?)));
        }
        let Some(query) = snapshot.catalog.view(name) else { return Ok(None) };
        let plan = self.0.planner.plan_view(name).await?;
        Ok(Some(Arc::new(ViewTable::new(plan, Some(query.to_owned())))))
    }

    /// Plans no view, so that one whose table is gone can still be listed.
    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self.type_of(name))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.type_of(name).is_some()
    }
}
