//! Rules that attach work to the scan node.

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;

/// The rules that a table's provider applies to the plan that its `scan` returns.
pub fn scan_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    Vec::new()
}

/// The rules for whole plans, which run just before DataFusion's `SanityCheckPlan`.
pub fn plan_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    Vec::new()
}
