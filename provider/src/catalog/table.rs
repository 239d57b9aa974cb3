//! One table, memtable and files together, as a `TableProvider`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, Statistics, not_impl_err, plan_datafusion_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::{Definition, MaterializedView, Table, TableId};
use fulmar_exec::{Portion, ScanExec, SharedSnapshot, TableSnapshots};
use fulmar_realtime::Snapshot;

use super::insert::InsertExec;
use super::{filter_support, plan_scan};
use crate::Tables;

/// It holds no list of files, which would go stale and keep them from being collected.
#[derive(Clone, Debug)]
pub(super) struct StoredTable {
    pub(super) tables: Tables,
    id: TableId,
    pub(super) name: String,
    pub(super) definition: Arc<Definition>,
    pub(super) views: Arc<[Arc<MaterializedView>]>,
    pub(super) portion: Portion,
    schema: SchemaRef,
    defaults: HashMap<String, Expr>,
    /// Unset where the look-up that made this has just caught up.
    catches_up: bool,
    /// The table without its files, to plan with if the newest version does not have it.
    outline: Option<Table>,
}

impl StoredTable {
    pub(super) fn new(tables: &Tables, table: &Table, catches_up: bool) -> Self {
        Self {
            tables: tables.clone(),
            id: table.id,
            name: table.name.clone(),
            definition: table.definition.clone(),
            views: table.views.clone(),
            portion: Portion::Whole,
            schema: table.definition.schema(),
            defaults: HashMap::new(),
            catches_up,
            outline: None,
        }
    }

    /// For a query that will run on a snapshot of its own, whatever the newest one holds.
    pub(super) fn as_seen(tables: &Tables, table: &Table) -> Self {
        let (files, registered, places) = Default::default();
        let outline = Table { files, registered, places, ..table.clone() };
        Self { outline: Some(outline), ..Self::new(tables, table, false) }
    }

    pub(super) fn narrowed(self, portion: Portion) -> Self {
        Self { portion, ..self }
    }

    /// Plans the columns' defaults, which DataFusion asks for when it plans an `INSERT`.
    pub(super) fn with_defaults(mut self) -> Result<Self> {
        for column in &self.definition.columns {
            if let Some(default) = &column.default {
                let default = self.tables.planner.plan_default(default)?;
                self.defaults.insert(column.field.name().clone(), default);
            }
        }
        Ok(self)
    }

    /// The table as it is in `snapshot`, if it still has the columns that were planned for.
    pub(super) fn within<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Table> {
        let table = snapshot.catalog.table(self.id);
        table.filter(|table| table.definition.columns == self.definition.columns).ok_or_else(|| {
            plan_datafusion_err!(
                "table `{}` has been dropped or changed; look it up again",
                self.name
            )
        })
    }
}

/// Another session has no rule that gives all the scans of a query one snapshot.
fn sharing(
    plan: Arc<dyn ExecutionPlan>,
    snapshot: &SharedSnapshot,
) -> Result<Arc<dyn ExecutionPlan>> {
    let shared = plan.transform_up(|node| match node.downcast_ref::<ScanExec>() {
        Some(scan) => Ok(Transformed::yes(Arc::new(scan.sharing(snapshot.clone())) as _)),
        None => Ok(Transformed::no(node)),
    });
    Ok(shared?.data)
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        filter_support(filters)
    }

    /// Never exact, or DataFusion would answer from them, and rows may arrive before the plan runs.
    fn statistics(&self) -> Option<Statistics> {
        let snapshot = self.tables.store.current();
        let rows = snapshot.portion(self.id, self.portion)?.map(|it| it.live_rows() as usize).sum();
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(rows)))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let store = &self.tables.store;
        let snapshot = if self.catches_up { store.latest().await? } else { store.current() };
        let table = self.within(&snapshot).or_else(|gone| self.outline.as_ref().ok_or(gone))?;
        let plan = plan_scan(&self.tables, table, session, projection, filters, limit)?;
        let plan = match self.outline {
            Some(_) => plan,
            None => sharing(plan, &store.untaken_snapshots.of_session(session.session_id()))?,
        };
        match plan.downcast_ref::<ScanExec>().filter(|_| self.portion != Portion::Whole) {
            Some(scan) => Ok(Arc::new(scan.of_portion(self.portion))),
            None => Ok(plan),
        }
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation == InsertOp::Replace {
            return not_impl_err!(
                "REPLACE INTO is not supported; use INSERT, which replaces the row with its key if \
                 `{}` was created WITH (key = …)",
                self.name
            );
        }
        Ok(Arc::new(InsertExec::new(self.clone(), input, operation == InsertOp::Overwrite)))
    }
}
