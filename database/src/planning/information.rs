//! `information_schema`, as DataFusion defines it, over what the caller may see.

use std::sync::Arc;

use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};

use super::Planner;
use crate::Result;
use crate::catalog::{CATALOG, PUBLIC, SYSTEM};

pub(super) const INFORMATION_SCHEMA: &str = "information_schema";

/// Stands among the names of the enclosing views, none of which is empty, while views are listed.
const LISTING: &str = "";

impl Planner<'_> {
    pub(super) async fn information_table(
        &self,
        name: &str,
        views: &[&str],
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let public = MemorySchemaProvider::new();
        for table in self.catalog().tables().filter(|table| self.may_see(&table.name)) {
            public.register_table(table.name.clone(), self.database.tables.scan_provider(table))?;
        }
        let needs_columns = name == "columns" && !views.contains(&LISTING);
        for (view, query) in self.catalog().views().filter(|(view, _)| self.may_see(view)) {
            // A view that cannot be planned is listed without columns.
            let mut plan = LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: Arc::new(datafusion::common::DFSchema::empty()),
            });
            if needs_columns {
                plan = self.plan_named_view(view, &[LISTING, view]).await.unwrap_or(plan);
            }
            let provider = ViewTable::new(plan, Some(query.to_owned()));
            public.register_table(view.to_owned(), Arc::new(provider))?;
        }
        let (catalog, catalogs) = (MemoryCatalogProvider::new(), MemoryCatalogProviderList::new());
        catalog.register_schema(PUBLIC, Arc::new(public))?;
        // Only its tables' names and columns are shown.
        let system = self.context.state.schema_for_ref(TableReference::partial(SYSTEM, ""))?;
        catalog.register_schema(SYSTEM, system)?;
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
        Ok(InformationSchemaProvider::new(Arc::new(catalogs)).table(name).await?)
    }
}
