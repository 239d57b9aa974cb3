//! Our providers, made fit to be called by another copy of DataFusion.
//!
//! The host polls their futures on its own threads, where our Tokio runtime is unknown, and would
//! plan a view by serialising it, which our tables do not allow.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::{Result, Statistics, not_impl_err, plan_err, project_schema};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fulmar::Database;
use tokio::runtime::Handle;

use super::view::ViewScan;

/// Where a provider came from.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub database: Database,
    pub runtime: Handle,
}

impl Home {
    pub async fn look_up(
        &self,
        name: &str,
        version: Option<u64>,
    ) -> fulmar::Result<Arc<dyn TableProvider>> {
        match version {
            Some(version) => self.database.table_at(name, version).await,
            None => self.database.table(name).await,
        }
    }

    pub fn table(
        &self,
        name: &str,
        version: Option<u64>,
        inner: Arc<dyn TableProvider>,
    ) -> Arc<dyn TableProvider> {
        Arc::new(ExportedTable { home: self.clone(), name: name.to_owned(), version, inner })
    }

    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(ExportedCatalog { home: self.clone(), inner: self.database.catalog() })
    }

    async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _entered = self.runtime.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}

#[derive(Debug)]
struct ExportedTable {
    home: Home,
    name: String,
    version: Option<u64>,
    inner: Arc<dyn TableProvider>,
}

#[async_trait]
impl TableProvider for ExportedTable {
    fn schema(&self) -> SchemaRef {
        self.inner.schema()
    }

    fn table_type(&self) -> TableType {
        self.inner.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        self.inner.statistics()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.inner.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = async {
            if self.inner.get_logical_plan().is_none() {
                return self.inner.scan(session, projection, filters, limit).await;
            }
            let view = self.home.look_up(&self.name, self.version).await?;
            if view.schema() != self.schema() {
                return plan_err!("the columns of `{}` have changed; register it again", self.name);
            }
            let scan = ViewScan {
                home: self.home.clone(),
                schema: project_schema(&view.schema(), projection)?,
                view,
                config: session.config().clone(),
                projection: projection.cloned(),
                filters: filters.to_vec(),
                limit,
            };
            scan.into_plan()
        };
        self.home.run(scan).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // The host is not told of defaults, and puts NULL in the columns that are left out.
        let schema = self.schema();
        let mut columns = schema.fields().iter().map(|field| field.name());
        if let Some(column) = columns.find(|name| self.inner.get_column_default(name).is_some()) {
            return not_impl_err!(
                "column `{column}` of `{}` has a default, which this context would ignore; \
                 use db.insert(table, context.sql(query))",
                self.name
            );
        }
        self.home.run(self.inner.insert_into(session, input, operation)).await
    }
}

#[derive(Debug)]
struct ExportedCatalog {
    home: Home,
    inner: Arc<dyn CatalogProvider>,
}

impl CatalogProvider for ExportedCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(ExportedSchema { home: self.home.clone(), inner: self.inner.schema(name)? }))
    }
}

#[derive(Debug)]
struct ExportedSchema {
    home: Home,
    inner: Arc<dyn SchemaProvider>,
}

#[async_trait]
impl SchemaProvider for ExportedSchema {
    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let table = self.home.run(self.inner.table(name)).await?;
        Ok(table.map(|table| self.home.table(name, None, table)))
    }
}
