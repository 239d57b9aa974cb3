//! A table or a view whose scans read an earlier version.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::Version;
use fulmar_exec::{ScanExec, ScanSpec, Storage};
use fulmar_realtime::Snapshot;

/// It holds no snapshot, so a plan that is kept holds no files.
#[derive(Debug)]
struct PastTable {
    table: Arc<dyn TableProvider>,
    storage: Arc<Storage>,
    version: Version,
    rows: Option<u64>,
}

/// Ties the provider of `name`, which was resolved in `snapshot`, to that version.
pub(super) fn at_version(
    provider: Arc<dyn TableProvider>,
    name: &str,
    snapshot: &Snapshot,
    storage: &Arc<Storage>,
) -> Result<Arc<dyn TableProvider>> {
    let version = snapshot.version;
    let tied = |table, name: &str| {
        let rows = snapshot.catalog.table_named(name).map(|table| snapshot.live_rows(table.id));
        Arc::new(PastTable { table, storage: storage.clone(), version, rows })
    };
    let Some(view) = provider.get_logical_plan().map(|plan| plan.into_owned()) else {
        return Ok(tied(provider, name));
    };
    let view = view.transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let (table, name) = (source_as_provider(&scan.source)?, scan.table_name.clone());
        if table.is::<PastTable>() || table.is::<CteWorkTable>() {
            return Ok(Transformed::no(node));
        }
        // DataFusion takes scans of equal names for the same rows.
        let renamed = TableReference::partial(format!("VERSION AS OF {version}"), name.table());
        let source = provider_as_source(tied(table, name.table()));
        let scan = LogicalPlanBuilder::scan(renamed, source, scan.projection.clone())?;
        scan.alias(name)?.build().map(Transformed::yes)
    });
    Ok(Arc::new(ViewTable::new(view.data()?, None)))
}

#[async_trait]
impl TableProvider for PastTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(self.rows? as usize);
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.table.scan(session, projection, filters, limit).await?;
        // Files that are read in place have a storage of their own.
        let is_ours = |scan: &&ScanExec| Arc::ptr_eq(scan.storage(), &self.storage);
        let look_back = |spec: &mut ScanSpec| {
            spec.version = Some(self.version);
            spec.estimated_rows = self.rows.unwrap_or(spec.estimated_rows);
        };
        let plan = plan.transform_up(|node| {
            Ok(match node.downcast_ref::<ScanExec>().filter(is_ours) {
                Some(scan) => Transformed::yes(Arc::new(scan.with(look_back)) as _),
                None => Transformed::no(node),
            })
        });
        plan.data()
    }
}
