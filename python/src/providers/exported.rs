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
use datafusion::common::{Result, Statistics, not_impl_err, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fulmar::{Cause, Database};

use super::filters::for_indexes;
use super::view::ViewScan;
use crate::runtime::Runtime;

pub(crate) const PUBLIC: &str = "public";

/// The connection that a provider came from.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub database: Database,
    pub session: Arc<fulmar::Session>,
    pub runtime: Runtime,
}

impl Home {
    async fn look_up(
        &self,
        name: &str,
        version: Option<u64>,
    ) -> fulmar::Result<Arc<dyn TableProvider>> {
        match version {
            Some(version) => self.database.table_at(name, version).await,
            None => self.database.table(name).await,
        }
    }

    /// Without a version, each query reads the one that the connection then does.
    pub async fn table(
        &self,
        name: &str,
        version: Option<u64>,
    ) -> fulmar::Result<Arc<dyn TableProvider>> {
        let (follows_session, version) = (version.is_none(), version.or(self.session.version()));
        let (home, inner) = (self.clone(), self.look_up(name, version).await?);
        Ok(Arc::new(ExportedTable { home, name: name.to_owned(), version, follows_session, inner }))
    }

    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Arc::new(ExportedCatalog { home: self.clone(), inner: self.database.catalog() })
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _entered = self.runtime.handle.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}

#[derive(Debug)]
struct ExportedTable {
    home: Home,
    name: String,
    /// What `inner` reads.
    version: Option<u64>,
    follows_session: bool,
    inner: Arc<dyn TableProvider>,
}

impl ExportedTable {
    /// What a query that starts now is to read. A view may have been redefined.
    async fn present(&self) -> Result<Arc<dyn TableProvider>> {
        let version = if self.follows_session { self.home.session.version() } else { self.version };
        if version == self.version && self.inner.get_logical_plan().is_none() {
            return Ok(self.inner.clone());
        }
        let present = self.home.look_up(&self.name, version).await?;
        if present.schema() != self.schema() {
            return plan_err!("the columns of `{}` have changed; register it again", self.name);
        }
        Ok(present)
    }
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
            let (table, filters) = (self.present().await?, for_indexes(filters)?);
            if table.get_logical_plan().is_none() {
                return table.scan(session, projection, &filters, limit).await;
            }
            let scan = ViewScan {
                home: self.home.clone(),
                view: table,
                snapshot: self.home.database.snapshot_for(session.session_id()),
                config: session.config().clone(),
                projection: projection.cloned(),
                filters,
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
        if self.home.session.version().is_some() {
            return plan_err!("an earlier version cannot be written; RESET fulmar.version first");
        }
        let table = self.home.run(self.present()).await?;
        // The host is not told of defaults, and puts NULL in the columns that are left out.
        let schema = self.schema();
        let mut columns = schema.fields().iter().map(|field| field.name());
        if let Some(column) = columns.find(|name| table.get_column_default(name).is_some()) {
            return not_impl_err!(
                "column `{column}` of `{}` has a default, which this context would ignore; \
                 use db.insert(table, context.sql(query))",
                self.name
            );
        }
        self.home.run(table.insert_into(session, input, operation)).await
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
        let (home, inner) = (self.home.clone(), self.inner.schema(name)?);
        Some(Arc::new(ExportedSchema { home, has_versions: name == PUBLIC, inner }))
    }
}

#[derive(Debug)]
struct ExportedSchema {
    home: Home,
    has_versions: bool,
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
        if self.has_versions && self.home.session.version().is_some() {
            return match self.home.run(self.home.table(name, None)).await {
                Err(error) if error.cause() == Cause::NoSuchTable => Ok(None),
                table => Ok(Some(table?)),
            };
        }
        let (home, follows_session) = (self.home.clone(), self.has_versions);
        Ok(self.home.run(self.inner.table(name)).await?.map(|inner| {
            let name = name.to_owned();
            Arc::new(ExportedTable { home, name, version: None, follows_session, inner }) as _
        }))
    }
}
