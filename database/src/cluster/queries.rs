//! Spreads a session's large queries over the cluster.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};
use fulmar_cluster::{Coordinator, Spread, Terms};

use crate::Result;
use crate::planning::Planner;

type Plan = Arc<dyn ExecutionPlan>;

impl Planner<'_> {
    /// Whether a plan whose scans have their snapshot should be spread. It costs nothing outside a
    /// cluster.
    pub fn would_spread(&self, plan: &Plan) -> bool {
        self.coordinator().is_some_and(|it| it.is_large(plan, &self.context.settings))
    }

    /// No other node has a transaction's own writes.
    fn coordinator(&self) -> Option<&Arc<Coordinator>> {
        self.database.coordinator.as_ref().filter(|_| !self.standing.sees_own_writes())
    }

    /// The same plan for the cluster, if it is worth spreading. Its scans must have their snapshot.
    pub async fn spread(&self, plan: &Plan) -> Result<Option<Plan>> {
        let Some(coordinator) = self.coordinator().filter(|_| self.would_spread(plan)) else {
            return Ok(None);
        };
        let spread = Spread {
            coordinator: coordinator.clone(),
            task: self.context.task.clone(),
            settings: self.context.settings.clone(),
            terms: Arc::new(self.terms(coordinator)),
        };
        Ok(Some(Box::pin(spread.plan(plan.clone())).await?))
    }

    /// A session in which an `EXPLAIN` of `query` shows it as it would be spread, if it would be.
    pub async fn state_for_spread(&self, query: &LogicalPlan) -> Result<Option<SessionState>> {
        if self.coordinator().is_none() {
            return Ok(None);
        }
        // The explanation itself tells of any error.
        let Ok(plan) = self.plan_physical(query.clone()).await else { return Ok(None) };
        let spread = self.spread(&self.pinned(plan, &self.shared_snapshot())?).await?;
        Ok(spread.map(|plan| {
            let builder = SessionStateBuilder::new_from_existing(self.context.state.clone());
            builder.with_physical_optimizer_rule(Arc::new(Substitute(plan))).build()
        }))
    }

    fn terms(&self, coordinator: &Coordinator) -> Terms {
        let id = self.statement.map_or(0, |ticket| ticket.id);
        let own_limit = self.standing.rate_limit();
        let user = self.standing.user();
        let rate_limit = user.and(own_limit.or(self.database.admission.options.rate_limit));
        let time_left = self.statement.and_then(|ticket| ticket.time_left());
        Terms {
            statement: format!("statement {id} of node {}", coordinator.node.me().id),
            settings: self.context.choices().iter().cloned().collect(),
            is_low_priority: self.statement.is_some_and(|ticket| ticket.priority() == "low"),
            timeout_ms: time_left.map(|time| time.as_millis() as u64 + 1),
            user: user.map_or_else(String::new, |user| user.name().to_owned()),
            rate_limit: rate_limit.map_or(0, |rate| rate.get()),
        }
    }
}

/// DataFusion explains only what its rules make, and those cannot wait for a sample.
#[derive(Debug)]
struct Substitute(Plan);

impl PhysicalOptimizerRule for Substitute {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> datafusion::common::Result<Plan> {
        if !plan.is::<AnalyzeExec>() {
            return Ok(self.0.clone());
        }
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        plan.replace_children(vec![self.0.clone()], options)
    }

    fn name(&self) -> &str {
        "spread"
    }

    fn schema_check(&self) -> bool {
        false
    }
}
