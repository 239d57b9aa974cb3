//! DataFusion knows that a grouping's keys are unique, and still believes it after `unnest` has
//! repeated them. It then drops `DISTINCT`, and later keys of `ORDER BY` and `GROUP BY`.
//!
//! That knowledge is derived again whenever a node is rebuilt, so it is erased before each use.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

#[derive(Debug)]
pub(crate) struct ForgetUniqueKeys;

impl ForgetUniqueKeys {
    /// The rules that it must stand before.
    pub const USERS: [&str; 4] = [
        "replace_distinct_aggregate",
        "eliminate_join",
        "eliminate_duplicated_expr",
        "optimize_projections",
    ];
}

impl OptimizerRule for ForgetUniqueKeys {
    fn name(&self) -> &str {
        "forget_unique_keys"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let look = |node: &LogicalPlan| match node {
            LogicalPlan::Unnest(_) => Ok(TreeNodeRecursion::Stop),
            _ => Ok(TreeNodeRecursion::Continue),
        };
        match plan.apply_with_subqueries(look)? {
            TreeNodeRecursion::Stop => plan.transform_up_with_subqueries(forget),
            _ => Ok(Transformed::no(plan)),
        }
    }
}

/// The planner of SQL uses it too: it adds the columns that seem to follow from the keys to a
/// `GROUP BY`, and takes a window that is ordered by one to have no ties.
impl RelationPlanner for ForgetUniqueKeys {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        // The only way to the ordinary planning of a relation leads straight back here.
        thread_local!(static IS_RETURNING: Cell<bool> = const { Cell::new(false) });
        if IS_RETURNING.replace(false) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        IS_RETURNING.set(true);
        let plan = context.plan(relation);
        IS_RETURNING.set(false);
        let mut plan = plan?;
        let is_suspect = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Unnest(_)))
        };
        if !plan.schema().functional_dependencies().is_empty() && plan.exists(is_suspect)? {
            plan = plan.transform_up(forget)?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn forget(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = match &mut node {
        LogicalPlan::Aggregate(it) => &mut it.schema,
        LogicalPlan::Distinct(Distinct::On(it)) => &mut it.schema,
        LogicalPlan::Join(it) => &mut it.schema,
        LogicalPlan::Projection(it) => &mut it.schema,
        LogicalPlan::SubqueryAlias(it) => &mut it.schema,
        LogicalPlan::Unnest(it) => &mut it.schema,
        LogicalPlan::Window(it) => &mut it.schema,
        _ => return Ok(Transformed::no(node)),
    };
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(node));
    }
    let none = FunctionalDependencies::empty();
    *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(none)?);
    Ok(Transformed::yes(node))
}
