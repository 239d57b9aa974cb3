//! Rules that attach work to the scan node.

mod aggregation;
mod chain;
mod deltas;
mod lookup;
mod one_snapshot;
mod skipping;
mod wide;

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;

pub(crate) use self::chain::ChainUnions;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// The rules that a table's provider applies to the plan that its `scan` returns. They work even
/// where the rest of the plan is another library's, as in datafusion-python.
pub fn scan_rules() -> Vec<Rule> {
    vec![Arc::new(skipping::ZoneMapPruning), Arc::new(skipping::UseInvertedIndexes)]
}

/// The rules for whole plans, which run just before DataFusion's `SanityCheckPlan`.
pub fn plan_rules() -> Vec<Rule> {
    // Scans are replaced first, while they are still cheap to replace.
    vec![
        Arc::new(one_snapshot::OneSnapshot),
        Arc::new(aggregation::AggregateInScan),
        Arc::new(deltas::AggregateDeltas),
        Arc::new(wide::AggregateWide),
        Arc::new(lookup::LookUpJoinKeys),
    ]
}

/// Implements a rule that keeps the schema, given a function from a plan and the settings to a plan.
macro_rules! rule {
    ($rule:ident, $name:literal, $optimize:expr) => {
        impl datafusion::physical_optimizer::PhysicalOptimizerRule for $rule {
            fn optimize(
                &self,
                plan: std::sync::Arc<dyn ExecutionPlan>,
                options: &datafusion::config::ConfigOptions,
            ) -> Result<std::sync::Arc<dyn ExecutionPlan>> {
                let optimize = $optimize;
                optimize(plan, &fulmar_exec::Settings::of(options))
            }

            fn name(&self) -> &str {
                $name
            }

            fn schema_check(&self) -> bool {
                true
            }
        }
    };
}
use rule;
