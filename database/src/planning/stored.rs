//! Plans the queries that the catalog holds.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use fulmar_catalog::CatalogError;

use super::names::Names;
use super::{Planner, check_lists, no_such_table, size};
use crate::Result;
use crate::settings::Context;
use crate::syntax::{Query, Relation};

impl Planner<'_> {
    /// The plan of a view of either kind. `views` ends with its name.
    pub async fn plan_named_view(&self, name: &str, views: &[&str]) -> Result<LogicalPlan> {
        let catalog = self.catalog();
        let Some(view) = catalog.materialized_view(name) else {
            let query = catalog.view(name).ok_or_else(|| no_such_table(name))?;
            return self.plan_view(query, views).await;
        };
        let base = catalog.table(view.base).ok_or(CatalogError::TableDropped)?;
        let reference = TableReference::bare(base.name.as_str());
        let table = Box::pin(self.resolve(&reference, &Relation::Named, views)).await?;
        self.database.plans_of(view, &base.definition)?.over(table)
    }
}

/// Plans a query that can read only what `source` gives it, and so needs nobody's rights.
pub(crate) fn plan_over(
    context: &Arc<Context>,
    query: Query,
    source: impl Fn(&TableReference, &Relation) -> Result<Arc<dyn TableProvider>>,
) -> Result<LogicalPlan> {
    check_lists(&query.syntax)?;
    // A name may be that of a WITH query, so its error waits for its use.
    let sources = query.relations.into_iter().map(|(name, relation)| {
        let source = source(&name, &relation).map(provider_as_source);
        (name, source)
    });
    let names = Names { sources: sources.collect(), ..Names::without_tables(context) };
    let statement = ast::Statement::Query(query.syntax);
    let plan =
        SqlToRel::new(&names).sql_statement_to_plan_with_context(statement, &mut names.scope())?;
    size::check(&plan, &[])?;
    Ok(plan)
}
