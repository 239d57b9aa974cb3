//! A context's default catalog: the database's tables, and beside them those that the user registers.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::{Result, TableReference, plan_err};
use fulmar::Cause;

use super::Shared;
use crate::providers::PUBLIC;

pub(super) const CATALOG: &str = "fulmar";

#[derive(Debug)]
pub(super) struct ContextCatalog {
    shared: Arc<Shared>,
    stored: Arc<dyn CatalogProvider>,
}

impl ContextCatalog {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { stored: shared.home.database.catalog(), shared }
    }
}

impl CatalogProvider for ContextCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.stored.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let (shared, stored) = (self.shared.clone(), self.stored.schema(name)?);
        Some(Arc::new(ContextSchema { shared, name: name.to_owned(), stored }))
    }
}

#[derive(Debug)]
struct ContextSchema {
    shared: Arc<Shared>,
    name: String,
    stored: Arc<dyn SchemaProvider>,
}

impl ContextSchema {
    fn own(&self) -> Option<&dyn SchemaProvider> {
        (self.name == PUBLIC).then_some(&self.shared.own_tables)
    }
}

#[async_trait]
impl SchemaProvider for ContextSchema {
    fn table_names(&self) -> Vec<String> {
        let own = self.own().into_iter().flat_map(|own| own.table_names());
        own.filter(|name| !self.stored.table_exist(name)).chain(self.stored.table_names()).collect()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.stored.table_exist(name) || self.own().is_some_and(|own| own.table_exist(name))
    }

    /// The database's table comes first, so that a statement never reads one and writes another.
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let home = &self.shared.home;
        let reference = TableReference::partial(self.name.as_str(), name);
        match (home.run(home.session.defer_table(reference)).await, self.own()) {
            (Ok(table), _) => Ok(Some(table)),
            // A view whose table is gone fails in the same way.
            (Err(error), _)
                if error.cause() != Cause::NoSuchTable || self.stored.table_exist(name) =>
            {
                Err(error.into())
            }
            (Err(_), Some(own)) => own.table(name).await,
            (Err(_), None) => Ok(None),
        }
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.own().filter(|_| !self.stored.table_exist(&name)) {
            Some(own) => own.register_table(name, table),
            None => plan_err!("`{}.{name}` is the database's name; choose another", self.name),
        }
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.own().filter(|own| own.table_exist(name)) {
            Some(own) => own.deregister_table(name),
            None if self.stored.table_exist(name) => {
                plan_err!("`{name}` is stored in the database; use DROP to remove it")
            }
            None => Ok(None),
        }
    }
}
