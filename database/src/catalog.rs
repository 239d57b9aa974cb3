//! The database as a DataFusion catalog.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider};
use datafusion::logical_expr::{Expr, LogicalPlan};
use fulmar_catalog::{Definition, MaterializedView, TableId};
use fulmar_provider::{Conversion, PlannedView, SqlPlanner, Tables};
use fulmar_realtime::StoreError;

use crate::database::Shared;
use crate::planning::plan_constant;
use crate::stack::poll_with_room;
use crate::statements::recipe;
use crate::system::SystemSchema;
use crate::{Database, Result};

pub(crate) const CATALOG: &str = "fulmar";
pub(crate) const PUBLIC: &str = "public";
pub(crate) const SYSTEM: &str = "system";

#[derive(Debug)]
pub(crate) struct Catalog {
    public: Arc<dyn SchemaProvider>,
    system: Arc<dyn SchemaProvider>,
    /// Keeps the database open for a foreign session. The database's own catalog must not.
    _owner: Option<Database>,
}

impl Catalog {
    pub fn new(tables: &Tables, shared: Weak<Shared>, owner: Option<Database>) -> Arc<Self> {
        let system = Arc::new(SystemSchema(StoredSql(shared)));
        Arc::new(Self { public: tables.schema_provider(), system, _owner: owner })
    }
}

impl CatalogProvider for Catalog {
    fn schema_names(&self) -> Vec<String> {
        vec![PUBLIC.to_owned(), SYSTEM.to_owned()]
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        match name {
            PUBLIC => Some(self.public.clone()),
            SYSTEM => Some(self.system.clone()),
            _ => None,
        }
    }
}

/// Plans views and defaults for the providers, which the database owns in turn.
#[derive(Debug)]
pub(crate) struct StoredSql(pub Weak<Shared>);

impl StoredSql {
    pub fn database(&self) -> Result<Database> {
        Ok(Database(self.0.upgrade().ok_or(StoreError::Closed)?))
    }
}

#[async_trait]
impl SqlPlanner for StoredSql {
    async fn plan_view(&self, name: &str) -> datafusion::common::Result<LogicalPlan> {
        Ok(poll_with_room(self.database()?.planner().await?.plan_named_view(name, &[name])).await?)
    }

    fn plan_materialized(
        &self,
        view: &MaterializedView,
        definition: &Arc<Definition>,
    ) -> datafusion::common::Result<Arc<PlannedView>> {
        Ok(self.database()?.0.current_plan(view, definition)?)
    }

    fn plan_default(&self, expression: &str) -> datafusion::common::Result<Expr> {
        plan_constant(&self.database()?.0.context, expression)
    }

    async fn recall_conversion(&self, table: TableId) -> Option<Conversion> {
        let database = self.database().ok()?;
        let recipe = database.0.leaders_recipe(table).await?;
        poll_with_room(recipe::follow(&database.0, &recipe)).await.ok().flatten()
    }
}
