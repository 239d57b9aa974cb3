//! What the providers, the write path and registration share.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use fulmar_catalog::{
    AccessChange, Change, Definition, MaterializedView, Rights, Scope, TableId, UserId,
};
use fulmar_exec::Storage;
use fulmar_realtime::{Errand, Mark, Store, Unchanged};

use crate::{Conversion, Conversions, Fence, PlannedView, Staging, WriteOptions};

/// Plans the SQL text that the catalog holds.
#[async_trait]
pub trait SqlPlanner: Debug + Send + Sync {
    /// The plan of a view's query.
    async fn plan_view(&self, name: &str) -> Result<LogicalPlan>;

    /// The plan of a materialized view's query, if its parts are what that plan would make.
    fn plan_materialized(
        &self,
        view: &MaterializedView,
        _definition: &Arc<Definition>,
    ) -> Result<Arc<PlannedView>> {
        not_impl_err!("only a database can plan `{}`", view.name)
    }

    /// A column's default, which refers to no column. The caller casts it.
    fn plan_default(&self, expression: &str) -> Result<Expr>;

    /// The table's last conversion, if another node has made it and can still tell how.
    async fn recall_conversion(&self, _table: TableId) -> Option<Conversion> {
        None
    }
}

/// One database's tables: the way to scan them, write to them, and register files with them.
#[derive(Clone, Debug)]
pub struct Tables {
    pub store: Arc<Store>,
    pub storage: Arc<Storage>,
    /// Applied to each scan node as it is planned, so that they also act in a foreign session.
    pub scan_rules: Arc<[Arc<dyn PhysicalOptimizerRule + Send + Sync>]>,
    pub planner: Arc<dyn SqlPlanner>,
    pub write_options: WriteOptions,
    pub conversions: Arc<Conversions>,
    pub requester: Requester,
}

/// Whom the work is done for. By default it commits at once, and may reach any file.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// Who is to administer the tables and views that are created.
    pub owner: Option<UserId>,
    pub fence: Option<Arc<Fence>>,
    /// The open transaction that writes become part of.
    pub staging: Option<Arc<Staging>>,
    /// What must hold when a write that is outside any transaction commits.
    pub condition: Unchanged,
    /// Whether a write may add columns to a table that takes new ones.
    pub may_add_columns: bool,
    /// In a cluster, for a statement that the leader runs as a whole, and that commits once.
    pub errand: Option<Errand>,
}

impl Requester {
    /// The marks for the record of a statement that has changed so many rows.
    pub(crate) fn marks(&self, rows: u64) -> Vec<Mark> {
        Vec::from_iter(self.errand.map(|errand| Mark { errand, note: rows }))
    }

    /// The grant that goes with the creation of a table or view.
    pub fn claim(&self, scope: Scope) -> Option<Change> {
        Some(Change::Access(AccessChange::Grant {
            user: self.owner?,
            scope,
            rights: Rights::ADMIN,
        }))
    }
}
