//! Has the optimizers ask, before each rule, whether their statement should go on.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_functions::supervision;

use super::size;

type Plan = Arc<dyn ExecutionPlan>;

/// For a builder that has all its rules.
pub(crate) fn with_checkpoints(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    supervision::follow_tasks();
    let logical = &mut builder.optimizer().get_or_insert_default().rules;
    for rule in logical.iter_mut() {
        *rule = Arc::new(Checked(rule.clone()));
    }
    if let Some(at) = logical.iter().position(|rule| rule.name() == "simplify_expressions") {
        logical.insert(at + 1, Arc::new(FoldedConstants));
    }
    for rule in &mut builder.physical_optimizers().get_or_insert_default().rules {
        *rule = Arc::new(Checked(rule.clone()));
    }
    builder
}

#[derive(Debug)]
struct Checked<Rule>(Rule);

impl OptimizerRule for Checked<Arc<dyn OptimizerRule + Send + Sync>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        supervision::check()?;
        self.0.rewrite(plan, config)
    }
}

impl PhysicalOptimizerRule for Checked<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        supervision::check()?;
        self.0.optimize(plan, options)
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        supervision::check()?;
        self.0.optimize_with_context(plan, context)
    }
}

/// The rules that follow may copy a constant to each place where its column is used.
#[derive(Debug)]
struct FoldedConstants;

impl OptimizerRule for FoldedConstants {
    fn name(&self) -> &str {
        "check_folded_constants"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        size::check_folded(&plan)?;
        Ok(Transformed::no(plan))
    }
}
