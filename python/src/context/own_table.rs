//! The user's tables, as our planner is to see them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_ffi::table_provider::ForeignTableProvider;

/// A pyarrow dataset accepts a filter that is a constant, and then fails on it. Our rules make such
/// filters where DataFusion's do not.
#[derive(Debug)]
struct OwnTable(Arc<dyn TableProvider>);

pub(super) fn with_own_tables(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|mut node| {
        let LogicalPlan::TableScan(scan) = &mut node else { return Ok(Transformed::no(node)) };
        let table = source_as_provider(&scan.source)?;
        if !table.is::<ForeignTableProvider>() {
            return Ok(Transformed::no(node));
        }
        scan.source = provider_as_source(Arc::new(OwnTable(table)));
        Ok(Transformed::yes(node))
    })
    .data()
}

#[async_trait]
impl TableProvider for OwnTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn statistics(&self) -> Option<Statistics> {
        self.0.statistics()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            // An error is that of a filter which cannot cross, such as one with a subquery.
            let theirs = self.0.supports_filters_pushdown(&[*filter]).ok();
            let theirs = theirs.and_then(|mut it| it.pop()).filter(|_| filter.any_column_refs());
            theirs.unwrap_or(TableProviderFilterPushDown::Unsupported)
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.scan(session, projection, filters, limit).await
    }
}
